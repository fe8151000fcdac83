"""Tells which of a run's inputs an output knows already, even if they have moved or changed."""

import logging
import os
import re
from collections import defaultdict
from dataclasses import dataclass

from msgspec.structs import replace

from tokshard.base.wording import some
from tokshard.errors import UsageError
from tokshard.inputs.model import Survey
from tokshard.options.job import Job
from tokshard.output.ledger import Ledger
from tokshard.stages.run.plan import PlannedInput
from tokshard.stages.run.surveys import Surveyed
from tokshard.storage.base import FileInfo
from tokshard.storage.locations import is_local, public_name

log = logging.getLogger(__name__)

_UNREAD = Survey("", [])


@dataclass(frozen=True)
class Matching:
    present: list[PlannedInput]
    """The run's inputs, each under its old number or a new one."""
    gone: list[PlannedInput]
    """The known inputs that the run does not have."""
    added: list[PlannedInput]
    """Those of `present` that are new."""


def match(known: list[PlannedInput], inputs: list[FileInfo], surveyed: Surveyed) -> Matching:
    """Recognizes a known input by its name, else by its content, else by its folder's move.

    If old/a.txt turns up unchanged as new/a.txt, then new/b.txt is taken to be old/b.txt, changed.
    """
    unmatched = {planned.input.name: planned for planned in known}
    surveys = dict.fromkeys(surveyed.failures, _UNREAD) | surveyed.surveys
    before = {each.name: unmatched.pop(each.name) for each in inputs if each.name in unmatched}

    # A link to a folder gives one place two names: a shell keeps the link, and cron's cwd does not.
    places = {_place(name): name for name in unmatched}
    for each in inputs if places else ():
        if each.name not in before and (alias := places.pop(_place(each.name), None)):
            before[each.name] = unmatched.pop(alias)

    by_content: dict[str, dict[str, PlannedInput]] = defaultdict(dict)
    for name, planned in unmatched.items():
        by_content[planned.survey.fingerprint][name] = planned
    moves = set()
    for each in inputs:
        survey = surveys[each.name]
        # A gone input's content can also turn up in the place of another, which it has replaced.
        old = before.get(each.name)
        is_news = old is None or old.survey.fingerprint != survey.fingerprint
        if is_news and survey is not _UNREAD and (twins := by_content.get(survey.fingerprint)):
            old_name = next(iter(twins))
            before[each.name] = twins.pop(old_name)
            del unmatched[old_name]
            if survey.shards:  # Empty files are all alike, and prove nothing.
                moves.update(_folder_moves(old_name, each.name))
    for each in inputs if moves else ():
        if each.name not in before and (origin := _origin(each.name, moves, unmatched)):
            before[each.name] = unmatched.pop(origin)

    present: list[PlannedInput] = []
    added: list[PlannedInput] = []
    next_number = known[-1].number + 1 if known else 0
    for each in inputs:
        old = before.get(each.name)
        planned = _planned(each, surveys[each.name], old, next_number + len(added))
        present.append(planned)
        if old is None:
            added.append(planned)
    _tell_news(before, surveys)
    return Matching(present, list(unmatched.values()), added)


def _planned(file: FileInfo, survey: Survey, old: PlannedInput | None, number: int) -> PlannedInput:
    if survey is _UNREAD:
        # It keeps its parts or its place, and its old stamp has the next run look at it again.
        return old or PlannedInput(number, FileInfo(file.name, file.size, ""), survey)
    if old is None:
        return PlannedInput(number, file, survey)
    formats = [[(s.format, s.partition) for s in each.shards[:1]] for each in (old.survey, survey)]
    if old.survey.fingerprint == survey.fingerprint and formats[0] == formats[1]:
        # An earlier release may have divided the same content otherwise, and its parts are good.
        survey = replace(survey, shards=old.survey.of(file).shards)
    return replace(old, input=file, survey=survey)


def _place(name: str) -> str:
    if not os.path.isabs(name):
        return name
    folder, last = os.path.split(name)
    return os.path.join(os.path.realpath(folder), last)


def _tell_news(before: dict[str, PlannedInput], surveys: dict[str, Survey]) -> None:
    if moved := [f"{e.input.name} to {name}" for name, e in before.items() if e.input.name != name]:
        log.info("moved: %s", some(moved, 1))
    pairs = ((n, e.survey.fingerprint, surveys[n].fingerprint) for n, e in before.items())
    if changed := [name for name, old, new in pairs if old and new and old != new]:
        log.info("changed, and so tokenized again: %s", some(changed))


def _folder_moves(old: str, new: str) -> list[tuple[str, str]]:
    """The moves of a folder, as (from, to), that would have taken the file `old` to `new`."""
    moves: list[tuple[str, str]] = []
    while True:
        old, _, old_last = old.rpartition("/")
        new, _, new_last = new.rpartition("/")
        if old_last != new_last or not old_last:
            return moves
        moves.append((old, new))


def _origin(
    name: str, moves: set[tuple[str, str]], unmatched: dict[str, PlannedInput]
) -> str | None:
    origins = (old + name[len(new) :] for old, new in moves if name.startswith(new + "/"))
    return min((origin for origin in origins if origin in unmatched), default=None)


def inputs_to_keep(
    job: Job, ledger: Ledger, gone: list[PlannedInput], emptied: list[PlannedInput]
) -> list[PlannedInput]:
    """Those whose rows stay in the output. Raises UsageError unless the job says that they do."""
    if not gone and not emptied:
        return []
    receipts = ((task, ledger.receipts.get(task.part)) for task in ledger.tasks)
    with_rows = {
        name for task, done in receipts if done and done.part_files for name in task.inputs
    }
    lost = [each for each in (*gone, *emptied) if each.input.name in with_rows]
    if lost and job.prune is None:
        empty = {each.number for each in emptied}
        names = [f"{e.input.name} ({'now empty' if e.number in empty else 'gone'})" for e in lost]
        raise UsageError(
            f"the output holds rows that the inputs have no more: those of {some(names)}. "
            "Pass --prune to drop them, or --no-prune to keep them."
        )
    return lost


def refuse_doubt(gone: list[PlannedInput], added: list[PlannedInput], job: Job) -> None:
    """Refuses a new input that may be a gone one, moved and changed: both would double its rows."""
    namesakes = {os.path.basename(planned.input.name): planned.input for planned in added}
    if not namesakes or not gone:
        return
    searched = tuple(_folder_searched(item) for item in job.inputs if isinstance(item, str))
    for planned in gone:
        old = planned.input
        new = namesakes.get(os.path.basename(old.name))
        if new is None or old.name.startswith(searched):  # It went from where the job looks.
            continue
        # Fingerprints that rest on stores' own checksums can differ for equal content.
        may_be_copy = (old.checksum or new.checksum) and old.size == new.size
        if may_be_copy or not os.path.exists(old.name):
            raise UsageError(
                f"the output holds the rows of {old.name}, which is gone from the inputs, and "
                f"{new.name} has the same name. If that is the same file, moved and perhaps "
                "changed, pass --prune to replace the old rows. To keep both, give as input a "
                "folder or glob that covers both places, or rename the new file."
            )


def _folder_searched(location: str) -> str:
    location = public_name(location)
    if is_local(location):
        location = os.path.abspath(location)
    if not os.path.exists(location):
        location = re.sub(r"/[^/]*[*?[].*", "", location)
    return location.rstrip("/") + "/"
