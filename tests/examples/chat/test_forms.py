"""Each form of conversation gives what OpenAI's form gives, or a bad row that names the cause."""

import csv
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tokshard
from support.chats import assistant, reference_for, run_chat, starter_model, user, write_lines

EVERYTHING = (
    "{% for tool in tools or [] %}{{ tool | tojson }}{% endfor %}{{ mood }}{% for m in messages %}"
    "{% if m.role == 'assistant' %}### AWA:{% else %}### User:{{ m.role }}{% endif %}"
    "{{ m.reasoning_content }}/{{ m.tool_call_id }}/{{ m.content | trim }}"
    "{% if 'tool_calls' in m %}{{ m.tool_calls | tojson }}{% endif %}[EOS]"
    "{% endfor %}{% if add_generation_prompt %}### AWA:{% endif %}"
)
ALPACA = {"chat": None, "prompt_columns": "instruction,input", "completion_column": "output"}
EXCHANGE = {"chat": None, "prompt_columns": "prompt", "completion_column": "answer"}


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def turn(speaker, value, **more):
    return {"from": speaker, "value": value, **more}


def calls(*functions, content="", **more):
    numbered = enumerate(functions, 1)
    listed = [{"id": f"call{n:05}", "type": "function", "function": each} for n, each in numbered]
    return assistant(content, tool_calls=listed, **more)


def parts(text):
    return [{"type": "text", "text": text}]


def result(text, number=1):
    return say("tool", text, tool_call_id=f"call{number:05}")


ASK, WREN, BRIEF = user("Name a bird."), assistant("The wren."), say("system", "Be brief.")
COLOUR = [user("Its colour?"), assistant("Brown.")]
TURNS = [turn("human", "Name a bird."), turn("gpt", "The wren.")]
TIDE = {"name": "tide", "description": "Gives the tide."}
BREST, CORK = ({"name": "tide", "arguments": {"port": port}} for port in ("Brest", "Cork"))
ONE_CALL = [ASK, calls(BREST), result("06:10"), WREN]
TWO_CALLS = [ASK, calls(BREST, CORK), result("06:10"), result("07:20", 2), WREN]
THOUGHT = [ASK, assistant("The wren.", reasoning_content="A small one.")]

