"""What the tokenizers library makes of some rows, with an output's options.

It works from the options and the tokenizer file alone. Were it to ask our own shaping how rows are
cut or padded, a mistake there would be on both sides of the comparison.
"""

from itertools import accumulate
from typing import Any

from tokshard.options.job import Job
from tokshard.tables.columns import TOKEN_COLUMNS
from tokshard.tables.formats import PART_FORMATS

Columns = dict[str, list[Any]]


class Reference:
    def __init__(self, tokenizer: Any, job: Job, token_ids: dict[str, int]) -> None:
        """`tokenizer` is the library's. `token_ids` are the EOS and pad ids in use."""
        self._tokenizer, self._job, self._token_ids = tokenizer, job, token_ids
        inherits = not job.pack and not PART_FORMATS[job.format].ids_only
        self._saved_truncation = tokenizer.truncation if inherits else None
        self._saved_length = (tokenizer.truncation or {}).get("max_length")
        self._saved_padding = tokenizer.padding or {}
        pads = job.padding != "none" if job.padding else inherits and bool(tokenizer.padding)
        self._pads = pads and not job.pack
        tokenizer.encode_special_tokens = job.special_text == "plain"
        tokenizer.no_padding()
        tokenizer.no_truncation()
        self._eos = self._eos_to_append()
        self._set_truncation()

    @property
    def batch_size(self) -> int:
        """A row's padding depends on this many rows, counted from the start of its shard."""
        return self._job.batch_size if self._pads and self._fixed_length() is None else 1

    def encode(self, rows: list[tuple[Any, ...]]) -> list[list[Columns]]:
        """The windows of each row of one batch. A row is its text, or the two of a pair."""
        encoded = []
        for texts in rows:
            first = self._tokenizer.encode(*texts, add_special_tokens=self._job.special_tokens)
            windows = [first, *first.overflowing] if self._job.overflow else [first]
            encoded.append([self._columns(window, texts) for window in windows])
        if self._pads:
            longest = max(len(windows[0]["input_ids"]) for windows in encoded)
            for windows in encoded:
                for window in windows:
                    self._pad(window, self._fixed_length() or longest)
        return encoded

    def _eos_to_append(self) -> int | None:
        eos, job = self._token_ids.get("eos_id"), self._job
        empty = ("", "") if job.pair_column else ("",)
        template = self._tokenizer.encode(*empty, add_special_tokens=job.special_tokens)
        if eos is None or template.ids[-1:] != [eos]:
            return eos
        # The template has that id, but may have it before the text, as a BOS.
        with_text = (self._tokenizer.id_to_token(eos),) * len(empty)
        row = self._tokenizer.encode(*with_text, add_special_tokens=job.special_tokens)
        return None if row.sequence_ids[-1] is None else eos

    def _set_truncation(self) -> None:
        job, saved = self._job, self._saved_truncation or {}
        length = job.max_length or saved.get("max_length")
        if length is None or job.pack or not job.truncation:
            return
        stride = saved.get("stride", 0) if job.stride is None else job.stride
        strategy = job.truncation_strategy or saved.get("strategy", "longest_first")
        self._tokenizer.enable_truncation(
            max(length - (self._eos is not None), 0),
            stride=stride if job.overflow else 0,
            strategy=strategy.replace("-", "_"),
            direction=job.truncation_side or saved.get("direction", "right"),
        )

    def _fixed_length(self) -> int | None:
        job, saved = self._job, self._saved_padding.get("length")
        if job.padding == "max-length":
            return job.max_length or saved or self._saved_length
        return None if job.padding == "longest" else saved

    def _columns(self, encoding: Any, texts: tuple[Any, ...]) -> Columns:
        names = {name: each.reference for name, each in TOKEN_COLUMNS.items() if each.reference}
        columns = {name: getattr(encoding, attribute) for name, attribute in names.items()}
        spans = columns.pop("offset_mapping")
        if self._job.offset_unit == "char":
            columns["offset_mapping"] = list(map(list, spans))
        elif len(texts) == 1 and isinstance(texts[0], str):
            at = [0, *accumulate(len(character.encode()) for character in texts[0])]
            columns["offset_mapping"] = [[at[min(end, len(at) - 1)] for end in s] for s in spans]
        if self._eos is not None:
            del columns["token_type_ids"]  # The library has no opinion on that of our EOS.
            for name, values in columns.items():
                values.append(
                    {"input_ids": self._eos, "attention_mask": 1}.get(name, _pad_of(name))
                )
        return columns

    def _pad(self, window: Columns, length: int) -> None:
        job, saved = self._job, self._saved_padding
        multiple = job.pad_to_multiple_of or saved.get("pad_to_multiple_of") or 1
        missing = -(-length // multiple) * multiple - len(window["input_ids"])
        at = (
            0
            if (job.padding_side or saved.get("direction")) == "left"
            else len(window["input_ids"])
        )
        own = {
            "input_ids": self._token_ids["pad_id"],
            "token_type_ids": saved.get("pad_type_id", 0),
        }
        for name, values in window.items():
            values[at:at] = [own.get(name, _pad_of(name))] * missing


def _pad_of(name: str) -> Any:
    column = TOKEN_COLUMNS[name]
    return None if column.nullable else [0, 0] if column.type == "int32 pair" else column.pad
