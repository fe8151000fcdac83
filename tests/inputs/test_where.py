"""`--where` against Python itself, and its mistakes."""

import csv
import json
import operator
import random
import re
from datetime import UTC, date, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.effort import seeds

COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
NUMBERS, TEXTS = [-1, 0, 2, 3, 0.5, 2.0, 2**62 + 1], ["en", "de", "é", "red fox", "{x}"]


def spreading(function, *operands):
    """A function of a row that is null if any operand is."""
    return lambda row: (
        None if None in (values := [each(row) for each in operands]) else function(*values)
    )


def random_number(rng):
    name = rng.choice(["count", "meta.score"])
    return rng.choice(
        [
            (name, lambda row: row[name]),
            ("len(lang)", spreading(len, lambda row: row["lang"])),
            ("count % 3", spreading(lambda n: n % 3, lambda row: row["count"])),
            ("-meta.score * 2", spreading(lambda n: -n * 2, lambda row: row["meta.score"])),
        ]
    )


def random_test(rng, depth=0):
    """An expression, and what it gives for a row: True, False or None."""
    kind = rng.randrange(7 if depth < 3 else 4)
    is_text = rng.random() < 0.4
    text, value = ("lang", lambda row: row["lang"]) if is_text else random_number(rng)
    literals = rng.sample(TEXTS if is_text else NUMBERS[:-1], 2)
    if kind == 0:
        sign = rng.choice(list(COMPARISONS))
        return f"{text} {sign} {literals[0]!r}", spreading(
            lambda v: COMPARISONS[sign](v, literals[0]), value
        )
    if kind == 1:
        wanted = rng.random() < 0.5
        return f"{text} {'in' if wanted else 'not in'} {tuple(literals)}", spreading(
            lambda v: (v in literals) == wanted, value
        )
    if kind == 2:
        return f"{literals[0]!r} < {text} <= {literals[1]!r}", spreading(
            lambda v: literals[0] < v <= literals[1], value
        )
    if kind == 3:
        return rng.choice(
            [
                ("'e' in lang", spreading(lambda v: "e" in v, lambda row: row["lang"])),
                (
                    "lang.upper().startswith('É')",
                    spreading(lambda v: v[0] == "é", lambda row: row["lang"]),
                ),
                (
                    f"count == {NUMBERS[-1]}",
                    spreading(lambda v: v == NUMBERS[-1], lambda row: row["count"]),
                ),
            ]
        )
    (one, first), (other, second) = random_test(rng, depth + 1), random_test(rng, depth + 1)
    if kind == 4:
        return f"not ({one})", spreading(operator.not_, first)
    decides = kind == 5

    def joined(row):
        values = [first(row), second(row)]
        return decides if decides in values else None if None in values else not decides

    return f"({one}) {'or' if decides else 'and'} ({other})", joined


def save(space, form, rows):
    nested = [
        {"text": "red", "lang": r["lang"], "count": r["count"], "meta": {"score": r["meta.score"]}}
        for r in rows
    ]
    if form == "parquet":
        pq.write_table(pa.Table.from_pylist(nested), space.corpus / "a.parquet", row_group_size=25)
    elif form == "jsonl":
        (space.corpus / "a.jsonl").write_text("".join(json.dumps(row) + "\n" for row in nested))
    else:
        with open(space.corpus / "a.csv", "w", newline="") as file:
            csv.writer(file).writerows(
                [["text", *rows[0]], *(["red", *row.values()] for row in rows)]
            )


def kept_rows(space, expression, *flags):
    result = space.run(
        "--where", expression, "--columns", "source_row", "--restart", "--shard-size", 900, *flags
    )
    assert result.code == 0, result.stderr
    rows = [row for part in space.parts() for row in pq.read_table(part)["source_row"].to_pylist()]
    assert result.json["rows_filtered"] == result.json["rows_in"] - result.json[
        "rows_skipped"
    ] - len(rows)
    return rows


@pytest.mark.parametrize("form", ["parquet", "jsonl", "csv"])
@pytest.mark.parametrize("seed", seeds(2))
def test_the_rows_that_python_keeps(space, seed, form):
    rng = random.Random(seed)
    # A CSV file has no null among texts, and an empty field makes its whole numbers doubles.
    blank = [] if form == "csv" else [None]
    choices = {
        "lang": TEXTS + blank,
        "count": [-1, 0, 2, 3, NUMBERS[-1], *blank],
        "meta.score": [0.5, 2.0, -1.5, None],
    }
    rows = [{name: rng.choice(values) for name, values in choices.items()} for _ in range(60)]
    save(space, form, rows)
    for _ in range(25):
        expression, is_true = random_test(rng)
        assert kept_rows(space, expression) == [n for n, row in enumerate(rows) if is_true(row)], (
            expression
        )


def test_other_kinds_of_values(space):
    space.add(
        "a",
        texts=["red", "fox", "a"],
        day=[date(2020, 1, 1), date(2024, 5, 5), None],
        at=[datetime(year, 1, 1, tzinfo=UTC) for year in (2020, 2024, 2025)],
        tags=[["x"], [], None],
        ok=[True, False, None],
        **{"my score": pa.array([1, 2**64 - 1, 2], pa.uint64())},
    )
    expected = {
        "day >= '2024-01-01'": [1],
        "at > '2024-06-01'": [2],
        "'x' in tags": [0],
        "len(tags) == 0": [1],
        "tags is None": [2],
        "ok": [0],
        "not ok": [1],
        "ok == False": [1],
        "column('my score') > 1": [1, 2],
        "column('my score') % 10 == 5": [1],
        "1 / (len(text) - 3) < 9": [2],
        "\n  ok is not None\n  and text != 'red'\n": [1],
    }
    assert {expression: kept_rows(space, expression) for expression in expected} == expected


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("score = 1", "at character 7"),
        ("score > 1 && text", "at character 1[12]"),
        ("score > 1 and __import__('os').mkdir('made')", "at character 15: there is no such thing"),
        ("score in [x for x in text]", "`in` needs a list"),
        ("score == None", "Write `is None`"),
        ("'score' > 1", "names no column"),
        ("score > 1 or langg == 'en'", "no column 'langg'.*at character 14"),
        (
            "score > 0 and text > 3",
            r"at character 15: .*\.\w+, (row|line) \d: text is .*where a number must be",
        ),
        ("score == 'high'", "this is int64, where text must be"),
        ("len(score) > 1", "at character 5"),
        ("-" * 5000 + "score", "nested"),
    ],
    ids=lambda value: value[:25],
)
def test_a_mistake_is_refused_before_any_work_with_its_place(
    space, monkeypatch, expression, message
):
    monkeypatch.chdir(space.root)
    space.add("a", shards=1, score=[1, 2, 3, 4])
    result = space.run("--where", expression)
    assert (result.code, bool(re.search(message, result.stderr))) == (2, True), result.stderr
    assert not space.parts() and not (space.root / "made").exists()


def test_text_where_a_number_must_be_is_a_bad_row(space):
    (space.corpus / "a.csv").write_text("text;score\nred;1\nfox;0,5\na;NA\nthe;2.5\n")
    assert "a.csv, line 3: for --where, score is '0,5'" in space.run("--where", "score > 0").stderr
    assert kept_rows(space, "score > 0", "--on-bad-row", "skip") == [0, 3]
