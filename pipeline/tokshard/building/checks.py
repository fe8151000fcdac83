"""Tries out every step of a build before any of them does any work."""

import contextlib
import os
import tempfile
from dataclasses import dataclass, field

from msgspec.structs import replace

from tokshard.base import logs
from tokshard.base.counts import Counts
from tokshard.building.file import BuildFile, Step, naming
from tokshard.errors import DataError, UsageError
from tokshard.inputs.model import Survey
from tokshard.options.job import Job
from tokshard.options.mix import Mix
from tokshard.output.ledger import TOKENIZER, Ledger
from tokshard.output.manifest import MANIFEST
from tokshard.output.plan import Plan
from tokshard.output.settings import shaping_options
from tokshard.runner.places import check_output
from tokshard.stages.mix.phases import inherited_options, open_earlier
from tokshard.stages.mix.plan import MixPlan
from tokshard.stages.mix.stage import Mixing
from tokshard.stages.run.plan import RunPlan
from tokshard.stages.run.planner import Planner
from tokshard.storage.base import FileInfo
from tokshard.storage.folder import Folder
from tokshard.storage.locations import place_of, public_name


@dataclass(frozen=True)
class Findings:
    """What trying out a step has shown."""

    restarts: bool = False
    """It cannot go on from what its output holds, and `--restart` lets it start over."""
    surveys: dict[FileInfo, Survey] = field(default_factory=dict)
    """They spare a `run` step a second look at its new inputs."""
    prunes: bool = False
    """It is about to drop the rows of an input that is gone."""


def check_steps(file: BuildFile, deadline: float | None = None) -> dict[str, Findings]:
    """Raises the UsageError that any step would raise before it has read its rows."""
    findings = dict.fromkeys((step.name for step in file.steps), Findings())
    with tempfile.TemporaryDirectory(prefix="tokshard-") as scratch:
        trial = _Trial(file, scratch, deadline)
        for step in file.steps:
            # When its turn comes, the step will give its warnings and fail on damaged inputs.
            with naming(step.heading), logs.silenced(), contextlib.suppress(DataError):
                findings[step.name] = trial.check(step)
    return findings


class _Trial:
    """A mix cannot open sources that are still to be made. So each `run` step leaves a stand-in
    in `scratch`: an output that has the step's settings and tokenizer, and no rows."""

    def __init__(self, file: BuildFile, scratch: str, deadline: float | None) -> None:
        self._may_restart = file.options.restart
        self._root = public_name(file.options.output).rstrip("/")
        self._scratch = os.path.realpath(scratch)
        self._deadline = deadline
        self._stand_ins: dict[str, str | None] = {place_of(s.job.output): None for s in file.steps}
        """By the place of each step's output. None for a mix, or for a run that is failing."""
        self._mixes: dict[str, Mix] = {}
        """By the place of its output, each mix so far, with the options that it inherits."""

    def check(self, step: Step) -> Findings:
        job = step.job
        if isinstance(job, Mix):
            job = self._mixes[place_of(job.output)] = self._without_after(job)
        ledger = Ledger(Folder(job.output), forgive_damage=self._may_restart)
        try:
            return self._check(step.name, job, ledger)
        except UsageError:
            if not self._may_restart:
                raise
        return self._check(step.name, replace(job, restart=True), ledger)

    def _check(self, name: str, job: Job | Mix, ledger: Ledger) -> Findings:
        check_output(ledger, job)
        if isinstance(job, Job):
            return self._check_run(job, ledger, os.path.join(self._scratch, name))
        if not job.restart:
            ledger.plan_as(MixPlan)  # Making a set anew must not discard an output of `run`.
        self._check_mix(job)
        return Findings(job.restart)

    def _check_run(self, job: Job, ledger: Ledger, stand_in: str) -> Findings:
        planner = Planner(job)
        plan, _ = planner.propose(ledger, stand_in, self._deadline)
        folder, tokenizer, manifest = Folder(stand_in), planner.tokenizer_file, plan.manifest({})
        settings = replace(manifest.settings, tokenizer_digest=tokenizer.digest)
        # It claims a token, since a mix refuses an empty benchmark.
        manifest = replace(manifest, settings=settings, counts=Counts(tokens=1))
        folder.write(TOKENIZER, tokenizer.data, sync=False)
        folder.write(MANIFEST, manifest.encode(), sync=False)
        self._stand_ins[place_of(job.output)] = stand_in
        surveys = {each.input: each.survey for each in plan.inputs}
        return Findings(job.restart, surveys, bool(job.prune) and _lacks_inputs(plan, ledger.plan))

    def _without_after(self, mix: Mix) -> Mix:
        """The earlier set may be still to be made, so only its options are taken into account."""
        if mix.after is None:
            return mix
        if earlier := self._mixes.get(place_of(mix.after)):
            if {*map(place_of, mix.exclude)} not in (set(), {*map(place_of, earlier.exclude)}):
                raise UsageError("exclude is taken from the mix that `after` names. Drop it here.")
            mix, options = replace(mix, exclude=earlier.exclude), shaping_options(earlier)
        else:
            plan = open_earlier(mix)
            options = plan.settings.options if plan else {}
        return replace(mix, after=None, **inherited_options(mix, options))

    def _check_mix(self, mix: Mix) -> None:
        def readable(location: str) -> str | None:
            return self._stand_ins.get(place_of(location), location)

        sources = tuple((readable(location), weight) for location, weight in mix.sources)
        excluded = tuple(map(readable, mix.exclude))
        if not all(location for location, _ in sources) or not all(excluded):
            return
        try:
            Mixing(replace(mix, sources=sources, exclude=excluded)).check()
        except UsageError as error:  # The message is to name the steps' own folders.
            lines = (line.replace(self._scratch, self._root) for line in error.args)
            raise type(error)(*lines) from None


def _lacks_inputs(plan: RunPlan, old: Plan | None) -> bool:
    """An input that has only moved, or only changed, is still there."""
    filled = [each for each in plan.inputs if each.survey.shards]
    present = {mark for each in filled for mark in (each.input.name, each.survey.fingerprint)}
    return isinstance(old, RunPlan) and any(
        each.survey.shards and present.isdisjoint((each.input.name, each.survey.fingerprint))
        for each in old.inputs
    )
