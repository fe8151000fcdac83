"""Surveys a job's new inputs. If there are many, its workers and its ranks share them."""

import logging
import random
import time
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass, field
from itertools import islice

from msgspec.structs import replace

from tokshard.base.wording import plural
from tokshard.errors import InputError, TryAgainError, UsageError
from tokshard.inputs.model import Survey
from tokshard.inputs.reading import survey_input
from tokshard.options.job import Job
from tokshard.output.ledger import plan_stamp
from tokshard.output.plan import Task
from tokshard.runner.dispatch import dispatch, worker_count
from tokshard.runner.schedule import Schedule, raise_together
from tokshard.runner.work import Work
from tokshard.shaping.kind import Kind
from tokshard.stages.run.classes import with_labels
from tokshard.stages.run.saved_surveys import SavedSurveys, Surveys
from tokshard.storage.base import FileInfo
from tokshard.storage.locations import is_local

log = logging.getLogger(__name__)

TASK_BYTES = 128 << 20
"""The reading that makes one task. A single task is not worth starting a worker for."""
_BYTES_TO_OPEN = 1 << 17
_BYTES_TO_FETCH = 4 << 20
"""About as much could be read in the time that it takes to open a local or a remote file."""
_THREADS = 8
_TASKS_BETWEEN_LOOKS = 4
"""After this many tasks for each worker, a rank looks at what the other ranks have surveyed."""
_SECONDS_BETWEEN_SAVES = 5.0

Outcome = Survey | InputError | TryAgainError
"""An error is passed back like a result, so that the other surveys of its task are not lost."""


@dataclass
class Surveyed:
    surveys: dict[str, Survey] = field(default_factory=dict)
    failures: dict[str, InputError] = field(default_factory=dict)
    """By name, the inputs that cannot be read now."""


class SurveyTask(Task, frozen=True, gc=False, kw_only=True):
    files: list[FileInfo]

    @classmethod
    def of(cls, files: list[FileInfo]) -> "SurveyTask":
        name, size = f"survey-{files[0].name}", sum(file.size for file in files)
        return cls(part=name, key="", size=size, prepares=True, files=files)

    def __str__(self) -> str:
        return f"{self.files[0].name} (planning {plural(len(self.files), 'file')})"


@dataclass(frozen=True)
class SurveyWork(Work):
    kind: Kind
    least_shard_bytes: int

    def write(self, task: SurveyTask) -> list[Outcome]:
        options, wanted = self.kind.options, self.kind.wanted()

        def survey(file: FileInfo) -> Outcome:
            try:
                found = survey_input(file, options, wanted, self.least_shard_bytes)
                return with_labels(found, self.kind)
            except (InputError, TryAgainError) as error:
                return error

        threads = ThreadPoolExecutor(_THREADS)
        # Threads pay where the time goes into waiting or hashing; on small files they only contend.
        started = {
            file: threads.submit(copy_context().run, survey, file)
            for file in task.files
            if file.size > 1 << 20 or not is_local(file.name)
        }
        try:
            outcomes = [started[f].result() if f in started else survey(f) for f in task.files]
        except BaseException:
            threads.shutdown(wait=False, cancel_futures=True)  # A signal must not have to wait.
            raise
        threads.shutdown()
        return outcomes


