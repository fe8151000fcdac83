"""`tokshard.load`: an output as a `datasets.Dataset`."""

import os
import shutil
from functools import partial
from pathlib import Path

import datasets
import pyarrow as pa

from tokshard.api.cache import Copy, cache_folder
from tokshard.api.padded_rows import has_padding_to_mend, with_padding_mended
from tokshard.errors import DataError, UsageError
from tokshard.output.manifest import Part
from tokshard.output.output import Output
from tokshard.storage.drafts import failing_as


def load(output: str | os.PathLike[str], split: str = "train") -> datasets.Dataset:
    """One split of a complete output, in any format.

        dataset = tokshard.load("out")

    The rows are mapped from the cache of `datasets`, which keeps one copy of each output. They
    stay as they are if the output changes later.
    """
    opened = Output.open(os.fspath(output))
    if not opened.complete:
        raise DataError(f"{opened.folder.location} is incomplete. Run its job again to finish it.")
    parts = opened.parts(split)
    if not parts:
        splits = ", ".join(opened.splits()) or "none"
        raise UsageError(
            f"{opened.folder.location} has no rows in a split {split!r}. Its splits: {splits}."
        )
    mends = has_padding_to_mend(opened)
    with failing_as("write to", cache_folder()):
        copy = Copy(opened, variant=f"{opened.contents.padding} padding" if mends else "")
        files = [copy.file(part, partial(_write, opened, part)) for part in parts]
    return datasets.concatenate_datasets(
        [datasets.Dataset.from_file(str(file)) for file in files], split=datasets.NamedSplit(split)
    )


def _write(output: Output, part: Part, path: Path) -> None:
    """Writes a part as an Arrow file that `datasets` can map."""
    written = output.read_schema(part)
    schema = pa.schema(map(_loadable, written), written.metadata)
    mends = has_padding_to_mend(output)
    is_local_arrow = output.folder.is_local and output.manifest.settings.format == "arrow"
    if is_local_arrow and schema == written and not mends:
        # A rerun replaces a part and never writes into it, so a hard link keeps the old rows.
        stored = output.folder.url(part.files[0].path)
        try:
            os.link(os.path.realpath(stored), path)
        except OSError:
            shutil.copyfile(stored, path)
    else:
        prepare = partial(with_padding_mended, output) if mends else lambda batch: batch
        empty = prepare(pa.RecordBatch.from_pylist([], schema))
        with pa.ipc.new_stream(str(path), empty.schema) as writer:
            for batch in output.read(part):
                writer.write_batch(prepare(batch.cast(schema)))
    output.check_files(part.files)  # Last, to catch a part that was replaced meanwhile.


def _loadable(field: pa.Field) -> pa.Field:
    """`datasets` lacks some of the types that a kept column can have."""
    kind = field.type
    if pa.types.is_map(kind):
        entry = pa.struct([_loadable(kind.key_field), _loadable(kind.item_field)])
        return field.with_type(pa.list_(entry))
    if pa.types.is_struct(kind):
        return field.with_type(pa.struct(map(_loadable, kind)))
    if pa.types.is_fixed_size_list(kind):
        return field.with_type(pa.list_(_loadable(kind.value_field), kind.list_size))
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return field.with_type(pa.list_(_loadable(kind.value_field)))
    if pa.types.is_decimal(kind) and kind.bit_width < 128:
        return field.with_type(pa.decimal128(kind.precision, kind.scale))
    return field
