"""Makes a source's rows into documents: without padding, ending in EOS, and cut to length."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokshard.base.arrays import Integers, splice, starts_of
from tokshard.base.contents import Contents
from tokshard.engine.spelling import spell_tokens
from tokshard.engine.tokenizer import Tokenizer
from tokshard.shaping.block import Block
from tokshard.shaping.eos import end_in, value_of_eos
from tokshard.stages.mix.decisions import Form
from tokshard.stages.mix.pile import Pile

_MOST_TRAILING_BLANKS = 3


class Markers(NamedTuple):
    """A chat template ends a conversation with an added token, and maybe a line break after it."""

    end_ids: list[int]
    blank_ids: list[int]

    @classmethod
    def of(cls, tokenizer: Tokenizer) -> "Markers":
        ends = {id for text, id in tokenizer.added_tokens.items() if text.strip()}
        blanks = {id for id, spelled in enumerate(spell_tokens(tokenizer)) if not spelled.strip()}
        return cls(sorted(ends), sorted(blanks - ends - {tokenizer.unk_id}))


@dataclass(frozen=True, kw_only=True)
class Trimmer:
    """Makes documents of the rows of one source."""

    form: Form
    contents: Contents
    """What the rows hold. Their closing ids survive a cut, unless they are conversations."""
    markers: Markers | None
    """For conversations that a chat template has written."""
    cut_in_run: int | None
    """The length of the rows that `run` has cut, if there are any."""

    @property
    def is_for_conversations(self) -> bool:
        return self.contents.kind == "conversation"

    def trimmed(self, rows: Block, lengths: Integers) -> tuple[Pile, Integers]:
        """`lengths` are without padding. Also gives the tokens that each row loses."""
        starts = rows.starts[1:] - lengths if self.contents.padding == "left" else rows.starts[:-1]
        stops = starts + lengths
        has_end = self._has_end(rows.per_token["input_ids"], stops, lengths)
        added, lost = self.added_and_lost(lengths, has_end)
        if (kept := lengths - lost).sum() < rows.starts[-1]:
            # Each document is a head, and the template's last tokens.
            tail = np.minimum(np.maximum(len(self.contents.closing_ids), has_end), kept)
            tail *= not self.is_for_conversations
            runs = np.column_stack([starts, stops - tail]), np.column_stack([kept - tail, tail])
            per_token = {name: splice(values, *runs, 0) for name, values in rows.per_token.items()}
            rows = Block(starts_of(kept), per_token, rows.per_row)
        return Pile([rows], added > 0, self._eos_in(rows) if added.any() else {}), lost

    def _eos_in(self, rows: Block) -> dict[str, NDArray[Any]]:
        eos, labels = self.form.eos or 0, self.contents.labels or "loss"
        return {
            name: _as_held([value_of_eos(name, eos, labels)], values)
            for name, values in rows.per_token.items()
        }

    def added_and_lost(
        self, lengths: Integers, has_end: NDArray[np.bool_]
    ) -> tuple[Integers, Integers]:
        """The tokens that each row gains as its EOS, and those that it loses to the cut."""
        form = self.form
        is_cut = form.cut_length and (self.contents.labels or not form.splits_text)
        limit = (is_cut and form.cut_length) or 1 << 62
        added = (~has_end & (form.eos is not None)).astype(np.int64)
        if self.is_for_conversations:  # An EOS after half an answer would teach a model to stop.
            added *= (lengths < limit) & (lengths != self.cut_in_run)
        return added, np.maximum(lengths + added - limit, 0)

    def _has_end(self, ids: NDArray[Any], stops: Integers, lengths: Integers) -> NDArray[np.bool_]:
        if self.form.eos is None or not len(ids):
            return lengths < 0
        has_end = end_in(ids, stops, lengths, self.form.eos)
        if self.markers and not self.form.eos_on_every_row:
            ends, blanks = [*self.markers.end_ids, self.form.eos], self.markers.blank_ids
            is_blank_so_far = lengths > 0
            for back in range(1, _MOST_TRAILING_BLANKS + 2):
                last = ids.take(stops - back, mode="clip")
                has_end |= is_blank_so_far & np.isin(last, _as_held(ends, ids))
                is_blank_so_far &= np.isin(last, _as_held(blanks, ids)) & (lengths > back)
        return has_end


def _as_held(values: list[int], column: NDArray[Any]) -> NDArray[Any]:
    """An id that is held in 16 bits may look negative."""
    return np.array(values, np.int32).astype(column.dtype)
