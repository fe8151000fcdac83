"""What the tokenizers library makes of some rows, with an output's options.

It works from the options and the tokenizer file alone. Were it to ask our own shaping how rows are
cut or padded, a mistake there would be on both sides of the comparison.
"""

import copy
import json
from collections.abc import Iterator
from itertools import accumulate, pairwise, repeat
from typing import Any, NamedTuple, cast

from tokshard.base.columns import ANSWER_COLUMNS, NO_LOSS, TOKEN_COLUMNS
from tokshard.base.part_formats import PART_FORMATS
from tokshard.engine.files import TokenizerFile
from tokshard.engine.spec.models import EXACT_SCORES
from tokshard.options.job import Job

Columns = dict[str, list[Any]]


def library_tokenizer(file: TokenizerFile) -> Any:
    """Raises ImportError without the tokenizers library."""
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_buffer(file.data)
    model = json.loads(file.data)["model"] if EXACT_SCORES.encode() in file.data else {}
    if EXACT_SCORES in model:
        scored = list(map(tuple, model["vocab"]))
        tokenizer.model = tokenizers.models.Unigram(scored, model["unk_id"], model["byte_fallback"])
    return tokenizer


def _target_processor(file: TokenizerFile) -> Any:
    """The library's post-processor for the targets of a translation model, if the file has one."""
    import tokenizers

    processor = file.member("post_processor", dict[str, Any]) or {}
    if "target" not in processor:
        return None
    processor["single"] = processor["target"]
    holder: dict[str, Any] = {"model": {"vocab": {}, "merges": []}, "post_processor": processor}
    return tokenizers.Tokenizer.from_str(json.dumps(holder)).post_processor


class Example(NamedTuple):
    text: Any
    """A text, or a list of words."""
    pair: str | None = None
    target: str | None = None
    word_labels: list[int] | None = None
    is_rendered: bool = False
    """A chat template wrote the texts."""
    label: Any = None
    """For the whole row."""
    answer: tuple[int, int] | None = None
    """Its start and stop in the second text, in characters."""
    is_comparable: bool = True
    """The library cannot take some of a text's special tokens as text, and others as tokens."""


