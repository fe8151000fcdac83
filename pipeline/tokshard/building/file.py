"""Reads a build file: its steps, each with all its options, in an order in which they can run."""

import contextlib
import graphlib
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from tokshard.errors import TokshardError, UsageError
from tokshard.options.common import RunnerOptions
from tokshard.options.declaring import convert, declared, suggest
from tokshard.options.job import FIELDS, Job
from tokshard.options.mix import MIX_FIELDS, Mix
from tokshard.stages.jobfile import STEP_KINDS, overridden, read_toml, with_paths_from
from tokshard.storage.locations import is_local, place_of

_JOB_TYPES: dict[str, type[Job] | type[Mix]] = {"run": Job, "mix": Mix}
_NAME = re.compile(r"\w[\w.-]{0,99}")
_FOR_THE_WHOLE_BUILD = ("output", "restart", "time_limit", "json", "quiet", "log_file")


@dataclass(frozen=True)
class Step:
    name: str
    job: Job | Mix
    needs: tuple[str, ...]
    """The steps whose outputs it reads."""

    @property
    def heading(self) -> str:
        return f"[{'mix' if isinstance(self.job, Mix) else 'run'}.{self.name}]"


@dataclass(frozen=True)
class BuildFile:
    options: RunnerOptions
    """Those of the whole build. Its `output` holds a folder for each step."""
    steps: list[Step]


def read_build_file(path: str, overrides: Mapping[str, Any] | None = None) -> BuildFile:
    """`overrides` are converted options, such as flags, for every step that has such an option."""
    folder, overrides = os.path.dirname(path), dict(overrides or {})
    with naming(path):
        document = read_toml(path)
        by_name = _written_steps(document)
        top = {key: value for key, value in document.items() if key not in STEP_KINDS}
        shared = _without_ranks(convert(top, FIELDS | MIX_FIELDS))
        whole = with_paths_from(folder, _known_to(RunnerOptions, shared)) | overrides
        options = RunnerOptions(**_known_to(RunnerOptions, whole))
        if not options.output:
            raise UsageError('the steps need a folder. Begin the file with a line: output = "sets"')
    outputs = {name: f"{options.output.rstrip('/')}/{name}" for name in by_name}
    steps = {}
    for name, (kind, table) in by_name.items():
        with naming(f"{path}, [{kind}.{name}]"):
            job_type = _JOB_TYPES[kind]
            written = overridden(_known_to(job_type, shared), _own_options(job_type, table))
            values = with_paths_from(folder, written, outputs) | _known_to(job_type, overrides)
            values = {key: values[key] for key in values if key not in _FOR_THE_WHOLE_BUILD}
            job = job_type(**values, output=outputs[name], log_file=options.log_file)
            steps[name] = Step(name, job, _needs(job, outputs) if isinstance(job, Mix) else ())
    for step in steps.values():
        with naming(f"{path}, {step.heading}"):
            _check_kinds(step, steps)
    with naming(path):
        return BuildFile(options, _in_order(steps))


@contextlib.contextmanager
def naming(place: str) -> Iterator[None]:
    """Puts `place` before the message of any error that is raised."""
    try:
        yield
    except TokshardError as error:
        error.args = (f"{place}: {error.args[0]}", *error.args[1:])
        raise


def _written_steps(document: dict[str, Any]) -> dict[str, tuple[str, dict[str, Any]]]:
    """By each step's name, its kind and its keys."""
    by_name: dict[str, tuple[str, dict[str, Any]]] = {}
    for key, value in document.items():
        has_tables = isinstance(value, dict) and any(isinstance(v, dict) for v in value.values())
        if has_tables and key.replace("-", "_") not in (*STEP_KINDS, "chat_variables"):
            raise UsageError(f"[{key}.NAME] is no kind of step. Write [run.NAME] or [mix.NAME].")
    for kind in STEP_KINDS:
        group = document.get(kind, {})
        if not isinstance(group, dict) or not all(isinstance(t, dict) for t in group.values()):
            raise UsageError(f"each step needs a name, in a heading such as [{kind}.main].")
        for name, table in group.items():
            if not _NAME.fullmatch(name):
                raise UsageError(
                    f"{name!r} cannot name a step's folder. Use letters, digits, '_', '-' and '.'."
                )
            # Some file systems take "Web" and "web" for one folder.
            if name.casefold() in map(str.casefold, by_name):
                raise UsageError(f"two steps are called {name!r}, so rename one.")
            by_name[name] = kind, table
    if not by_name:
        raise UsageError(
            "the file has no step, such as [run.web]. For a single job, use `tokshard "
            f"{'mix' if 'sources' in document else 'run'}`."
        )
    return by_name


def _known_to(job_type: type[RunnerOptions], values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name in declared(job_type)}


def _own_options(job_type: type[RunnerOptions], table: dict[str, Any]) -> dict[str, Any]:
    own = _without_ranks(convert(table, declared(job_type)))
    for name in own:
        if name in _FOR_THE_WHOLE_BUILD:
            raise UsageError(f"{name} is for the whole build. Move it above the first step.")
    return own


def _without_ranks(values: dict[str, Any]) -> dict[str, Any]:
    if values.keys() & {"rank", "world_size"}:
        raise UsageError("a build has no ranks. To spread it over machines, pass --dask.")
    return values


def _needs(mix: Mix, outputs: dict[str, str]) -> tuple[str, ...]:
    """A step's output may be given by its path as well as by its name."""
    names = {place_of(output): name for name, output in outputs.items()}
    for location in mix.places_read():
        if place_of(location) not in names and is_local(location) and not os.path.isdir(location):
            name = os.path.basename(location.rstrip("/"))
            raise UsageError(
                f"there is no step {name!r}, and no folder {location}. {suggest(name, outputs)}"
            )
    return tuple(names[place] for place in map(place_of, mix.places_read()) if place in names)


def _check_kinds(step: Step, steps: dict[str, Step]) -> None:
    if not isinstance(step.job, Mix):
        return
    earlier = step.job.after and place_of(step.job.after)
    read = {*map(place_of, (*(path for path, _ in step.job.sources), *step.job.exclude))}
    for other in map(steps.__getitem__, step.needs):
        place, is_mix = place_of(other.job.output), isinstance(other.job, Mix)
        if is_mix and place in read:
            raise UsageError(f"{other.name} is a mix. Only a run step can be mixed or excluded.")
        if not is_mix and place == earlier:
            raise UsageError(f"{other.name} is a run step. A mix can only come after a mix.")


def _in_order(steps: dict[str, Step]) -> list[Step]:
    """The run steps as the file has them, and then each mix after those that it needs."""
    sorter = graphlib.TopologicalSorter(dict.fromkeys(steps, ()))
    for step in steps.values():
        sorter.add(step.name, *step.needs)
    try:
        return [steps[name] for name in sorter.static_order()]
    except graphlib.CycleError as error:
        circle = " after ".join(reversed(error.args[1]))
        raise UsageError(f"no mix can come first in: {circle}. Remove an `after`.") from None
