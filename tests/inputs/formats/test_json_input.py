import contextlib
import itertools
import json

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.inputs import TEXTS, load, written
from tokshard.errors import DataError, UsageError
from tokshard.inputs.formats import base, streams

ROWS = [{"id": index, "text": text} for index, text in enumerate(TEXTS)]
LINES = [json.dumps(row, ensure_ascii=False) for row in ROWS]


@pytest.mark.parametrize("name", ["a.jsonl", "a.JSON", "no-extension"])
@pytest.mark.parametrize(
    "content",
    [
        "\n".join(LINES),
        "\r\n".join(LINES) + "\r\n",
        "\r".join(LINES),
        "\n \n" + "\n\n\t\n".join(LINES) + "\n\n",
        "".join(f"\ufeff{line}\n" for line in LINES),
        "\n".join(LINES).replace('"text"', '" Text"'),
        "\n".join(LINES).replace('{"id"', '{"score": NaN, "odd": "\\ud800", "id"'),
        json.dumps(ROWS),
        json.dumps(ROWS, indent=2, ensure_ascii=False).replace("\n", "\r\n"),
        "[\n" + ",\n".join(LINES) + ",\n]",
        "\n".join(json.dumps(row, indent=1) for row in ROWS),
        json.dumps(ROWS[:4]) + "\n" + json.dumps(ROWS[4:]),
        json.dumps([row | {"in": [{"id": 0, "text": '}, {"id"'}] * 5} for row in ROWS]),
        "\n".join(LINES).encode().replace(b'{"id"', b'{"unread": "\xff", "id"'),
    ],
    ids=range(14),
)
def test_json_as_people_save_it(tmp_path, name, content):
    loaded = load(written(tmp_path, name, content), keep="id")
    assert (loaded.texts, loaded.bad) == (TEXTS, [])
    assert loaded.rows == loaded.column("id") == list(range(len(TEXTS)))


@settings(max_examples=40)
@given(
    texts=st.lists(st.text(max_size=30), min_size=1, max_size=20),
    indent=st.sampled_from([None, 1]),
    escaped=st.booleans(),
    block=st.integers(1, 40),
)
def test_an_array_may_be_cut_anywhere_by_a_block(tmp_path_factory, texts, indent, escaped, block):
    rows = [{"n": -1.5e10, "ok": False, "text": text} for text in texts]
    content = json.dumps(rows, indent=indent, ensure_ascii=escaped)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(streams, "_BLOCK_BYTES", block)
        assert load(written(tmp_path_factory.mktemp("json"), "a.json", content)).texts == texts


@pytest.mark.parametrize("shard_size", [1, 100, 1000, 10**6])
def test_rows_and_lines_are_numbered_alike_in_any_division(tmp_path, shard_size):
    lines = [b"oops" if n % 17 == 0 else b'{"text": "%d"}' % n for n in range(100)]
    path = written(tmp_path, "a.jsonl", b"\xef\xbb\xbf" + b"\r\n\r\n".join(lines))
    loaded = load(path, shard_size=shard_size)
    assert (len(loaded.shards) > 1) == (shard_size < 10**6)
    assert loaded.rows == [int(text) for text in loaded.texts] == [n for n in range(100) if n % 17]
    assert [(bad.row, bad.line) for bad in loaded.bad] == [
        (n, 2 * n + 1) for n in range(0, 100, 17)
    ]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (b'{"text": "caf\xe9"}', "not valid UTF-8 (byte 0xe9 at position 13)"),
        (b'{"text": "\\ud83d"}', "lone surrogate (U+D83D)"),
        (b'{"text": "a", "id": ["\\udc00"]}', "lone surrogate (U+DC00)"),
        (b'{"text": "cut', "not valid JSON"),
        (b'{"text": "a"}{"text": "b"}', "not valid JSON"),
        (b'{"text": 5}', "'text' is a number, not a string"),
        (b'{"text": ["a"]}', "'text' is a list, not a string"),
        (b'{"Text": "a", "TEXT": "b"}', "could be the column"),
        (b"// a note", "a comment"),
        (b"[1, 2]", "a list, not a JSON object"),
        (b'{"text": "a", "id": ' + b"[" * 50_000, "nested too deeply"),
        (b'{"text": "' + b"x" * 200_000 + b'"}', "the limit"),
    ],
    ids=range(12),
)
@pytest.mark.parametrize("at", [0, 1, 2])
def test_only_the_bad_row_is_left_out(tmp_path, monkeypatch, line, reason, at):
    monkeypatch.setattr(base, "MAX_ROW_BYTES", 100_000)
    lines = [b'{"id": 1, "text": "one"}', b'{"id": 2, "text": "two"}']
    lines.insert(at, line)
    loaded = load(written(tmp_path, "a.jsonl", b"\n".join(lines)), keep="id")
    assert (loaded.texts, loaded.column("id")) == (["one", "two"], [1, 2])
    (bad,) = loaded.bad
    assert (bad.row, bad.line) == (at, at + 1)
    assert reason in bad.reason