class Reference:
    def __init__(
        self, tokenizer: Any, job: Job, token_ids: dict[str, int], file: TokenizerFile
    ) -> None:
        """`tokenizer` is the library's, of `file`. `token_ids` are the EOS and pad ids in use."""
        self._tokenizer, self._job, self._token_ids = tokenizer, job, token_ids
        self._is_chat = bool(job.chat or job.prompt_columns or job.chosen_column)
        inherits = not (job.pack or self._is_chat or PART_FORMATS[job.format].ids_only)
        self._saved_truncation = tokenizer.truncation if inherits else None
        self._saved_length = (tokenizer.truncation or {}).get("max_length")
        self._saved_padding = tokenizer.padding or {}
        pads = job.padding != "none" if job.padding else inherits and bool(tokenizer.padding)
        self._pads = pads and not job.pack
        has_fixed_text = job.text_format or (self._is_chat and not job.joins_plainly)
        tokenizer.encode_special_tokens = job.special_text != "match" and not has_fixed_text
        tokenizer.no_padding()
        tokenizer.no_truncation()
        self._eos = self._eos_to_append(tokenizer, pair=job.pair_column is not None)
        self._targets = self._target_eos = None
        if job.target_column:
            self._targets = copy.deepcopy(tokenizer)
            self._targets.model = tokenizer.model  # The copy's has been through JSON.
            self._targets.encode_special_tokens = job.special_text != "match"
            if processor := _target_processor(file):
                self._targets.post_processor = processor
            self._target_eos = self._eos_to_append(self._targets, pair=False)
            self._target_eos = token_ids.get("target_eos_id", self._target_eos)
            if job.target_max_length:
                length = job.target_max_length - (self._target_eos is not None)
                self._targets.enable_truncation(length, direction=job.truncation_side or "right")
        if not self._is_chat:
            self._set_truncation()

    @property
    def batch_size(self) -> int:
        """A row's padding depends on this many rows, counted from the start of its shard."""
        return self._job.batch_size if self._pads and self._fixed_length() is None else 1

    def encode(self, examples: list[Example]) -> list[list[Columns]]:
        """The windows of each row of one batch."""
        encoded = list(map(self._conversation if self._is_chat else self._windows, examples))
        if self._pads:
            longest = max(len(windows[0]["input_ids"]) for windows in encoded)
            for windows in encoded:
                for window in windows:
                    self._pad(window, self._fixed_length() or longest)
        for example, windows in zip(examples, encoded, strict=True):
            for window, values in zip(windows, self._per_row(example, windows), strict=True):
                window |= values
        if self._targets:
            for windows, target in zip(encoded, self._target_ids(examples), strict=True):
                for window in windows:
                    window["labels"] = target
        return encoded

    def _windows(self, example: Example) -> list[Columns]:
        job = self._job
        text, pair = example.text, example.pair
        if pair is None:
            text = self._without_own_eos(text, self._eos, self._tokenizer)
        else:
            pair = self._without_own_eos(pair, self._eos, self._tokenizer)
        first = self._tokenizer.encode(text, pair, bool(job.words_column), job.special_tokens)
        windows = [first, *first.overflowing * job.overflow]
        labels = repeat(None) if example.word_labels is None else self._word_labels(example)
        return list(map(self._columns, windows, repeat(example), labels))

    def _without_own_eos(self, text: Any, eos: int | None, tokenizer: Any) -> Any:
        """An EOS that no option has asked for takes the place of one that ends the text."""
        is_implied = eos is not None and self._job.eos is None and self._job.eos_id is None
        if is_implied and isinstance(text, str) and not tokenizer.encode_special_tokens:
            return text.removesuffix(tokenizer.id_to_token(eos))
        return text

    def _per_row(self, example: Example, windows: list[Columns]) -> list[dict[str, Any]]:
        """For each window, once it is padded: its label, or the positions of its answer."""
        if example.answer is None or "sequence_ids" not in windows[0]:
            return [{"labels": example.label} if self._job.label_column else {}] * len(windows)
        (start, stop), tokenizer = example.answer, self._tokenizer

        def answer_in(encoding: Any) -> list[int]:
            tokens = enumerate(zip(encoding.sequence_ids, encoding.offsets, strict=True))
            return [at for at, (text, (a, b)) in tokens if text == 1 and a < stop and b > start]

        texts = (example.text, example.pair, False, self._job.special_tokens)
        first, truncation = tokenizer.encode(*texts), tokenizer.truncation
        tokenizer.no_truncation()
        whole = len(answer_in(tokenizer.encode(*texts)))
        if truncation:
            tokenizer.enable_truncation(**truncation)
        positions = []
        for window, encoding in zip(windows, (first, *first.overflowing), strict=False):
            found, padding = answer_in(encoding), [*window["attention_mask"], 1].index(1)
            ends = (found[0], found[-1]) if whole and len(found) == whole else (0, 0)
            positions.append({n: at + padding for n, at in zip(ANSWER_COLUMNS, ends, strict=True)})
        return positions

    def _word_labels(self, example: Example) -> Iterator[list[int]]:
        """For each window. A text of one token a word, cut alike, shows each window's tokens."""
        from tokenizers import Tokenizer, models

        tokenizer, truncation = self._tokenizer, self._tokenizer.truncation
        labels: Any = example.word_labels
        tokenizer.no_truncation()
        words = tokenizer.encode(example.text, None, True, False).word_ids
        each_token = [
            NO_LOSS if word == before else labels[word] for before, word in pairwise([None, *words])
        ]
        numbering = Tokenizer(models.WordLevel({"a": 0}))
        numbering.post_processor = tokenizer.post_processor
        for each in (tokenizer, numbering) if truncation else ():
            each.enable_truncation(**truncation)
        first = numbering.encode(["a"] * len(words), None, True, self._job.special_tokens)
        for window in (first, *first.overflowing):
            yield [NO_LOSS if place is None else each_token[place] for place in window.word_ids]

    def _conversation(self, example: Example) -> list[Columns]:
        """Its EOS is a part of its text, and can be cut off."""
        job = self._job
        whole = self._tokenizer.encode(
            example.text, None, False, job.joins_plainly and job.special_tokens
        )
        places = [at for at, special in enumerate(whole.special_tokens_mask) if not special]
        start, stop = (places[0], places[-1] + 1) if places else (len(whole), len(whole))
        before, ids, after = whole.ids[:start], whole.ids[start:stop], whole.ids[stop:]
        if self._eos is not None and ids[-1:] != [self._eos]:
            ids.append(self._eos)
        if job.max_length and self._cuts():
            room = job.max_length - len(before) - len(after)
            ids = ids[max(len(ids) - room, 0) :] if job.truncation_side == "left" else ids[:room]
        ids = before + ids + after
        return [{"input_ids": ids, "attention_mask": [1] * len(ids)}]

    def _target_ids(self, examples: list[Example]) -> list[list[int]]:
        assert self._targets
        job, eos = self._job, [] if self._target_eos is None else [self._target_eos]
        texts = (self._without_own_eos(e.target, self._target_eos, self._targets) for e in examples)
        rows = [
            self._targets.encode(each, None, False, job.special_tokens).ids + eos for each in texts
        ]
        if self._pads:
            fixed = self._fixed_length() and (job.target_max_length or self._fixed_length())
            length = fixed or max(map(len, rows))
            for row in rows:
                self._pad({"labels": row}, length)
        return rows

    def _eos_to_append(self, tokenizer: Any, *, pair: bool) -> int | None:
        eos, job = self._token_ids.get("eos_id"), self._job
        if self._is_chat and not job.joins_plainly:
            return eos
        empty = ("", "") if pair else ("",)
        template = tokenizer.encode(*empty, add_special_tokens=job.special_tokens)
        if eos is None or template.ids[-1:] != [eos]:
            return eos
        # The template has that id, but may have it before the text, as a BOS.
        with_text = (tokenizer.id_to_token(eos),) * len(empty)
        row = tokenizer.encode(*with_text, add_special_tokens=job.special_tokens)
        return None if row.sequence_ids[-1] is None else eos

    def _cuts(self) -> bool:
        job = self._job
        if job.pack:
            return job.pack == "best-fit" and (self._is_chat or bool(job.word_labels))
        return job.truncation is not False

    def _set_truncation(self) -> None:
        job, saved = self._job, self._saved_truncation or {}
        length = job.max_length or saved.get("max_length")
        if length is None or not self._cuts():
            return
        stride = saved.get("stride", 0) if job.stride is None else job.stride
        default = "only_second" if job.answer_column else saved.get("strategy", "longest_first")
        strategy = job.truncation_strategy or default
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

    def _sequence_of_padding(self, encoding: Any) -> int | None:
        """The library gives padding a sequence where no post-processor has marked one out."""
        longer = type(encoding).merge([encoding], growing_offsets=False)
        longer.pad(len(longer) + 1)
        return cast(int | None, longer.sequence_ids[-1])

    def _columns(self, encoding: Any, example: Example, labels: list[int] | None) -> Columns:
        names = {name: each.reference for name, each in TOKEN_COLUMNS.items() if each.reference}
        columns = {name: getattr(encoding, attribute) for name, attribute in names.items()}
        spans = columns.pop("offset_mapping")
        if self._job.offset_unit == "char":
            columns["offset_mapping"] = list(map(list, spans))
        elif example.pair is None and isinstance(example.text, str):
            at = [0, *accumulate(len(character.encode()) for character in example.text)]
            columns["offset_mapping"] = [[at[min(end, len(at) - 1)] for end in s] for s in spans]
        columns |= {} if labels is None else {"labels": labels}
        beyond = self._sequence_of_padding(encoding)
        if self._eos is not None:
            del columns["token_type_ids"]  # The library has no opinion on that of our EOS.
            own = {"input_ids": self._eos, "attention_mask": 1, "sequence_ids": beyond}
            for name, values in columns.items():
                values.append(own.get(name, _pad_of(name)))
        return columns | {"sequence of padding": [beyond]}

    def _pad(self, window: Columns, length: int) -> None:
        job, saved = self._job, self._saved_padding
        multiple = job.pad_to_multiple_of or saved.get("pad_to_multiple_of") or 1
        count = len(next(iter(window.values())))
        missing = -(-length // multiple) * multiple - count
        at = 0 if (job.padding_side or saved.get("direction")) == "left" else count
        own = {
            "input_ids": self._token_ids["pad_id"],
            "token_type_ids": saved.get("pad_type_id", 0),
        }
        own["sequence_ids"] = window.pop("sequence of padding", [None])[0]
        for name, values in window.items():
            values[at:at] = [own.get(name, _pad_of(name))] * missing


def _pad_of(name: str) -> Any:
    column = TOKEN_COLUMNS[name]
    return None if column.nullable else [0, 0] if column.type == "int32 pair" else column.pad
