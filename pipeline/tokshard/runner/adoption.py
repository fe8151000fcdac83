"""Makes an output match a new plan, in an order that keeps every file accounted for."""

import logging

from tokshard.base.logs import warn
from tokshard.base.wording import plural
from tokshard.errors import TryAgainError
from tokshard.output import completion
from tokshard.output.claims import Claim
from tokshard.output.ledger import TOKENIZER, Ledger, part_of
from tokshard.output.plan import Plan, Task
from tokshard.output.prefixes import remove_indices
from tokshard.runner.places import check_new_folders
from tokshard.runner.stage import Stage

log = logging.getLogger(__name__)


def adopt(stage: Stage, plan: Plan, tasks: list[Task], ledger: Ledger, claim: Claim) -> None:
    """The plan that a run begins with. Call it in a turn."""
    folder, file = ledger.folder, stage.tokenizer_file()
    check_new_folders(ledger, tasks)
    unchanged = ledger.unchanged_parts([] if stage.job.restart else tasks)
    takes_parts_back = any(t.part not in unchanged for t in ledger.tasks if not t.prepares)
    if takes_parts_back and (others := claim.others()):
        raise TryAgainError(
            f"an input has changed or gone, while {others[0].replace('-', ' ')} is still at "
            f"work on the old plan for {folder.location}. Try again when it has ended."
        )
    claim.check()
    claim.clear_up()
    is_part_done = 0 < len(ledger.receipts) < len(ledger.tasks)
    has_news = takes_parts_back or any(t.part not in unchanged for t in tasks if t.inputs)
    if stage.job.rank is not None and is_part_done and has_news:
        warn(
            "the inputs have changed since other ranks began. If any of them has ended, the "
            "output will be complete only when it has run again."
        )
    is_unfinished = len(plan.receipts) < len(tasks) or stage.unreadable
    if ledger.holds_output and (takes_parts_back or not ledger.plan or is_unfinished):
        completion.withdraw(folder)
    for prefix in ledger.trainers_caches:
        if part_of(prefix) not in plan.receipts:
            remove_indices(folder, prefix)
    _remove(ledger.stale_files(plan, unchanged), ledger)
    if file.digest == plan.settings.tokenizer_digest and folder.read(TOKENIZER) != file.data:
        folder.write(TOKENIZER, file.data)
    ledger.save(plan)
    stage.adopted(folder, plan)


def move_on(plan: Plan, tasks: list[Task], ledger: Ledger, claim: Claim) -> None:
    """The plan after a round of tasks. It may have no more use for some temporary files."""
    check_new_folders(ledger, tasks)
    claim.check()
    ledger.save(plan)
    ledger.folder.delete(ledger.unplanned_sidecars(tasks))


def _remove(stale: list[str], ledger: Ledger) -> None:
    if not stale:
        return
    log.info("removing %s", plural(len(stale), "outdated or damaged file"))
    ledger.folder.delete(stale)
    for each in ledger.folders:
        ledger.folder.sync(each)
