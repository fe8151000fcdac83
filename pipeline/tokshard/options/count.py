"""The options of `tokshard count`: those of a job that decide which tokens there are."""

from typing import Annotated

from tokshard.options.common import OutputPath
from tokshard.options.declaring import CHOOSING, INPUT, LABELS, Option, declared
from tokshard.options.job import Job


class Count(Job, frozen=True, kw_only=True):
    """A job that needs no output. There is one for each tokenizer, and the first is planned."""

    output: OutputPath = ""
    by: Annotated[
        str | None,
        Option(INPUT, "Also count for each value of a column, or source_file.", metavar="COLUMN"),
    ] = None

    def grouping_column(self) -> str | None:
        return None if self.by == "source_file" else self.by


_ALSO = ("special_tokens", "special_text", "add_prefix_space", "eos", "eos_id", "on_bad_row")
_RUNNING = ("shard_size", "workers", "dask", "json", "quiet")
_NOT = (
    "keep",
    "keep_splits",
    "loss_on",
    "target_column",
    "target_max_length",
    "word_labels",
    "label_column",
    "label_names",
    "answer_column",
)
COUNT_FIELDS = {
    name: field
    for name, field in declared(Count).items()
    if name in _ALSO + _RUNNING
    or (field.option.section in (INPUT, CHOOSING, LABELS) and name not in _NOT)
}
