"""`tokshard.load`: an output as a `datasets.Dataset`."""

import os
import shutil
from functools import partial
from pathlib import Path

import datasets
import numpy as np
import pyarrow as pa

from tokshard.api.cache import Copy, cache_folder
from tokshard.base.arrays import flat_values, lengths_of, starts_of, to_arrow, to_lists
from tokshard.base.columns import NO_LOSS, is_token_column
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
    parts = [part for part in opened.parts() if part.split == split]
    if not parts:
        splits = ", ".join(dict.fromkeys(part.split for part in opened.parts())) or "none"
        raise UsageError(
            f"{opened.folder.location} has no rows in a split {split!r}. Its splits: {splits}."
        )
    hides_padding = _has_padded_text(opened)
    with failing_as("write to", cache_folder()):
        copy = Copy(opened, variant="padding hidden" if hides_padding else "")
        files = [copy.file(part, partial(_write, opened, part, hides_padding)) for part in parts]
    return datasets.concatenate_datasets(
        [datasets.Dataset.from_file(str(file)) for file in files], split=datasets.NamedSplit(split)
    )


def _write(output: Output, part: Part, hides_padding: bool, path: Path) -> None:
    """Writes a part as an Arrow file that `datasets` can map."""
    written = output.read_schema(part)
    schema = pa.schema(map(_loadable, written), written.metadata)
    is_local_arrow = output.folder.is_local and output.manifest.settings.format == "arrow"
    if is_local_arrow and schema == written and not hides_padding:
        # A rerun replaces a part and never writes into it, so a hard link keeps the old rows.
        source = output.folder.url(part.files[0].path)
        try:
            os.link(os.path.realpath(source), path)
        except OSError:
            shutil.copyfile(source, path)
    else:
        prepare = _with_padding_hidden if hides_padding else lambda batch: batch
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


def _has_padded_text(output: Output) -> bool:
    """Whether the rows are padded, and of a kind that a causal model could train on."""
    job = output.job
    is_text = not (output.has_targets or job.pair_column or job.words_column)
    has_classes = {"label", "labels"} & set(job.keep)
    return bool(output.manifest.counts.padding_tokens and is_text and not has_classes)


def _with_padding_hidden(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Makes padded rows right for a trainer that does not read `attention_mask`, as TRL's.

    Padding on the right is harmless once it has no loss, so it stays, and rows keep their fixed
    length. Padding on the left would be attended to, and `seq_lengths` do not cover that of a
    packed row, so those two are taken off.
    """
    lengths = lengths_of(batch["input_ids"])
    row_of_token = np.repeat(np.arange(len(batch)), lengths)
    starts = starts_of(lengths)[:-1]
    if "seq_lengths" in batch.schema.names:
        ends = starts_of(flat_values(batch["seq_lengths"]))
        used = np.diff(ends[starts_of(lengths_of(batch["seq_lengths"]))])
        stays = np.arange(len(row_of_token)) < (starts + used)[row_of_token]
    else:
        is_real = flat_values(batch["attention_mask"]) != 0
        real_before = starts_of(is_real)
        stays = real_before[1:] > real_before[starts][row_of_token]
        if "labels" not in batch.schema.names:
            is_predicted = is_real & (real_before[:-1] > real_before[starts][row_of_token])
            labels = np.where(is_predicted, flat_values(batch["input_ids"]), NO_LOSS)
            batch = batch.append_column("labels", to_lists(starts_of(lengths), to_arrow(labels)))
    new_starts = starts_of(np.bincount(row_of_token[stays], minlength=len(batch)))
    columns = [
        to_lists(new_starts, column.flatten().filter(stays), field.type)
        if is_token_column(field)
        else column
        for field, column in zip(batch.schema, batch.columns, strict=True)
    ]
    return pa.RecordBatch.from_arrays(columns, schema=batch.schema)
