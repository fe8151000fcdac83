"""Gathers small inputs into bundles, so that many thousands of files do not make as many parts.

A bundle is made once, of inputs that arrive in the same run, and never takes in another. So a new
file costs only its own tokenizing, and a changed one only that of its bundle.
"""

import msgspec

from tokshard.stages.run.plan import PlannedInput

FEW_FILES = 64
"""With no more small files than this, each gets a part of its own."""
_MOST_FILES = 4096


def bundle(inputs: list[PlannedInput], new: set[int], target: int) -> list[PlannedInput]:
    """Bundles the small inputs among those whose numbers are `new`, keeping their order.

    A bundle is to have about `target` bytes of text.
    """

    def is_small(each: PlannedInput) -> bool:
        shards = each.survey.shards
        return len(shards) == 1 and 4 * shards[0].extent.text_bytes <= target

    are_many = sum(is_small(each) for each in inputs if each.number in new) > FEW_FILES
    result: list[PlannedInput] = []
    first: PlannedInput | None = None
    size = count = 0
    for each in inputs:
        if each.number not in new:
            # A file that has grown or become empty leaves its bundle.
            label = each.bundle if is_small(each) else None
        elif are_many and is_small(each):
            if not first or first.split != each.split or size >= target or count == _MOST_FILES:
                first, size, count = each, 0, 0
            size, count = size + each.survey.shards[0].extent.text_bytes, count + 1
            label = first.number
        else:
            label, first = None, None if each.survey.shards else first
        result.append(each if label == each.bundle else msgspec.structs.replace(each, bundle=label))
    return result