def test_a_bad_row_in_an_array_is_found_by_its_line(tmp_path):
    loaded = load(written(tmp_path, "a.json", b'[\n{"text": "a"},\n\n{"text": "\xff"}, 7\n]'))
    assert loaded.texts == ["a"]
    assert [(bad.row, bad.line) for bad in loaded.bad] == [(1, 4), (2, 4)]


@pytest.mark.parametrize(
    ("tail", "why"),
    [("", "cut short"), (",", "cut short"), (', {"text": "b', "cut short"), (" {}]", "','")],
)
def test_a_broken_array_cannot_be_skipped(tmp_path, tail, why):
    with pytest.raises(DataError, match=rf"a\.json, line 2: .*{why}"):
        load(written(tmp_path, "a.json", '[\n{"text": "a"}' + tail))


@pytest.mark.parametrize(
    ("flags", "good"),
    [
        ([], [{"text": None}, {"text": "a"}]),
        (
            ["--text-column", "meta.en"],
            [{"meta": None}, {"meta": {"en": None}}, {"meta": {"en": "a"}}],
        ),
        (["--text-format", "{title} {body}"], [{"title": "a"}, {"body": "a"}]),
        (["--words-column", "words"], [{"words": ["a"]}, {"words": None}]),
    ],
)
def test_a_row_with_its_text_under_another_key_is_bad_unless_left_out(space, flags, good):
    rows = [*good, {"content": "red", "meta": {"de": "a"}, "hidden": True}]
    written(space.corpus, "a.jsonl", "\n".join(map(json.dumps, rows)))
    result = space.run(*flags)
    assert result.code == 1
    assert f"line {len(rows)}: the row has no key" in result.stderr
    assert "its keys: 'content', 'meta.de'" in result.stderr
    result = space.run(*flags, "--where", "not hidden", "--restart")
    assert (result.code, result.json["rows_filtered"], result.json["rows_skipped"]) == (0, 1, 0)


def test_a_key_that_every_row_lacks_is_a_wrong_column(tmp_path):
    path = written(tmp_path, "a.jsonl", '{"id": 1}\n{"body": "a"}')
    with pytest.raises(UsageError, match=r"no column 'text'. Its columns: 'id', 'body'"):
        load(path)


def test_a_line_of_five_megabytes(tmp_path):
    texts = ["a", "é" * 2_500_000, "b"]
    rows = [{"text": text} for text in texts]
    assert load(written(tmp_path, "a.jsonl", "\n".join(map(json.dumps, rows)))).texts == texts
    assert load(written(tmp_path, "a.json", json.dumps(rows))).texts == texts


@pytest.mark.parametrize("content", ["", "\n\n", "\ufeff", "[]", "[\n]\n"])
def test_a_file_with_no_rows_has_no_shards(tmp_path, content):
    assert load(written(tmp_path, "a.json", content)).shards == []


@pytest.mark.parametrize("indent", [None, 1])
def test_a_bad_row_deep_in_an_array_is_found_by_its_line(tmp_path, indent):
    rows = [{"text": 5 if n in (700, 9000) else "same"} for n in range(10_000)]
    loaded = load(written(tmp_path, "a.json", json.dumps(rows, indent=indent)))
    assert loaded.rows == [n for n in range(10_000) if n not in (700, 9000)]
    assert [(b.row, b.line) for b in loaded.bad] == [
        (n, 3 * n + 2 if indent else 1) for n in (700, 9000)
    ]


@pytest.mark.parametrize("content", [json.dumps(TEXTS), "\n".join(map(json.dumps, TEXTS))])
def test_rows_may_be_bare_strings(tmp_path, content):
    assert load(written(tmp_path, "a.json", content)).texts == TEXTS


def test_nan_is_a_missing_text(tmp_path):
    assert load(written(tmp_path, "a.jsonl", '{"text": NaN}\n{"text": "a"}')).texts == [None, "a"]


def test_a_key_that_needs_an_escape(tmp_path):
    path = written(tmp_path, "a.jsonl", json.dumps({'the "text"': "a"}))
    assert load(path, text_column='the "text"').texts == ["a"]


