"""What `transformers` makes of a conversation, with an output's template and options."""

import datetime
import json
import os
from typing import Any
from unittest import mock

from msgspec.structs import replace

from tokshard.base.chat_settings import ChatSettings
from tokshard.examples.chat.template import Written
from tokshard.inspect.reference import Columns, Example, Reference
from tokshard.options.job import Job


class ChatReference:
    def __init__(self, tokenizer: Any, job: Job, chat: ChatSettings) -> None:
        """`tokenizer` is the tokenizers library's. Raises ImportError without transformers."""
        self._variables = chat.tokens | json.loads(job.chat_variables or "{}")
        self._date = chat.date
        self._renderer: Any = None
        if chat.templates:
            from transformers import PreTrainedTokenizerFast

            self._renderer = PreTrainedTokenizerFast(tokenizer_object=tokenizer)
            self._renderer.chat_template = dict(chat.templates)

    def example_of(self, written: list[Written]) -> Example:
        """Of a row's text, or of a pair's prompt, chosen side and rejected side."""
        texts = list(map(self._text_of, written))
        is_rendered = written[0].given is not None
        example = Example(texts[0])
        if len(texts) > 1:
            example = Example(texts[1], pair=texts[0], target=texts[2])
        is_all_plain = not is_rendered and len(texts) == 1
        is_comparable = is_all_plain or not any(each.plain for each in written)
        return example._replace(is_rendered=is_rendered, is_comparable=is_comparable)

    def _text_of(self, written: Written) -> str:
        if (given := written.given) is None:
            return written.text
        # transformers has no way to be told the date.
        with mock.patch("transformers.utils.chat_template_utils.datetime") as clock:
            clock.now.return_value = self._date and datetime.datetime.fromisoformat(self._date)
            variables = self._variables | given.variables
            text = self._renderer.apply_chat_template(
                given.messages, tools=given.tools, tokenize=False, **variables
            )
        return str(text)


class _PromptReference(Reference):
    def __init__(self, tokenizer: Any, job: Job, *others: Any) -> None:
        sides = {name: getattr(job, name) or "left" for name in ("truncation_side", "padding_side")}
        super().__init__(tokenizer, replace(job, **sides), *others)
        self._eos = None

    def encode(self, examples: list[Example]) -> list[list[Columns]]:
        rows: list[Any] = super().encode(examples)
        return [[row | {"prompt_length": sum(row["attention_mask"])}] for (row,) in rows]


class _PreferenceReference(Reference):
    def encode(self, examples: list[Example]) -> list[list[Columns]]:
        self._tokenizer.encode_special_tokens = False
        return [[self._pair(example)] for example in examples]

    def _pair(self, example: Example) -> dict[str, Any]:
        job, eos = self._job, self._token_ids.get("eos_id")
        wraps = job.special_tokens and not example.is_rendered
        texts = (example.pair, example.text, example.target)
        prompt, *sides = (self._tokenizer.encode(text, None, False, wraps).ids for text in texts)
        if eos is not None and example.is_rendered:
            sides = [ids + [eos] * (ids[-1:] != [eos]) for ids in sides]
        chosen, rejected = (ids[: job.max_length if self._cuts() else None] for ids in sides)
        shared = os.path.commonprefix([prompt, *sides])
        return {"chosen_ids": chosen, "rejected_ids": rejected, "prompt_length": len(shared)}


REFERENCES: dict[str, type[Reference]] = {
    "prompt": _PromptReference,
    "preference": _PreferenceReference,
}
"""By the kind of example."""
