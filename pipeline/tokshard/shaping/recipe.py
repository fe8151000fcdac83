"""What shaping does to a passage, once the options and the tokenizer's defaults are combined."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from tokshard.base.columns import Labels
from tokshard.shaping.packing import Packing
from tokshard.shaping.padding import Padding
from tokshard.shaping.template import Template
from tokshard.shaping.truncation import Truncation


@dataclass(frozen=True, kw_only=True)
class Recipe:
    columns: tuple[str, ...]
    """All but the kept columns."""
    labels: Labels | None
    offset_unit: Literal["char", "byte"]
    plain_special: bool
    template: Template
    truncation: Truncation | None
    finish: tuple[Padding | Packing, ...]
    token_ids: dict[str, int]
    """`eos_id` and `pad_id`, where in use. They may come from outside the tokenizer file."""
    min_tokens: int
    implied_eos: int | None
    """The template's last token, if it is an EOS that no option has asked for."""
    text_eos: int | None
    """An EOS that is appended to the text and not to the template, so that a cut removes it."""

    @property
    def overflow(self) -> bool:
        return self.truncation is not None and self.truncation.overflow


def side_of_padding(finish: Sequence[Padding | Packing]) -> Literal["left", "right"] | None:
    if not finish or finish[0].token is None:
        return None
    return "left" if isinstance(finish[0], Padding) and finish[0].left else "right"


def settled_finish(finish: Sequence[Padding | Packing], ids: dict[str, int]) -> dict[str, Any]:
    """What became of the options for EOS and padding. Tokens count by their ids."""
    side = side_of_padding(finish)
    length = side and finish[0].length
    return {
        **dict.fromkeys(("eos", "pad_token", "eos_id", "pad_id")) | ids,
        "padding": "max-length" if length else "longest" if side else "none",
        "padding_side": side,
        "padded_length": length,
    }