@pytest.mark.parametrize("orient", ["columns", "index", "split", "table"])
@pytest.mark.parametrize("indent", [None, 2])
def test_every_form_that_pandas_writes(tmp_path, orient, indent):
    pd.DataFrame(ROWS).to_json(tmp_path / "a.json", orient=orient, indent=indent)
    loaded = load(tmp_path / "a.json", keep="id")
    assert (loaded.texts, loaded.column("id")) == (TEXTS, list(range(len(TEXTS))))


@pytest.mark.parametrize(
    "wrapper",
    [
        {"version": 2.0, "authors": [{"name": "a"}], "data": ROWS},
        {"reply": {"hits": [row | {"score": float("nan")} for row in ROWS]}},
        {f"id-{row['id']}": row for row in ROWS},
    ],
    ids=range(3),
)
def test_rows_that_one_object_wraps(tmp_path, wrapper):
    assert load(written(tmp_path, "a.json", json.dumps(wrapper))).texts == TEXTS


def test_wrapped_rows_are_divided_and_may_be_bad(tmp_path):
    rows = [{"text": "\ud800" if n == 700 else str(n)} for n in range(2000)]
    loaded = load(written(tmp_path, "a.json", json.dumps({"data": rows})), shard_size=1)
    assert len(loaded.shards) > 1
    assert loaded.rows == list(map(int, loaded.texts)) == [n for n in range(2000) if n != 700]
    assert [bad.row for bad in loaded.bad] == [700]


@pytest.mark.parametrize(
    ("wrapper", "message"),
    [
        ({"train": ROWS, "test": ROWS}, r"rows under several keys: \.train, \.test"),
        ({"data": [{"body": "a"}]}, "no column 'text'. Its columns: 'body'"),
        ({"text": TEXTS}, "one row, and its 'text' is a list"),
    ],
    ids=range(3),
)
def test_an_object_whose_rows_are_in_doubt(tmp_path, wrapper, message):
    with pytest.raises(UsageError, match=message):
        load(written(tmp_path, "a.json", json.dumps(wrapper)))


def test_an_only_row_is_not_taken_for_a_wrapper(tmp_path):
    assert load(written(tmp_path, "a.json", json.dumps({"text": "a", "data": ROWS}))).texts == ["a"]


CHAT = [{"role": "user", "content": "Name a bird."}, {"role": "assistant", "content": "A wren."}]


@pytest.mark.parametrize(("option", "row"), [("chat", CHAT), ("words_column", ["a", "wren"])])
@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize("count", [1, 3])
def test_rows_may_be_bare_lists(tmp_path, option, row, indent, count):
    def values(content):
        read = load(written(tmp_path, "a.json", content), **{option: "x"}).texts
        return [json.loads(*each.values()) for each in read] if option == "chat" else read

    expected = [row] * count
    assert values(json.dumps([{"x": row}] * count, indent=indent)) == expected
    assert values("\n".join([json.dumps(row, indent=indent)] * count)) == expected
    assert values(json.dumps([row] * count, indent=indent)) == expected


PIECES = [
    *(rb"\n", rb"\"", rb"\\", rb"\/", rb"\b", rb"\f", rb"\r", rb"\t", rb"\x", rb"\u", b"\\"),
    *(rb"\u0000", rb"\u007f", rb"\u0080", rb"\u07FF", rb"\u0800", rb"\uffff", rb"\u+123"),
    *(rb"\ud83d\ude00", rb"\udbff\udfff", rb"\ud800", rb"\udc00", rb"\ud800\u0041"),
    *(b"a", b"u", b"0", b" ", b"\t", b"\x1f", b"\x7f", "é日🙂".encode(), b"\xc3", b"\xed\xa0\x80"),
]


def test_a_string_gives_the_text_that_python_reads_or_is_a_bad_row(tmp_path):
    def read_by_python(line):
        with contextlib.suppress(ValueError):
            return json.loads(line.decode())["text"].encode().decode()

    lines = [b'{"text": "%b%b"}' % pair for pair in itertools.product(PIECES, repeat=2)]
    # Each row is a shard, so that no row's fault sends another the slow way.
    loaded = load(written(tmp_path, "a.jsonl", b"\n".join(lines)), shard_size=1)
    expected = list(map(read_by_python, lines))
    assert loaded.texts == [text for text in expected if text is not None]
    assert [bad.row for bad in loaded.bad] == [n for n, text in enumerate(expected) if text is None]