class Surveyor:
    """Opens only the files that are new or have changed, and saves what it finds as it goes."""

    def __init__(
        self,
        job: Job,
        work: SurveyWork,
        files: list[FileInfo],
        known: Mapping[FileInfo, Survey],
        saved: SavedSurveys | None,
    ) -> None:
        is_real = saved is not None and saved.may_write
        self._job = job if is_real else replace(job, dask=None, rank=None, world_size=None)
        self._work, self._files, self._saved = work, files, saved
        self._known: dict[FileInfo, Survey] = {}
        self._failures: dict[str, InputError] = {}
        self._unsaved: Surveys = []
        self._last_saved = time.monotonic()
        self._learn([*known.items(), *(saved.load() if saved else ())])

    def is_worth_sharing(self) -> bool:
        return self._job.rank is not None and len([*self._tasks(self._files)]) > 1

    def survey_with_other_ranks(self, deadline: float) -> dict[FileInfo, Survey]:
        """Surveys this rank's files, and then those that no other has done yet.

        So no rank is waited for. It stops early if another rank has saved a plan.
        """
        saved, rank, world_size = self._saved, self._job.rank, self._job.world_size
        assert saved and world_size
        shuffled = random.Random(rank).sample(self._files, len(self._files))
        tasks = self._tasks(dict.fromkeys([*self._files[rank::world_size], *shuffled]))
        at_once = _TASKS_BETWEEN_LOOKS * worker_count(self._job, len(self._files))
        plan_before = plan_stamp(saved.folder)
        while time.monotonic() < deadline and plan_stamp(saved.folder) == plan_before:
            if not (next_tasks := [*islice(tasks, at_once)]):
                break
            self._run(next_tasks, deadline)
            self._save()
            self._learn(saved.load())
        return self._known

    def survey_all(self, deadline: float) -> Surveyed:
        """Raises TryAgainError at the deadline."""
        self._run([*self._tasks(self._files)], deadline)
        if left := sum(len(task.files) for task in self._tasks(self._files)):
            self._save()
            raise TryAgainError(
                f"the time limit came with {left:,} of {len(self._files):,} inputs still to plan. "
                "Run the same command again to go on."
            )
        failures = {f.name: self._failures[f.name] for f in self._files if f.name in self._failures}
        readable = (file for file in self._files if file.name not in failures)
        return Surveyed({f.name: self._known[_by_content(f)].of(f) for f in readable}, failures)

    def _tasks(self, files: Iterable[FileInfo]) -> Iterator[SurveyTask]:
        """For those of the files that are still to be surveyed when their task is asked for."""
        group: list[FileInfo] = []
        effort = 0
        for file in files:
            if _by_content(file) not in self._known and file.name not in self._failures:
                group.append(file)
                effort += file.size + _BYTES_TO_OPEN if is_local(file.name) else _BYTES_TO_FETCH
                if effort >= TASK_BYTES:
                    yield SurveyTask.of(group)
                    group, effort = [], 0
        if group:
            yield SurveyTask.of(group)

    def _run(self, tasks: list[SurveyTask], deadline: float) -> None:
        """Runs at least one of the tasks, so that any time limit lets planning get further."""
        schedule = Schedule(tasks, deadline, self._take)
        try:
            if len(tasks) > 1:
                log.info("planning %s", plural(sum(len(task.files) for task in tasks), "input"))
                dispatch(self._work, schedule, self._job)
                raise_together(schedule.failures)
            if tasks and len(schedule) == len(tasks):
                self._take(tasks[0], self._work.run(tasks[0]))
        except BaseException as error:
            if not isinstance(error, UsageError):  # A refused job leaves no trace.
                self._save()
            raise

    def _take(self, task: Task, outcomes: list[Outcome]) -> None:
        assert isinstance(task, SurveyTask)
        found = list(zip(task.files, outcomes, strict=True))
        self._failures |= {f.name: each for f, each in found if isinstance(each, InputError)}
        surveys = [(file, each) for file, each in found if isinstance(each, Survey)]
        self._learn(surveys)
        self._unsaved += surveys
        if postponed := [each for each in outcomes if isinstance(each, TryAgainError)]:
            raise postponed[0]
        if time.monotonic() - self._last_saved > _SECONDS_BETWEEN_SAVES:
            self._save()

    def _learn(self, surveys: Iterable[tuple[FileInfo, Survey]]) -> None:
        self._known.update((_by_content(file), survey) for file, survey in surveys)

    def _save(self) -> None:
        if self._saved:
            self._saved.add(self._unsaved)
        self._unsaved, self._last_saved = [], time.monotonic()


def _by_content(file: FileInfo) -> FileInfo:
    """A new Hub commit changes every file's stamp, but only a changed file's checksum."""
    return FileInfo(file.name, file.size, "", file.checksum) if file.checksum else file
