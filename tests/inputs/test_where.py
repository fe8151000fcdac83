"""`--where` on values as people spell them, and its mistakes."""

import json
import re
import subprocess
import sys
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.inputs import load, written
from tokshard.inputs.filtering import Filter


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


def chosen(path, expression):
    """The rows that are kept, and why some are bad. Both are the same a row at a time."""
    results = []
    for size in (1, 10**6):
        kept, reasons = [], []
        for rows in load(path, where=expression, shard_size=size).batches:
            is_kept, faults = Filter(expression).evaluate(rows)
            kept += rows.source_row[is_kept].tolist()
            reasons += faults.values()
        results.append((kept, reasons))
    assert results[0] == results[1]
    return results[0]


def csv_of(folder, *rows):
    """Each row holds `x`, and maybe `y` after a tab."""
    lines = ["text\tx\ty", *(f"red\t{row}" + "\t" * ("\t" not in row) for row in rows)]
    return written(folder, "a.tsv", "\n".join(lines))


def json_of(folder, *values):
    rows = ({"text": "red"} | ({} if value is ... else {"x": value}) for value in values)
    return written(folder, "a.jsonl", "\n".join(map(json.dumps, rows)))


@pytest.mark.parametrize(
    ("expression", "kept", "others"),
    [
        ("x == True", ["yes", "Y", "TRUE", "1", "1.0", "WAHR"], ["no", "N", "0.0", "NA", ""]),
        ("not x", ["no", "False", "0", "", "NA", "[]"], ["yes", "2", "a note", "[0]"]),
        ("x > y", ["10\t9", "b\ta", "1/30/2024\t2023-12-30"], ["9\t10", "1\t", "1\tNA"]),
        ("x == y", ["1.0\t1", "a\ta", "10.0.0.1\t10.0.0.1"], ["1\ta", "1.2.3\t1.2.4"]),
        ("str(x) > str(y)", ["9\t10", "a\t1"], ["10\t9"]),
        ("'news' in x", ['["news", "uk"]', "['uk' 'news']", "newsy"], ['["newsletter"]', ""]),
        ("'new' in str(x)", ['["news"]'], ["[]"]),
        ("len(x) > 1", ['["news", "uk"]', "[1 2]", "[no list]"], ['["newsletter"]', "é"]),
        ("x is not None", ["en", "0"], ["", "NaN"]),
        ("x is not None and x > 0", ["1"], ["", "NA"]),
        ("x not in (None, 'NA')", ["en"], ["", "NA", "nan"]),
        ("x == ''", [""], ["a"]),
        ("len(x) == 0", ["", "[]"], ["a"]),
        ("x == 'NA'", ["NA"], ["", "na"]),
        ("x > 0.5", ["0,75", " 1 ", "1,234.5", "1.234,5", "1 234", "inf"], ["0,125", "\u22121"]),
        ("number(x, '.') > 9", ["1,234", "10.5"], ["1.234", ""]),
        ("number(x, ',') > 9", ["1.234", "10,5"], ["1,234", "0.5"]),
        ("x == 9007199254740993", ["9007199254740993"], ["9007199254740992", "0.5", ""]),
        ("x in (1, 'a')", ["1.0", "a"], ["b", "2", ""]),
        ("y == 'n' and x > 1", ["2\tn"], ["high\tword"]),
        (
            "x >= '2024-02-01'",
            ["15/03/2024", "15.03.2024", "1.2.2024", "15 Mar 2024", "3/15/2024", "2024/2/1"],
            ["30/12/2023", "2.1.2024", "December 30th, 2023", "12/30/2023", "1/1/2024", "NaT"],
        ),
        (
            "x > '2024-01-31 12:00'",
            ["1/31/2024 1:00 PM", "2024-01-31T11:00:00-02:00", "2024-01-31 12:00:01 UTC"],
            ["1/31/2024 12:30 am", "2024-01-31T13:00:00+02:00", "Wed, 31 Jan 2024 12:00:00 GMT"],
        ),
        ("date(x, '%d/%m/%y') == '2024-02-01'", ["01/02/24"], ["02/01/24", ""]),
        ("x == '#'  # a comment\n and y == 'a'", ["#\ta"], ["#\tb"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_fields_as_people_spell_them(tmp_path, expression, kept, others):
    assert chosen(csv_of(tmp_path, *kept, *others), expression) == ([*range(len(kept))], [])


@pytest.mark.parametrize(
    ("expression", "value", "reason"),
    [
        ("x > 1", "1,234", "thousands or for decimals"),
        ("x > 1", "nan(1)", "where a number must be"),
        ("x != True", "maybe", "where true or false must be"),
        ("x > '2024-01-01'", "01/02/2024", "the day or the month first"),
        ("x > '2024-01-01'", "45366", "a number where a date must be"),
        ("x > '2024-01-01'", "2024-02-30", "where a date must be"),
        ("x > '2024'", "30/12/2023", "a date"),
        ("x > '9'", "10", "ordered differently as a number"),
        ("x > y", "10\thigh", "of another kind"),
        ("x is None", "NA", "text or a missing value"),
        ("len(x) > 9", "[1 2 3 ... 7 8 9]", "NumPy shortened"),
        ("1 in x", "12", "where a list must be"),
    ],
)
def test_a_value_in_doubt_is_named(tmp_path, expression, value, reason):
    kept, (said,) = chosen(csv_of(tmp_path, "", value), expression)
    assert 1 not in kept
    assert f"x is {value.partition(chr(9))[0]!r}" in said and reason in said


@pytest.mark.parametrize(
    ("expression", "kept", "others"),
    [
        ("x % 2 == 1", [2**63 + 1, 10**30 + 1, "3"], [2**63 + 2, 0.5, None]),
        ("x + 1 == 9007199254740994", [2**53 + 1], [2**53, 0.5]),
        ("len(x) > 2", [[1, 2, 3], "abc"], [[1], "[1]", ...]),
        ("not x", [..., None, False, 0], [True, 1]),
        ("x != True", [..., False], [True]),
        ("x is None", [..., None, float("nan")], ["", "NA", {}, {"a": 1}]),
        ("2 in x", [[1, 2.0], ["a", 2]], [[12], [[2]], [{"a": 2}]]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_json_value_does_not_depend_on_its_neighbours(tmp_path, expression, kept, others):
    assert chosen(json_of(tmp_path, *kept, *others), expression) == ([*range(len(kept))], [])


@pytest.mark.parametrize(
    ("delimiter", "other", "is_in_doubt"),
    [(";", "7", True), (";", "0.5", False), (",", "7", False), (",", '"0,5"', True)],
)
def test_a_point_may_mark_thousands_where_commas_mark_decimals(
    tmp_path, delimiter, other, is_in_doubt
):
    content = f"text|x|y\nred|12.000|{other}".replace("|", delimiter)
    kept, reasons = chosen(written(tmp_path, "a.csv", content), "x < 100")
    assert (kept, len(reasons)) == (([], 1) if is_in_doubt else ([0], 0))


def test_a_json_object_is_not_searched_as_text(tmp_path):
    kept, (reason,) = chosen(json_of(tmp_path, "a", {"b": "a"}), "'a' in x")
    assert kept == [0] and "x is an object" in reason


def test_a_kept_column_is_filtered_by_its_own_values(space):
    json_of(space.corpus, [1, 2], {"a": 1}, None)
    assert kept_rows(space, "x is not None", "--keep", "x") == [0, 1]


@pytest.mark.parametrize(
    "content", ["text,y\nred,a\nfox,\n", '{"text":"a","y":""}\n{"text":"a","y":null}']
)
def test_a_null_target_is_a_bad_row_unless_left_out(space, content):
    written(space.corpus, "a.csv" if content[0] == "t" else "a.jsonl", content)
    flags = ("--target-column", "y", "--eos", "</s>")
    result = space.run(*flags)
    assert (result.code, "'y' has no value" in result.stderr) == (1, True)
    assert kept_rows(space, "y is not None", *flags) == [0]


def test_the_text_that_is_tokenized_is_never_a_list(tmp_path):
    path = written(tmp_path, "a.csv", "text,id\n[1],0\nno,1\n,2")
    assert chosen(path, "len(text) > 2") == ([0], [])
    assert chosen(path, "text") == chosen(path, "text is not None") == ([0, 1], [])


def test_other_kinds_of_values(space):
    space.add(
        "a",
        texts=["red", "fox", "a"],
        day=[date(2020, 1, 1), date(2024, 5, 5), None],
        at=[datetime(year, 1, 1, tzinfo=UTC) for year in (2020, 2024, 2025)],
        tags=[["x"], [], None],
        ok=[True, False, None],
        tox=[0.1, float("nan"), None],
        narrow=pa.array([0.7, 0.1, None], pa.float32()),
        half=pa.array([0.7, 0.1, None], pa.float32()).cast(pa.float16()),
        price=[Decimal("0.10"), Decimal("2.00"), None],
        clock=[time(9), time(11), None],
        pairs=pa.array([[("k", 1)], [], None], pa.map_(pa.string(), pa.int8())),
        **{"my score": pa.array([1, 2**64 - 1, 2], pa.uint64())},
    )
    expected = {
        "day >= '2024-01-01'": [1],
        "at > '2024-06-01'": [2],
        "'x' in tags": [0],
        "len(tags) == 0": [1],
        "tags is None": [2],
        "ok": [0],
        "not ok": [1, 2],
        "ok == False": [1, 2],
        "not tox > 0.5": [0],
        "tox is None": [1, 2],
        "narrow >= 0.7": [0],
        "narrow == 0.699999988079071": [0],
        "narrow * 10 == 7": [0],
        "half in (0.7, 9)": [0],
        "price == 0.1": [0],
        "clock > '10:00'": [1],
        "'k' in pairs": [0],
        "at in ('2024-01-01', '2025-01-01 09:00')": [1],
        "at >= day": [0],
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
        ("score > 1 or text.strip() > 1 + '1,234'", "thousands or for decimals"),
        ("text == '\ud800'", "not valid UTF-8"),
        (r"text.endswith('\ud800')", "lone surrogate"),
        ("score < " + "9" * 5000, "too large a number"),
        ("score in (1, 0x" + "f" * 5000 + ")", "too large a number"),
        (" or ".join(["score"] * 20_000), "more than 10,000 parts"),
    ],
    ids=lambda value: ascii(value[:25]),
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
    (space.corpus / "a.csv").write_text("text;score\nred;1\nfox;high\na;NA\nthe;2.5\n")
    result = space.run("--where", "score > 0", "--shard-size", "1MB")
    assert "a.csv, line 3: for --where, score is 'high'" in result.stderr
    assert kept_rows(space, "score > 0", "--on-bad-row", "skip") == [0, 3]


def test_a_long_literal_is_not_repeated_for_each_row(tmp_path):
    path = written(tmp_path, "a.csv", "text,x\n" + "red,a\n" * 8000)
    long = repr("a" * 100_000)
    expression = f"x < {long} and {long}.upper() != x and len({long}) > len(x) and {long}"
    (rows,) = load(path, where=expression).batches
    pool = pa.proxy_memory_pool(usual := pa.default_memory_pool())
    pa.set_memory_pool(pool)
    try:
        assert Filter(expression).evaluate(rows)[0].all()
    finally:
        pa.set_memory_pool(usual)
    assert pool.max_memory() < 10**7


def test_expressions_that_could_grow_without_end(tmp_path):
    chain, product = "x", "x"
    for _ in range(45):
        chain = f"(0 <= {chain} <= 9)"
    for _ in range(11):
        product = f"({product} * {product})"
    assert chosen(json_of(tmp_path, 1), chain) == ([0], [])
    assert chosen(json_of(tmp_path, 10**300, 1), f"{product} > 1") == ([0], [])
    dotted = ".".join("x" * 200)
    value = 1
    for _ in range(199):
        value = {"x": value}
    assert chosen(json_of(tmp_path, 1, {"x": {}}, value), f"{dotted} == 1") == ([2], [])


def test_a_filter_does_not_load_pandas(space):
    csv_of(space.corpus, "1\t2024-01-01", "0,5\t")
    expression = "x % 2 > 0 and y >= '2024-01-01' and x != y and 'e' in text and x in ('1', 2)"
    arguments = space.arguments("--where", expression)
    script = f"import sys, tokshard.cli as c; print(c.main({arguments}), 'pandas' in sys.modules)"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout.endswith("0 False\n"), result.stderr
