"""The files of nanotron and datatrove: ids in a .ds, each row's end in a .ds.index, and a note."""

import os
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tokshard.base.arrays import IdType, Integers
from tokshard.base.wording import one_line
from tokshard.engine.files import TokenizerFile, is_hub_name
from tokshard.engine.program_cache import cache_folder
from tokshard.output.formats.bare import (
    BareSink,
    lengths_from_ends,
    narrowed,
    write_array,
    write_ends,
)
from tokshard.output.formats.base import Batches, Files
from tokshard.storage.folder import Folder


class NanotronSink(BareSink):
    def write(self, batches: Batches, schema: pa.Schema, files: Files) -> None:
        data, index, metadata = files
        id_type, tokens = self.unsigned_type(), 0
        for batch in batches:
            write_array(data, narrowed(batch, id_type))
            tokens = write_ends(index, batch, tokens)
        # nanotron loads the tokenizer by this name, and splits the line at its bar.
        name = one_line(self.vocabulary.name).replace("|", "_")
        metadata.write(f"{name}|{id_type.itemsize}\n{tokens}\n{tokens:,} tokens".encode())

    def open_ids(self, files: Files) -> tuple[IdType, Iterator[Integers]]:
        size = files[2].read().partition(b"\n")[0].rpartition(b"|")[2]
        if size not in (b"2", b"4"):
            raise ValueError("the .ds.metadata file does not give the size of an id")
        return np.dtype(f"<u{int(size)}"), lengths_from_ends(files[1])


def loadable_name(name: str, file: TokenizerFile) -> str:
    """nanotron gives the name to `AutoTokenizer`, which takes only a folder or a plain Hub name.

    A tokenizer that has neither gets a folder in tokshard's cache.
    """
    place = name.removeprefix("transformers:")
    if os.path.basename(place) == "tokenizer.json" and os.path.isfile(place):
        return os.path.dirname(place)
    if os.path.isdir(place):
        return os.path.abspath(place)
    if is_hub_name(place) and (not isinstance(file.home, dict) or place != name):
        return place.partition("@")[0]
    folder = cache_folder().absolute() / "tokenizers" / file.digest
    Folder(str(folder)).write("tokenizer.json", file.data)
    return str(folder)