SAME_MESSAGES = [
    (
        [{"role": "user", "value": "Name a bird."}, {"role": "assistant", "text": "The wren."}],
        [ASK, WREN],
    ),
    ([say(m["role"], [{"type": "text", "value": m["content"]}]) for m in (ASK, WREN)], [ASK, WREN]),
    ([say("human", "Name a bird."), say("Model", "The wren.")], [ASK, WREN]),
    (
        [{"role": "user", "parts": [{"text": "Name a bird."}]}, say("model", ["The ", "wren."])],
        [ASK, WREN],
    ),
    ([{"human": "Name a bird.", "assistant": "The wren."}], [ASK, WREN]),
    ([{"output": "The wren.", "input": "Name a bird.", "system": "Be brief."}], [BRIEF, ASK, WREN]),
    ([["Name a bird.", "The wren."], ["Its colour?", "Brown."]], [ASK, WREN, *COLOUR]),
    ([["user", "Name a bird."], ["AI", "The wren."]], [ASK, WREN]),
    (
        [["AI", "A field."], ["model", "A toy."]],
        [user("AI"), assistant("A field."), user("model"), assistant("A toy.")],
    ),
    ([ASK, say("model", [{"text": "A small one.", "thought": True}, "The wren."])], THOUGHT),
    (
        [
            ASK,
            assistant(
                [{"type": "thinking", "text": "", "thinking": parts("A small one.")}, "The wren."]
            ),
        ],
        THOUGHT,
    ),
    (
        [user([{"type": "text", "text": "Name a bird.", "cache_control": {"type": "a"}}]), WREN],
        [ASK, WREN],
    ),
    (
        [
            ASK,
            assistant(
                "", function_call={"name": "tide", "arguments": {}, "kwargs": {"port": "Brest"}}
            ),
        ],
        ONE_CALL[:2],
    ),
    ({"from": ["human", "gpt"], "value": ["Name a bird.", "The wren."]}, [ASK, WREN]),
    (
        [*ONE_CALL[:2], result({"at": 6}) | {"role": "ipython"}, WREN],
        [*ONE_CALL[:2], result({"at": 6}), WREN],
    ),
    ([say("developer", "Be brief."), ASK, WREN], [BRIEF, ASK, WREN]),
    ([ASK | {"tool_calls": [], "id": "m 1"}, WREN | {"tool_calls": "[]", "score": 2}], [ASK, WREN]),
    ([user(7), assistant(None, refusal="No.")], [user("7"), assistant("No.")]),
    ([ASK, assistant("", tool_calls=json.dumps(calls(BREST)["tool_calls"]))], ONE_CALL[:2]),
    ([ASK, assistant(None, function_call=BREST), say("function", "06:10"), WREN], ONE_CALL),
    ([ASK, say("tool_call", json.dumps(BREST)), say("tool_response", "06:10"), WREN], ONE_CALL),
    ([TURNS[0], turn("gpt", "", tool_calls=[BREST]), turn("tool", "06:10"), TURNS[1]], ONE_CALL),
    (
        [
            ASK,
            assistant(
                [
                    {
                        "type": "tool_use",
                        "id": "call00001",
                        "name": "tide",
                        "input": {"port": "Brest"},
                    }
                ]
            ),
            user([{"type": "tool_result", "tool_use_id": "call00001", "content": "06:10"}]),
            WREN,
        ],
        ONE_CALL,
    ),
    (
        [
            TURNS[0],
            turn("function_call", json.dumps([BREST, CORK])),
            turn("observation", "06:10"),
            turn("observation", "07:20"),
            TURNS[1],
        ],
        TWO_CALLS,
    ),
    (
        [
            ASK,
            *(say("tool_call", json.dumps(each)) for each in (BREST, CORK)),
            say("tool", "06:10"),
            say("tool", "07:20"),
            WREN,
        ],
        TWO_CALLS,
    ),
    ([TURNS[0], turn("gpt", "The wren.", reasoning_content="A small one.")], THOUGHT),
    ([ASK, assistant([{"type": "reasoning", "value": "A small one."}, "The wren."])], THOUGHT),
    (
        [
            TURNS[0],
            turn(
                "function_call",
                f"<think>\nLook.\n</think>\n\n<tool_call>{json.dumps(BREST)}</tool_call>",
            ),
        ],
        [ASK, calls(BREST, reasoning_content="Look.")],
    ),
]
WRAPPED = [{"type": "function", "function": TIDE}]
SAME_ROWS = [
    *(({"messages": given}, {"messages": usual}) for given, usual in SAME_MESSAGES),
    ({"system": "Be brief.", "messages": TURNS}, {"messages": [BRIEF, ASK, WREN]}),
    ({"system": "Be brief.", "messages": [BRIEF, ASK, WREN]}, {"messages": [BRIEF, ASK, WREN]}),
    ({"system": parts("Be brief."), "messages": TURNS}, {"messages": [BRIEF, ASK, WREN]}),
    ({"system": "", "history": [], "messages": TURNS}, {"messages": [ASK, WREN]}),
    ({"history": TURNS, "messages": [BRIEF, *COLOUR]}, {"messages": [BRIEF, ASK, WREN, *COLOUR]}),
    ({"functions": [TIDE], "messages": ONE_CALL}, {"messages": ONE_CALL, "tools": WRAPPED}),
    ({"tools": json.dumps([TIDE]), "messages": TURNS}, {"messages": [ASK, WREN], "tools": WRAPPED}),
    (
        {"chat_template_kwargs": {"mood": "a"}, "messages": TURNS},
        {"messages": [ASK, WREN], "mood": "a"},
    ),
]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return starter_model(tmp_path_factory.mktemp("model"), EVERYTHING)


