"""The fast layer is used where it can be proved, and never gives other text or other ranges."""

import json
import random

import pytest

from support.chats import assistant, batch_of, user
from support.effort import seeds
from support.paths import SHARED, needs_shared
from support.shaped import both
from tokshard.base.chat_settings import ChatSettings
from tokshard.base.counts import Tally
from tokshard.examples.chat import composer, writer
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
    listed = [{"chat": each} for each in conversations(random.Random(expression))]
    spliced = spliced_rows(template, listed, monkeypatch)
    assert (spliced > len(listed) / 25) == (expression in PROVABLE)


def spliced_rows(template, listed, monkeypatch, tokenizer=TOKENIZER):
    """Checks that Jinja2 gives the same, and says how many rows it was spared."""
    rows = batch_of(listed, OPTIONS)
    rendered, write = [], writer.Writer.write_one
    monkeypatch.setattr(
        writer.Writer, "write_one", lambda *given: rendered.append(1) or write(*given)
    )
    settings = ChatSettings(
        {"default": template}, {"eos_token": "[EOS]", "bos_token": "[BOS]"}, "2020-01-01"
    )

    def composed():
        tally, bad = Tally(), []
        result = composer.ChatComposer(OPTIONS, tokenizer, settings).compose(
            rows, tally, bad.append
        )
        notes = {name: each.to_pylist() for name, each in result.passage.notes.items()}
        return result.passage.texts[0].to_pylist(), notes, bad, tally.counts

    fast, spliced = composed(), len(listed) - len(rendered)
    monkeypatch.setattr(writer, "SPLICES", False)
    assert fast == composed()
    return spliced


def rows_with_tools_and_reasoning(rng, count):
    pieces = ["\n", " ", '"', "é", "\\", "</think>", "<think>", "[EOS]", "<", *["Zq", "W7"] * 12]

    def text():
        return "".join(rng.choices(pieces, k=rng.choice([0, 3, 3, 3, 4, 5]))) + rng.choice(
            ["", "\n"]
        )

    def call(number):
        arguments = rng.choice(
            [{}, {"k": text(), "n": [1e16, None, {}]}, json.dumps({"k": text()})]
        )
        function = {"name": f"f{rng.random()}", "arguments": arguments}
        return {"id": f"call0000{number}", "type": "function", "function": function}

    def answer():
        thought = f"<think>{text()}{rng.random()}</think>{text()}"
        forms = [
            assistant(text()),
            assistant(thought),
            assistant(text(), reasoning=f"{rng.random()}"),
        ]
        return rng.choice(forms)

    for _ in seeds(count):
        messages, tools = [user(text())], []
        if rng.random() < 0.6:
            tools = [
                {"type": "function", "function": {"name": "fxy", "description": f"Do {text()}."}}
            ]
            calls = list(map(call, range(rng.choice([1, 1, 2]))))
            messages.append(assistant(rng.choice([None, ""]), tool_calls=calls))
            messages += [
                {"role": "tool", "content": text(), "tool_call_id": e["id"]} for e in calls
            ]
        messages += [answer(), user(text()), answer()][: rng.choice([1, 3])]
        yield {"chat": messages, "tools": tools}


@needs_shared
@pytest.mark.parametrize("family", ["qwen3", "llama3.2", "deepseek-r1"])
def test_rows_with_tools_and_reasoning(family, monkeypatch):
    config = json.loads((SHARED / "chat/templates" / family / "tokenizer_config.json").read_text())
    rows = list(rows_with_tools_and_reasoning(random.Random(family), 100))
    assert spliced_rows(config["chat_template"], rows, monkeypatch) > 10
