"""The options of `tokshard run`, but for those in `common.py`."""

from typing import Annotated, Any, Literal

from tokshard.base.columns import COLUMNS, INT32_MAX
from tokshard.errors import UsageError
from tokshard.options import values
from tokshard.options.common import FinishingOptions, OutputPath
from tokshard.options.declaring import (
    CHECKS,
    CHOOSING,
    INPUT,
    LABELS,
    OUTPUT,
    RUNNING,
    TOKENS,
    Option,
    declared,
)
from tokshard.options.expression import all_of, parse_expression
from tokshard.options.text_format import parse_text_format
from tokshard.options.values import location, locations, size

LEAST_SHARD_BYTES, _MOST_SHARD_BYTES = 8_000_000, 256_000_000

Inputs = Annotated[
    tuple[Any, ...],
    Option(INPUT, "Files, folders, globs, URLs or hf://datasets/NAME.", parse=locations),
]


# A table reads better with an option to a line or two.
# fmt: off
class RowOptions(FinishingOptions, frozen=True, kw_only=True):
    """Which rows are read, and what becomes of them. `Engine` needs no more than these."""

    inputs: Inputs = ()
    text_column: Annotated[str, Option(INPUT,
        "The column that holds the text.", shapes=True, metavar="NAME")] = "text"
    pair_column: Annotated[str | None, Option(INPUT,
        "The column that holds the second text of a pair.", shapes=True, metavar="NAME")] = None
    keep: Annotated[tuple[str, ...], Option(INPUT,
        "Input columns to copy to the output.", shapes=True, metavar="A,B")] = ()

    input_format: Annotated[
        Literal["parquet", "arrow", "json", "csv", "text", "lines", "conll", "squad"] | None,
        Option(INPUT,
        "How to read the inputs: 'text' is a document a file, 'lines' a document a line. "
        "Default: by each file's name.", shapes=True)] = None
    encoding: Annotated[str | None, Option(INPUT,
        "The encoding of text files that have no byte order mark. Default: UTF-8.",
        shapes=True, metavar="NAME")] = None
    delimiter: Annotated[str | None, Option(INPUT,
        "The character between CSV fields, or 'tab'. Default: the one in the header.",
        shapes=True, metavar="CHAR")] = None
    quoting: Annotated[Literal["csv", "backslash", "none"] | None, Option(INPUT,
        "Whether quotes enclose CSV fields, do so with \\\" inside as in Spark, or are ordinary "
        "text. Default: detected.",
        shapes=True)] = None
    config: Annotated[str | None, Option(INPUT,
        "The configuration of a Hub dataset.", metavar="NAME")] = None
    split: Annotated[tuple[str, ...], Option(INPUT,
        "The splits to read. Default: all.", metavar="A,B")] = ()
    revision: Annotated[str | None, Option(INPUT,
        "The branch, tag or commit of a Hub dataset.", metavar="NAME")] = None

    where: Annotated[str | None, Option(CHOOSING,
        "Keep the rows for which this is true, such as: score >= 0.2 and lang in ('en', 'de')",
        shapes=True, metavar="EXPR", parse=all_of)] = None
    min_tokens: Annotated[int | None, Option(CHOOSING,
        "Drop a row whose text gives fewer tokens.", shapes=True, least=0, most=INT32_MAX)] = None
    text_format: Annotated[str | None, Option(CHOOSING,
        "Compose the text of columns, such as '{title}\\n\\n{body}'.",
        shapes=True, metavar="FORMAT")] = None
    separator: Annotated[str | None, Option(CHOOSING,
        "Divide a text file into documents at this text, such as '\\n\\n'.",
        shapes=True, metavar="TEXT")] = None
    keep_splits: Annotated[bool | None, Option(CHOOSING,
        "Keep the inputs' splits, such as train and test, apart. Default: yes, but stop if only "
        "a guess shows them.", shapes=True)] = None

    chat: Annotated[str | None, Option(LABELS,
        "The column that holds a conversation.", shapes=True, metavar="COLUMN")] = None
    tools_column: Annotated[str | None, Option(LABELS,
        "The column that holds a conversation's tools. Default: tools, where there is one.",
        shapes=True, metavar="NAME")] = None
    system_column: Annotated[str | None, Option(LABELS,
        "The column that holds the system prompt. Default: system, where there is one.",
        shapes=True, metavar="NAME")] = None
    history_column: Annotated[str | None, Option(LABELS,
        "The column that holds earlier exchanges. Default: history, where there is one.",
        shapes=True, metavar="NAME")] = None
    prompt_columns: Annotated[tuple[str, ...], Option(LABELS,
        "The columns that make up a prompt.", shapes=True, metavar="A,B")] = ()
    completion_column: Annotated[str | None, Option(LABELS,
        "The column that holds the answer to that prompt.", shapes=True, metavar="NAME")] = None
    chosen_column: Annotated[str | None, Option(LABELS,
        "The column that holds the better answer of a preference pair.",
        shapes=True, metavar="NAME")] = None
    rejected_column: Annotated[str | None, Option(LABELS,
        "The column that holds the worse answer.", shapes=True, metavar="NAME")] = None
    generation_prompt: Annotated[bool, Option(LABELS,
        "End each conversation where the model would begin to answer.", shapes=True)] = False
    chat_template: Annotated[str | None, Option(LABELS,
        "A Jinja file in place of the model's template, or 'none' for plain text.",
        metavar="FILE", parse=location)] = None
    chat_variables: Annotated[Any, Option(LABELS,
        "Variables for the template, as a JSON object.",
        shapes=True, metavar="JSON", parse=values.json_object)] = None
    chat_date: Annotated[Any, Option(LABELS,
        "The date that the template sees. Default: that of the output's first run.",
        metavar="YYYY-MM-DD", parse=values.date)] = None
    dropped_content: Annotated[Literal["refuse", "allow"], Option(LABELS,
        "Whether a conversation is a bad row if the template leaves some of it out.",
        shapes=True)] = "refuse"
    loss_on: Annotated[Literal["assistant", "last", "all"], Option(LABELS,
        "Which turns of a conversation have loss.", shapes=True)] = "assistant"
    target_column: Annotated[str | None, Option(LABELS,
        "The column whose ids are the labels, for an encoder-decoder model.",
        shapes=True, metavar="NAME")] = None
    target_max_length: Annotated[int | None, Option(LABELS,
        "The most tokens in a target.", shapes=True, least=1, most=INT32_MAX)] = None
    source_language: Annotated[str | None, Option(LABELS,
        "A translation model's code for the language of the texts. Default: its config's.",
        shapes=True, metavar="CODE")] = None
    target_language: Annotated[str | None, Option(LABELS,
        "The same for the targets.", shapes=True, metavar="CODE")] = None
    words_column: Annotated[str | None, Option(LABELS,
        "The column that holds a list of words, in place of a text.",
        shapes=True, metavar="NAME")] = None
    word_labels: Annotated[str | None, Option(LABELS,
        "The column that holds a class for each word.", shapes=True, metavar="NAME")] = None
    label_column: Annotated[str | None, Option(LABELS,
        "The column that holds a row's class, number or list of numbers.",
        shapes=True, metavar="NAME")] = None
    label_names: Annotated[tuple[str, ...], Option(LABELS,
        "The classes in order. Default: those of a ClassLabel, else the inputs' names, sorted.",
        shapes=True, metavar="A,B")] = ()
    answer_column: Annotated[str | None, Option(LABELS,
        "The column that holds an answer's text and its place in the second text, as in SQuAD.",
        shapes=True, metavar="NAME")] = None

    columns: Annotated[tuple[str, ...] | None, Option(OUTPUT,
        "The columns to write. Default: input_ids,attention_mask,offset_mapping.",
        choices=tuple(name for name, column in COLUMNS.items() if column.on_request),
        shapes=True, metavar="A,B")] = None
    offset_unit: Annotated[Literal["char", "byte"], Option(OUTPUT,
        "Whether offsets count code points or UTF-8 bytes.", shapes=True)] = "char"
    truncation: Annotated[bool | None, Option(TOKENS,
        "Cut rows at the tokenizer file's limit. Default: stop if that would cut a row.",
        shapes=True)] = None
    truncation_strategy: Annotated[
        Literal["longest-first", "only-first", "only-second"] | None, Option(TOKENS,
        "Which text of a pair is cut. Default: what the tokenizer file says.", shapes=True)] = None
    truncation_side: Annotated[Literal["right", "left"] | None, Option(TOKENS,
        "The end that is cut off. Default: what the tokenizer file says.", shapes=True)] = None
    padding_side: Annotated[Literal["right", "left"] | None, Option(TOKENS,
        "The end that is padded. Default: what the tokenizer file says.", shapes=True)] = None
    pad_to_multiple_of: Annotated[int | None, Option(TOKENS,
        "Round the padded length up to a multiple of this.", shapes=True, least=1)] = None
    overflow: Annotated[bool, Option(TOKENS,
        "Write a row for each window of a long text, instead of cutting it.", shapes=True)] = False
    stride: Annotated[int | None, Option(TOKENS,
        "The tokens that neighbouring windows share. Default: what the tokenizer file says.",
        shapes=True, least=0, most=INT32_MAX)] = None
    special_tokens: Annotated[bool, Option(TOKENS,
        "Add the special tokens of the tokenizer's template.", shapes=True)] = True
    special_text: Annotated[Literal["match", "plain"] | None, Option(TOKENS,
        "Whether a special token that stands in the text is that token or ordinary text. "
        "Default: text, but stop if over 1% of an input's rows have one.", shapes=True)] = None
    add_prefix_space: Annotated[bool | None, Option(TOKENS,
        "Put a space before each text or word, for a byte-level tokenizer. Default: for words.",
        shapes=True)] = None
    shard_size: Annotated[int | None, Option(OUTPUT,
        "The input text in a shard. Default: from 8MB to 256MB, by the size of the corpus.",
        shapes=True, metavar="SIZE", parse=size, least=1)] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.where is not None:
            parse_expression(self.where)
        if self.text_format is not None:
            parse_text_format(self.text_format)
        if self.separator == "" or (self.separator and self.input_format not in (None, "text")):
            raise UsageError("--separator needs some text to divide at, and --input-format text.")

    @property
    def joins_plainly(self) -> bool:
        return self.chat_template == "none"

    def asks_to_cut(self) -> bool:
        """Whether rows may be cut. If not, one over the tokenizer file's limit stops the job."""
        says_how = self.truncation_side or self.truncation_strategy or self.overflow
        return bool(self.truncation or self.max_length or says_how)

    def grouping_column(self) -> str | None:
        """A column that is read only to count by."""
        return None

    def shard_bytes(self, input_bytes: int, least: int = LEAST_SHARD_BYTES) -> int:
        """The text to put in each shard of an input that takes `input_bytes` in storage."""
        return self.shard_size or min(max(input_bytes // 16, least), _MOST_SHARD_BYTES)


def least_shard_bytes(corpus_bytes: int) -> int:
    """Doubles as the corpus does, so that a large one has thousands of shards and not millions."""
    doublings = (corpus_bytes // (2000 * LEAST_SHARD_BYTES)).bit_length()
    return min(LEAST_SHARD_BYTES << doublings, _MOST_SHARD_BYTES)


class Job(RowOptions, frozen=True, kw_only=True):
    """What to tokenize, how, and where to put it. The fields are the flags of `tokshard run`.

        job = tokshard.Job(inputs=["corpus/"], tokenizer="t.json", output="out", max_length=512)
    """

    inputs: Inputs
    tokenizer: Annotated[Any, Option(INPUT,
        "A tokenizer.json, a model folder, a Hub name[@revision], transformers:NAME or "
        "tiktoken:ENCODING.", short="-t", metavar="NAME", parse=values.tokenizer)]
    output: OutputPath
    on_bad_row: Annotated[Literal["fail", "skip"], Option(CHECKS,
        "Whether a row that cannot be read or tokenized stops the run.")] = "fail"
    max_bad_rows: Annotated[int | None, Option(CHECKS,
        "Fail if more rows than this are skipped. Default: if most rows of an input are.",
        least=0)] = None
    max_unknown_rate: Annotated[float, Option(CHECKS,
        "Fail if a larger share of the tokens is unknown or dropped.",
        metavar="SHARE", parse=values.share, least=0, most=1)] = 0.01
    max_truncated_rate: Annotated[float | None, Option(CHECKS,
        "Fail if a larger share of the rows is cut.",
        metavar="SHARE", parse=values.share, least=0, most=1)] = None
    prune: Annotated[bool | None, Option(RUNNING,
        "Drop the rows of inputs that are gone or emptied. Default: stop if there are any.")] = None
    # fmt: on

    def asks_to_cut(self) -> bool:
        return super().asks_to_cut() or self.max_truncated_rate is not None

    def places_read(self) -> list[str]:
        places = (self.tokenizer, self.chat_template, *self.inputs)
        return [place for place in places if isinstance(place, str)]


FIELDS = declared(Job)
