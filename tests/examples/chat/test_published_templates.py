"""TRL's templates, and some that are hard to mask: transformers' ids, and the assistant's loss."""

import importlib.util
import json
import re
from pathlib import Path

import pytest
import tokenizers

from support.chats import assistant, run_chat, starter_model, user, write_lines
from support.effort import seeds
from support.paths import SHARED, needs_shared

EVERY_NTH_TEMPLATE = 12 if len(seeds(1)) == 1 else 1
HARD = SHARED / "chat/hard-templates"
_TRL = importlib.util.find_spec("trl")
OF_TRL = sorted(Path(_TRL.origin).parent.glob("chat_templates/*.jinja")) if _TRL else []
PORT = {"type": "object", "properties": {"port": {"type": "string", "description": "A port."}}}
TOOLS = [
    {"type": "function", "function": {"name": "tide", "description": "Tides.", "parameters": PORT}}
]


def calls(*ports):
    functions = ({"name": "tide", "arguments": {"port": port}} for port in ports)
    listed = [
        {"id": f"call0000{n}", "type": "function", "function": f} for n, f in enumerate(functions)
    ]
    return assistant("", tool_calls=listed)


def result(text, number=0):
    return {"role": "tool", "content": text, "tool_call_id": f"call0000{number}"}


# The assistant's texts are A1, A2 and so on, and everybody else's X1, X2.
ROWS = [
    {"messages": [user("X1"), assistant("A1")]},
    {"messages": [user("X1"), assistant("A1"), user("X2"), assistant("A2")]},
    {"messages": [{"role": "system", "content": "X3"}, user("X1"), assistant("A1")]},
    {"messages": [assistant("A1"), user("X1"), assistant("A2")]},
    {"messages": [user("X1"), assistant("A1"), assistant("A2")]},
    {"messages": [user("X1"), assistant("A1", reasoning_content="A2")]},
    {"messages": [user("X1"), assistant("X4", weight=0), user("X2"), assistant("A1")]},
    {
        "messages": [
            user("X1"),
            calls("A1"),
            result("X2"),
            assistant("A2"),
            user("X3"),
            assistant("A3"),
        ],
        "tools": TOOLS,
    },
    {
        "messages": [user("X1"), calls("A1", "A2"), result("X2"), result("X3", 1), assistant("A3")],
        "tools": TOOLS,
    },
]


def model_for(folder, source):
    """A tokenizer of bytes, in which each of the template's markers is a special token."""
    starter_model(folder, source, bos_token="<s>", eos_token="</s>")
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.BPE({c: n for n, c in enumerate(alphabet)}, [])
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    markers = re.findall(r"""<[^<>\s'"]+>|\[/?[A-Z_]+\]""", source)
    tokenizer.add_special_tokens(sorted({"<s>", "</s>", *markers}))
    tokenizer.save(str(folder / "tokenizer.json"))
    return tokenizer


def forms_of(messages):
    """A template may take only parts, arguments only as text, or calls only with no content."""
    yield messages
    yield [each | {"content": [{"type": "text", "text": each["content"]}]} for each in messages]
    spelled = json.dumps(messages)
    with_texts = re.sub(r'\{"port": "A\d"\}', lambda found: json.dumps(found[0]), spelled)
    yield json.loads(with_texts)
    yield from (json.loads(each.replace('"content": "", ', "")) for each in (spelled, with_texts))


def texts_by_transformers(source, row):
    from transformers.utils.chat_template_utils import render_jinja_template

    for messages in forms_of(row["messages"]):
        try:
            (text,), _ = render_jinja_template(
                [messages],
                row.get("tools"),
                chat_template=source,
                bos_token="<s>",
                eos_token="</s>",
            )
        except Exception:
            continue
        yield text


def trained(tmp_path, path):
    """Checks each row, and gives its stretches with loss."""
    source = path.read_text()
    tokenizer = model_for(tmp_path / "model", source)
    input = write_lines(tmp_path / "a.jsonl", ROWS)
    options = {"on_bad_row": "skip", "max_bad_rows": len(ROWS), "dropped_content": "allow"}
    _, found = run_chat(tmp_path / "model", input, tmp_path / "out", **options)
    stretches = {}
    for index, row in enumerate(ROWS):
        texts = texts_by_transformers(source, row)
        if index not in found:
            assert not [text for text in texts if "A1" in text and "'text'" not in text], index
            continue
        ids, labels = found[index]["input_ids"], found[index]["labels"]
        assert any(ids == tokenizer.encode(text).ids for text in texts), index
        runs = "".join("|" if id < 0 else f"{id} " for id in labels).split("|")
        stretches[index] = [
            tokenizer.decode([*map(int, run.split())], False) for run in runs if run
        ]
        with_loss = re.findall(r"[AX]\d", " ".join(stretches[index]))
        assert with_loss == re.findall(r"A\d", tokenizer.decode(ids, False)), index
    return stretches


@pytest.mark.parametrize("path", OF_TRL[::EVERY_NTH_TEMPLATE], ids=lambda path: path.stem)
def test_a_template_of_trl(tmp_path, path):
    assert trained(tmp_path, path).keys() >= {0, 1}


@needs_shared
@pytest.mark.parametrize(
    ("name", "row", "expected"),
    [
        (
            "gemma4",
            7,
            [
                '<|tool_call>call:tide{port:<|"|>A1<|"|>}<tool_call|><|tool_response>',
                "A2<turn|>",
                "A3<turn|>",
            ],
        ),
        (
            "inkling",
            3,
            [f"<|content_text|>A{n}<|end_message|><|content_model_end_sampling|>" for n in (1, 2)],
        ),
        ("jamba", 3, [" A1<|eom|>", " A2<|eom|>"]),
        ("mistral_large_4", 7, ['[TOOL_CALLS]tide[ARGS]{"port": "A1"}</s>', "A2</s>", "A3</s>"]),
        ("mistral_v2", 4, ["A1\n\nA2</s>"]),
        (
            "NousResearch-Hermes-3-Llama-3.1-8B-tool_use",
            7,
            [
                '<tool_call>\n{"name": "tide", "arguments": {"port": "A1"}}\n'
                "</tool_call><|im_end|>",
                "A2<|im_end|>",
                "A3<|im_end|>",
            ],
        ),
    ],
)
def test_a_hard_template(tmp_path, name, row, expected):
    assert trained(tmp_path, HARD / f"{name}.jinja")[row] == expected
