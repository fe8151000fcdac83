"""What `transformers` makes of a conversation, with an output's template and options."""

import datetime
import json
from typing import Any
from unittest import mock

from tokshard.base.chat_settings import ChatSettings
from tokshard.examples.chat.renderer import TemplateInput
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

    def text_of(self, source: TemplateInput) -> str:
        if self._renderer is None:
            return "".join(message["content"] for message in source.messages)
        # transformers has no way to be told the date.
        with mock.patch("transformers.utils.chat_template_utils.datetime") as clock:
            clock.now.return_value = self._date and datetime.datetime.fromisoformat(self._date)
            text = self._renderer.apply_chat_template(
                source.messages,
                tools=source.tools,
                tokenize=False,
                **self._variables | source.variables,
            )
        return str(text)
