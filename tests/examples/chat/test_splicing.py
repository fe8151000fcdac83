"""The fast layer is used where it can be proved, and never gives other text or other ranges."""

import random

import numpy as np
import pyarrow as pa
import pytest

from support.effort import seeds
from support.shaped import both
from tokshard.base.chat_settings import ChatSettings
from tokshard.base.counts import Tally
from tokshard.base.rows import InputRows
from tokshard.examples.chat import composer, writer
from tokshard.examples.chat.context import context_columns
from tokshard.inputs.wanted import json_key
from tokshard.options.job import RowOptions

TOKENIZER, _ = both("bpe-chat-markers")
OPTIONS = RowOptions(chat="chat", dropped_content="allow")
PROVABLE = [
    "c",
    "c | trim",
    "c.strip('\\n').rstrip()",
    "c | tojson",
    "[c, m.role] | join('-')",
    "('x' ~ c ~ 'ab.').split('.')[0]",
    "('<' + c + ' ') | trim",
    "(' ' ~ c ~ m.role ~ c).lstrip()",
    "c if c else 'nothing'",
    "c | default('none', true)",
    "'empty' if c == '' else c",
    "c.split('ab')[-1]",
    "c.replace('\\n\\n', '\\n')",
    "c ~ ('!' if c.startswith('a') or c.endswith(('b', ' ')) or 'ж' in c or c in ['a', 'b'])",
    "c if c is string and c is not none and c.text is undefined else 0",
    "messages | selectattr('content') | list | length ~ c",
]
UNPROVABLE = [
    "c ~ c | length",
    "c ~ c[:1]",
    "c ~ c | upper",
    "c.strip('ab')",
    "c ~ (c | int)",
    "c ~ (c < 'b')",
    "c ~ (c is lower)",
    "c | trim | tojson",
    "c ~ (m | string | length)",
    "c ~ (m | first)",
    "c ~ (c in 'ab')",
    "c ~ ('%s' % c) | length",
    "c ~ [c, c] | join | length",
    "c ~ (c ~ '') | length",
    "c ~ said(c) | length",
    "c ~ (c == messages[0].content) ~ (c == messages[-1].content)",
    "c ~ c.split() | length",
    "c ~ ('ba' in c ~ 'a')",
]


def conversations(rng):
    pieces = ["a", "b", "ab", " ", "\n", "\x1f", "\u2003", "ж", "[EOS]", *["7", "Zq"] * 8]
    for _ in seeds(150):
        roles = ["user", "assistant"] * rng.randint(1, 2)
        yield [
            {"role": r, "content": "".join(rng.choices(pieces, k=rng.randint(0, 3)))} for r in roles
        ]


@pytest.mark.parametrize("ending", ["[EOS]\n", "\n"])
@pytest.mark.parametrize("expression", PROVABLE + UNPROVABLE)
def test_the_same_as_jinja(expression, ending, monkeypatch):
    template = (
        "{% macro said(text) %}{{ text }}{% endmacro %}{% for m in messages %}"
        "{% set c = m.content %}{{ m.role }}: {{ said("
        + expression
        + ") }}"
        + ending
        + "{% endfor %}"
        "{% if add_generation_prompt %}assistant: a\n{% endif %}"
    )
    listed = list(conversations(random.Random(expression)))
    columns = {json_key(name): pa.nulls(len(listed)) for name in context_columns(OPTIONS)}
    columns[json_key("chat")] = pa.array(listed)
    numbers = np.arange(len(listed))
    rows = InputRows(
        columns=columns, kept={}, files=("f",), file_index=0 * numbers, source_row=numbers
    )
    rendered, write = [], writer.Writer.write_one
    monkeypatch.setattr(
        writer.Writer, "write_one", lambda *given: rendered.append(1) or write(*given)
    )

    def composed():
        compose = composer.ChatComposer(OPTIONS, TOKENIZER, ChatSettings({"default": template}))
        result = compose.compose(rows, tally := Tally(), (bad := []).append).passage
        return result.texts[0].to_pylist(), result.notes["loss"].to_pylist(), bad, tally

    fast, spliced = composed(), len(listed) - len(rendered)
    monkeypatch.setattr(writer, "SPLICES", False)
    assert fast == composed()
    assert (spliced > len(listed) / 25) == (expression in PROVABLE)
