"""Runs the steps of a build file, each as `run` or `mix` would."""

import contextlib
import logging
import os
import time
from typing import Any

import msgspec
from msgspec.structs import replace

from tokshard.base import logs
from tokshard.base.wording import some
from tokshard.building.checks import Findings, check_steps
from tokshard.building.file import BuildFile, Step, naming, read_build_file
from tokshard.engine.hub import asking_once
from tokshard.errors import DataError, ReadOnlyError, TokshardError, TryAgainError, UsageError
from tokshard.options.build import BUILD_FIELDS
from tokshard.options.declaring import convert
from tokshard.options.job import Job
from tokshard.options.mix import Mix
from tokshard.output import completion
from tokshard.output.claims import Claim
from tokshard.output.ledger import Ledger
from tokshard.runner.attempt import Attempt
from tokshard.runner.places import logging_of
from tokshard.runner.schedule import GRACE_SECONDS
from tokshard.runner.stage import Stage
from tokshard.runner.summary import Status, Summary
from tokshard.stages.mix.stage import Mixing
from tokshard.stages.run.stage import Tokenizing
from tokshard.storage.folder import STATE, Folder
from tokshard.storage.locations import place_of
from tokshard.storage.retries import waiting_until

log = logging.getLogger(__name__)


class BuildSummary(msgspec.Struct, kw_only=True):
    status: Status
    steps: dict[str, Summary] = {}
    """Of the steps that were begun, in that order."""
    seconds: float = 0.0
    error: str | None = None

    def to_dict(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        steps = {name: summary.to_dict() for name, summary in self.steps.items()}
        return msgspec.structs.asdict(self) | {"steps": steps}


def build(path: str | os.PathLike[str], **flags: Any) -> BuildSummary:
    """Brings every step of a build file up to date, or raises a `TokshardError`.

        summary = tokshard.build("sets.toml", prune=True)
        summary.steps["main"].tokens

    The keyword arguments are the flags of `tokshard build`.
    """
    file = read_build_file(os.fspath(path), convert(flags, BUILD_FIELDS))
    with logs.unless_handled(quiet=file.options.quiet), logging_of(*(s.job for s in file.steps)):
        return Build(file).execute()


class Build:
    """One process's try at finishing every step. `summary` works after a failure too."""

    def __init__(self, file: BuildFile) -> None:
        self._file = file
        self._started = time.monotonic()
        self._summaries: dict[str, Summary] = {}
        self._under_way: tuple[str, Attempt] | None = None

    @asking_once()
    def execute(self) -> BuildSummary:
        options = self._file.options
        # As in a run, a limit of 0 asks for a plan, and so does not cut planning short.
        deadline = self._started + (options.time_limit or float("inf")) + GRACE_SECONDS
        with contextlib.ExitStack() as stack:
            # A new folder is claimed only after the checks, so that a refusal leaves no trace.
            is_new = not Folder(options.output).listing(STATE)
            if not is_new:
                self._claim(stack)
            with waiting_until(deadline):
                findings = check_steps(self._file, deadline)
            if is_new:
                self._claim(stack)
            self._run_steps(findings)
        summary = self.summary("complete")
        log.info(f"every step is up to date, after {summary.seconds:.1f} s")
        return summary

    def summary(self, status: Status, error: str | None = None) -> BuildSummary:
        steps = dict(self._summaries)
        if self._under_way:
            name, attempt = self._under_way
            steps[name] = attempt.summary(status, error)
        seconds = round(time.monotonic() - self._started, 3)
        return BuildSummary(status=status, steps=steps, seconds=seconds, error=error)

    def _run_steps(self, findings: dict[str, Findings]) -> None:
        """A step that fails holds up only the steps that need it."""
        failures: list[TokshardError] = []
        unfinished: list[str] = []
        for step in self._file.steps:
            if set(step.needs).intersection(unfinished):
                unfinished.append(step.name)
                continue
            try:
                self._bring_up_to_date(step, findings.pop(step.name))
            except (DataError, UsageError) as error:
                failures.append(error)
                unfinished.append(step.name)
            except TryAgainError:
                if not failures:
                    raise
                break  # A failure matters more, since trying again will not mend it.
        if failures:
            lines = [line for error in failures for line in error.args]
            left = [s.name for s in self._file.steps if not self._is_complete(s.name)]
            failures[0].args = (*lines, f"These steps are not up to date: {some(left, 10)}.")
            raise failures[0]

    def _is_complete(self, name: str) -> bool:
        return name in self._summaries and self._summaries[name].status == "complete"

    def _claim(self, stack: contextlib.ExitStack) -> None:
        """Keeps a second build from changing a source while this build is mixing it."""
        options = self._file.options
        with contextlib.suppress(ReadOnlyError):  # There may be nothing to write.
            stack.enter_context(Claim(Folder(options.output), options))

    def _bring_up_to_date(self, step: Step, findings: Findings) -> None:
        log.info(step.heading)
        with naming(step.heading), logs.labelled(step.heading):
            if findings.prunes:
                self._discard_sets_of(step)
            has_worked = any(summary.shards_run for summary in self._summaries.values())
            attempt = Attempt(self._stage(step.job, findings), follows_work=has_worked)
            self._under_way = step.name, attempt
            try:
                self._summaries[step.name] = attempt.execute()
            except TokshardError as error:
                error.args = (*error.args[:-1], error.args[-1] + attempt.standing.kept_note())
                self._summaries[step.name] = attempt.summary(error.status, logs.safe(str(error)))
                self._under_way = None
                raise
            self._under_way = None

    def _discard_sets_of(self, source: Step) -> None:
        """So pruned rows leave even a set that cannot be made anew, for lack of tokens or time."""
        for job in (step.job for step in self._file.steps if isinstance(step.job, Mix)):
            folder = Folder(job.output)
            if place_of(source.job.output) in {place_of(path) for path, _ in job.sources}:
                with Claim(folder, job):
                    if (ledger := Ledger(folder, forgive_damage=True)).holds_output:
                        completion.withdraw(folder)
                        folder.delete(ledger.files)

    def _stage(self, job: Job | Mix, findings: Findings) -> Stage:
        job = replace(job, restart=findings.restarts, time_limit=self._time_left())
        if isinstance(job, Job):
            return Tokenizing(job, findings.surveys)
        mixing = Mixing(job)
        if job.restart or not (changes := mixing.changes(Ledger(Folder(job.output)))):
            return mixing
        if job.time_limit == 0:  # The old set is of more use than none.
            raise TryAgainError("no time is left to make the set anew. Run the same command again.")
        log.info(f"making the set anew: {'; '.join(changes)}")
        return Mixing(replace(job, restart=True))

    def _time_left(self) -> float | None:
        limit = self._file.options.time_limit
        return limit and max(self._started + limit - time.monotonic(), 0.0)
