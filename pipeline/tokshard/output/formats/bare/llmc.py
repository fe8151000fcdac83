"""The files of llm.c and modded-nanogpt: a header of 256 int32, and then the ids.

Those trainers expect the separator before each document, so a row's EOS is moved to its front.
They need no index. Ours, in an .ends file, is for `show`, `verify` and `mix`.
"""

import shutil
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokshard.base.arrays import IdType, Integers, lengths_of, starts_of
from tokshard.errors import UsageError
from tokshard.output.formats.bare import (
    BareSink,
    lengths_from_ends,
    narrowed,
    set_aside,
    write_array,
    write_ends,
)
from tokshard.output.formats.base import Batches, Files, RowEnds

_MAGIC_AND_VERSION = {2: (20240520, 1), 4: (20240801, 7)}
"""By the bytes of an id."""
_HEADER_VALUES = 256
_MOST_TOKENS = 2**30
"""llm.c seeks with an int."""


class LlmcSink(BareSink):
    def write(self, batches: Batches, schema: pa.Schema, files: Files) -> None:
        data, index = files
        id_type, tokens = self.unsigned_type(), 0
        with set_aside() as ids:
            for batch in batches:
                own = narrowed(batch, id_type)
                self._refuse_rows_without_eos(own, lengths_of(batch.column("input_ids")))
                write_array(ids, self._rotated(own, 1))
                tokens = write_ends(index, batch, tokens)
                if tokens > _MOST_TOKENS:
                    raise UsageError(
                        f"an llmc file holds at most {_MOST_TOKENS:,} tokens. "
                        "Lower --shard-size, or let tokshard mix make parts of --part-tokens."
                    )
            header = np.zeros(_HEADER_VALUES, "<i4")
            header[:3] = *_MAGIC_AND_VERSION[id_type.itemsize], tokens
            write_array(data, header)
            ids.seek(0)
            shutil.copyfileobj(ids, data, 1 << 22)

    def open_ids(self, files: Files) -> tuple[IdType, Iterator[Integers]]:
        header = np.frombuffer(files[0].read(4 * _HEADER_VALUES), "<i4")
        for size, start in _MAGIC_AND_VERSION.items():
            if tuple(header[:2]) == start:
                return np.dtype(f"<u{size}"), lengths_from_ends(files[1])
        raise ValueError("the .bin file has no llm.c header")

    def as_read(self, ids: NDArray[Any]) -> NDArray[Any]:
        return self._rotated(ids, -1)

    def _refuse_rows_without_eos(self, ids: NDArray[Any], lengths: Integers) -> None:
        eos = self.vocabulary.eos
        if eos is not None and not RowEnds.of(starts_of(lengths), ids).has_last_id(eos).all():
            raise UsageError(
                "--format llmc needs an EOS on every row, and a conversation that --max-length "
                "cuts has none. Drop --max-length or choose another format, and pass --restart."
            )

    def _rotated(self, ids: NDArray[Any], step: int) -> NDArray[Any]:
        """Every row ends in the same EOS, so rotating whole rows at once rotates each of them."""
        return ids if self.vocabulary.eos is None else np.roll(ids, step)
