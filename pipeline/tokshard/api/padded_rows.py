"""Makes padded rows right for any trainer, also for one that does not read `attention_mask`."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokshard.base.arrays import flat_values, lengths_of, starts_of, to_arrow, to_lists, to_numpy
from tokshard.base.columns import NO_LOSS
from tokshard.base.contents import Contents
from tokshard.output.output import Output

Flags = NDArray[np.bool_]


def has_padding_to_mend(output: Output) -> bool:
    contents = output.contents
    if not output.manifest.counts.padding_tokens or "input_ids" not in contents.columns:
        return False
    return _is_for_causal_model(contents) or "attention_mask" not in contents.columns


def with_padding_mended(output: Output, rows: pa.RecordBatch) -> pa.RecordBatch:
    """TRL trains on every token that it is given, and attends to every one.

    Padding on the right is harmless once it has no loss, so it stays, and rows keep their fixed
    length. Padding on the left is taken off. So is that of a packed row, whose `seq_lengths` must
    add up to its length.
    """
    contents, starts = output.contents, starts_of(lengths_of(rows["input_ids"]))
    is_real = _real_tokens(output, rows)
    is_causal = _is_for_causal_model(contents)
    if is_causal and (contents.packed or contents.padding == "left"):
        new_starts = starts_of(is_real.view(np.int8))[starts]
        columns = [
            to_lists(new_starts, column.flatten().filter(is_real), field.type)
            if contents.is_per_token(field.name)
            else column
            for field, column in zip(rows.schema, rows.columns, strict=True)
        ]
        return pa.RecordBatch.from_arrays(columns, schema=rows.schema)
    added: dict[str, NDArray[np.integer]] = {"attention_mask": is_real.astype(np.int8)}
    if is_causal:
        added["labels"] = labels = np.where(is_real, flat_values(rows["input_ids"]), NO_LOSS)
        labels[starts[:-1][np.diff(starts) > 0]] = NO_LOSS
    for name, values in added.items():
        if name not in contents.columns:
            rows = rows.append_column(name, to_lists(starts, to_arrow(values)))
    return rows


def _is_for_causal_model(contents: Contents) -> bool:
    """Whether the rows are texts or conversations to learn from, with no class or answer."""
    if contents.packed or contents.labels == "loss":
        return True
    has_other_use = {"label", "labels", "prompt_length"} & {*contents.columns, *contents.kept}
    return contents.kind in ("text", "several") and not has_other_use


def _real_tokens(output: Output, rows: pa.RecordBatch) -> Flags:
    contents, ids = output.contents, flat_values(rows["input_ids"])
    if "attention_mask" in contents.columns:
        return flat_values(rows["attention_mask"]).astype(bool)
    widths = lengths_of(rows["input_ids"])
    row_of_token = np.repeat(np.arange(len(rows)), widths)
    place = np.arange(len(ids)) - starts_of(widths)[row_of_token]
    if contents.padding == "left":  # Count from the end at which the text is.
        place = widths[row_of_token] - 1 - place
    if contents.length_column == "length":
        lengths = to_numpy(rows["length"])
    elif contents.length_column == "seq_lengths":
        ends = starts_of(flat_values(rows["seq_lengths"]))
        lengths = np.diff(ends[starts_of(lengths_of(rows["seq_lengths"]))])
    else:
        # Only the ids tell. If the template ends in the pad token, one of those is not padding.
        pad_id = output.manifest.settings.token_ids["pad_id"]
        lengths = np.zeros(len(rows), np.int64)
        np.maximum.at(lengths, row_of_token[ids != pad_id], place[ids != pad_id] + 1)
        opening = len(contents.template_ids) - len(contents.closing_ids)
        opening_ids = contents.template_ids[:opening]
        outermost = opening_ids[:1] if contents.padding == "left" else contents.closing_ids[-1:]
        lengths += outermost == [pad_id]
    is_real: Flags = place < lengths[row_of_token]
    return is_real