@pytest.fixture
def job(model, tmp_path):
    reference, tokens = reference_for(model)

    def run(rows, **options):
        input = rows if not isinstance(rows, list) else write_lines(tmp_path / "a.jsonl", rows)
        return list(run_chat(model, input, tmp_path / "out", **options)[1].values())

    def ids_of(messages, **more):
        text = reference.apply_chat_template(messages, tokenize=False, **more, **tokens)
        return reference.backend_tokenizer.encode(text, add_special_tokens=False).ids

    run.ids_of = ids_of
    run.answers = lambda row: row["labels"].count(reference.convert_tokens_to_ids("[EOS]"))
    return run


def test_each_form_gives_what_the_usual_one_does(job):
    given, usual = zip(*SAME_ROWS, strict=True)
    for row, found, expected in zip(given, job([*given]), usual, strict=True):
        assert found["input_ids"] == job.ids_of(**expected), row
        assert job.answers(found) == [each["role"] for each in expected["messages"]].count(
            "assistant"
        )


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet", "a.csv"])
def test_alpaca_with_a_system_prompt_and_history(job, tmp_path, name):
    row = {"instruction": "Its colour?", "input": "", "output": "Brown.", "rules": "Be brief."}
    row["history"] = [["Name a bird.", "The wren."]]
    write_lines(tmp_path / "a.jsonl", [row])
    pq.write_table(pa.Table.from_pylist([row]), tmp_path / "a.parquet")
    with open(tmp_path / "a.csv", "w", newline="") as file:
        csv.writer(file).writerows([row, (row | {"history": json.dumps(row["history"])}).values()])
    (found,) = job(tmp_path / name, system_column="rules", **ALPACA)
    assert (found["input_ids"], job.answers(found)) == (job.ids_of([BRIEF, ASK, WREN, *COLOUR]), 2)
    (found,) = job(tmp_path / name, history_column="", **ALPACA)
    assert found["input_ids"] == job.ids_of(COLOUR)


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_each_row_of_a_batch_gets_its_own_system_prompt(job, tmp_path, name):
    systems = ["Be brief.", "", None, "[Be] long.", " ", "Be brief."]
    rows = [{"system": each, "messages": [ASK, WREN], "history": []} for each in systems]
    rows[-1]["messages"] = [BRIEF, ASK, WREN]
    write_lines(tmp_path / "a.jsonl", rows)
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "a.parquet")
    for found, system in zip(job(tmp_path / name), systems, strict=True):
        first = [say("system", system)] if system and system.strip() else []
        assert found["input_ids"] == job.ids_of([*first, ASK, WREN])


def test_a_completion_may_repeat_its_prompt_or_be_one_message(job):
    rows = [
        {"prompt": "Name a bird.", "answer": [ASK, WREN]},
        {"prompt": [ASK], "answer": [ASK, WREN]},
        {"prompt": TURNS[:1], "answer": TURNS[1]},
    ]
    assert [row["input_ids"] for row in job(rows, **EXCHANGE)] == [job.ids_of([ASK, WREN])] * 3


def test_a_field_of_json_that_is_not_valid_spoils_only_its_own_row(job, tmp_path):
    texts = pa.array(['"Name a bird."', '"The wren."'] * 2 + ['"Why?"', "{"])
    fields = [
        pa.array(["user", "assistant"] * 3),
        pa.ExtensionArray.from_storage(pa.json_(), texts),
    ]
    messages = pa.StructArray.from_arrays(fields, ["role", "content"])
    table = pa.table({"messages": pa.FixedSizeListArray.from_arrays(messages, 2)})
    pq.write_table(table, tmp_path / "a.parquet")
    rows = job(tmp_path / "a.parquet", on_bad_row="skip", max_bad_rows=1)
    assert [row["input_ids"] for row in rows] == [job.ids_of([ASK, WREN])] * 2


def test_messages_spelled_in_a_column_of_text_and_other_json(job, tmp_path):
    answers = [json.dumps([WREN]), '{"from": "Oslo", "value": 3}']
    table = pa.table({"prompt": [json.dumps([ASK]), "Name a bird."], "answer": answers})
    pq.write_table(table, tmp_path / "a.parquet")
    found = [row["input_ids"] for row in job(tmp_path / "a.parquet", **EXCHANGE)]
    assert found == [job.ids_of([ASK, WREN]), job.ids_of([ASK, assistant(answers[1])])]


@pytest.mark.parametrize("between", [", ", "\n "])
def test_a_csv_file_as_pandas_writes_lists_and_arrays(job, tmp_path, between):
    messages = [user('It\'s "a" bird?'), WREN]
    cells = [f"[{between.join(map(repr, each))}]" for each in (messages, messages[:1], [WREN])]
    with open(tmp_path / "a.csv", "w", newline="") as file:
        csv.writer(file).writerows([["messages", "prompt", "answer"], cells])
    for options in ({}, EXCHANGE):
        assert job(tmp_path / "a.csv", **options)[0]["input_ids"] == job.ids_of(messages)


def test_flags_that_take_the_loss_from_a_message(job):
    flags = [{"weight": 0}, {"loss_mask": 0}, {"trainable": False}, {"loss": "false"}]
    flags += [{"train": False}, {"masked": True}, {"loss_weight": 0.0}, {"train": True}]
    rows = job([{"messages": [ASK, WREN | flag, *COLOUR]} for flag in flags])
    assert [job.answers(row) for row in rows] == [1] * 7 + [2]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ([say("usr", "Name a bird."), WREN], "message 1 has the role 'usr'"),
        (
            [user([{"type": "image_url", "image_url": {"url": "a.png"}}]), WREN],
            "'image_url' of message 1",
        ),
        ([ASK, WREN | {"analysis": "Small."}], "the key 'analysis' of message 2"),
        ([ASK, {"role": "assistant", "reply": "The wren."}], "no answer.*keys reply"),
        ([user([{"text": "Name it.", "image": "a.png"}]), WREN], "part of message 1.*'image'"),
        ([ASK, assistant({"value": "12", "unit": "g"})], "part of message 2.*'unit'"),
        ([*ONE_CALL[:2], {"role": "tool", "result": 6}, WREN], "the key 'result' of message 3"),
        ([ASK | {"training_text": "Birds fly."}, WREN], "the key 'training_text' of message 1"),
        ([ASK, WREN | {"ignore": True}], "'ignore': True"),
        ([ASK, WREN | {"calculateLoss": False}], "'calculateLoss': False"),
        ([ASK, WREN | {"weight": 0.5}], "'weight': 0.5"),
        ([ASK, WREN | {"train_detail": [{"end_offset": 2}]}], "'train_detail'"),
        ([ASK, assistant("", tool_calls=[{"arguments": {}}])], "a call in message 2"),
        ([ASK, turn("function_call", "tide(Brest)")], "a call in message 2 is not valid JSON"),
        ([{"speech": "Name a bird."}], "message 1 has no role.*speech"),
        ([ASK], "no answer"),
        ([ASK, assistant(" ")], "no answer"),
        ([WREN, ASK], "no answer"),
        ([WREN], "no prompt"),
        ([BRIEF, user(""), WREN], "no prompt"),
        ({"system": "Be long.", "messages": [BRIEF, ASK, WREN]}, "two system prompts"),
        ({"prompt": "Name a bird.", "answer": ""}, "no answer"),
        ({"prompt": [ASK, WREN, COLOUR[0]], "answer": ""}, "no answer"),
        ({"prompt": "Its colour?", "answer": "", "history": TURNS}, "no answer"),
        ({"history": "A long one.", "messages": TURNS}, "in the history.*--history-column ''"),
        ({"prompt": "", "answer": "A stray answer."}, "no prompt"),
        ({"prompt": "Name a fish.", "answer": [ASK, WREN]}, "not the row's own"),
        (
            {"prompt": "Name a bird.", "answer": {"answer": "The wren."}},
            "neither text nor messages",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_understood_is_a_bad_row(model, tmp_path, row, cause):
    row = row if isinstance(row, dict) else {"messages": row}
    input = write_lines(tmp_path / "a.jsonl", [row])
    with pytest.raises(tokshard.DataError, match=f"a.jsonl, (row 0|line 1): .*{cause}"):
        run_chat(model, input, tmp_path / "out", **(EXCHANGE if "answer" in row else {}))
