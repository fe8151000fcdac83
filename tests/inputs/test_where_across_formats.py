"""One table gives the rows that plain Python keeps, from any format and in shards of any size."""

import csv
import json
import math
import operator
import random
from datetime import date, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.effort import seeds
from support.inputs import load
from tokshard.inputs.filtering import Filter

SIGNS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
ARITHMETIC = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "%": operator.mod,
}
WHOLE = [-1, 0, 2, 9, 10, 2**53 + 1, 2**62 + 1, 2**62 + 2]
FRACTIONS = [0.5, 2.0, -1.5, 0.1, 0.7, 1e-07]
TEXTS = ["en", "de", "é", "red fox", "{x}", "[deleted]", "no"]
DAYS = [date(2023, 12, 30), date(2024, 2, 1), date(2024, 3, 15)]
TIMES = [datetime(2024, 2, 1), datetime(2024, 2, 1, 9, 30), datetime(2023, 5, 6, 7, 8, 9, 10)]
COLUMNS = {
    "up": (pa.int64(), WHOLE),
    "down": (pa.int64(), WHOLE),
    "hash": (pa.uint64(), [3, 2**63 + 1, 2**63 + 2]),
    "meta.score": (pa.float64(), [*FRACTIONS, math.nan]),
    "narrow": (pa.float32(), FRACTIONS),
    "lang": (pa.string(), TEXTS),
    "origin": (pa.string(), TEXTS),
    "ok": (pa.bool_(), [True, False]),
    "day": (pa.date32(), DAYS),
    "at": (pa.timestamp("ns"), TIMES),
    "tags": (pa.list_(pa.string()), [[], ["news"], ["newsletter"], ["uk", "news", "it's"]]),
    "ids": (pa.list_(pa.int64()), [[], [1], [12, 3]]),
}


def column(name):
    return name, lambda row: None if row[name] != row[name] else row[name]


def literal(value):
    return repr(str(value) if isinstance(value, date) else value), lambda row: value


def applied(spelling, function, *operands):
    """An expression, and what it gives for a row. That is None if any operand is."""

    def result(row):
        values = [each(row) for _, each in operands]
        try:
            return None if None in values else function(*values)
        except ZeroDivisionError:
            return None

    return spelling.format(*(text for text, _ in operands)), result


def random_number(rng):
    if rng.random() < 0.2:
        return applied("len({})", len, column(rng.choice(["lang", "tags", "ids"])))
    if rng.random() < 0.3:
        sign, names = rng.choice([*ARITHMETIC]), ["up", "down", "hash"]
        second = rng.choice([column(rng.choice(names)), literal(3)])
        return applied(f"({{}} {sign} {{}})", ARITHMETIC[sign], column(rng.choice(names)), second)
    return column(rng.choice(["up", "down", "hash", "meta.score", "narrow"]))


def random_comparison(rng):
    sign = rng.choice([*SIGNS])
    # An empty CSV field also has the length 0, and a float32 would round a large literal.
    number = literal(rng.choice([1, 2, 9, 0.7, 0.1, -1.5]))
    one, other = rng.choice(
        [
            (random_number(rng), number),
            (number, random_number(rng)),
            (random_number(rng), random_number(rng)),
            (column("up"), rng.choice([column("down"), literal(rng.choice(WHOLE))])),
            (column("lang"), rng.choice([column("origin"), literal(rng.choice(TEXTS))])),
            (column("day"), literal(rng.choice(DAYS))),
            (column("at"), literal(rng.choice(TIMES))),
            (column("day"), column("day")),
        ]
    )
    return applied(f"{{}} {sign} {{}}", SIGNS[sign], one, other)


def random_test(rng, depth=0):
    kind = rng.randrange(7 if depth < 3 else 4)
    if kind < 2:
        return random_comparison(rng)
    if kind == 2:
        name = rng.choice(["up", "hash", "narrow", "lang", "day", "at"])
        choices = rng.sample(COLUMNS[name][1], 2)
        listed = ", ".join(literal(each)[0] for each in choices)
        return applied("{} in ({})", lambda value, _: value in choices, column(name), (listed, id))
    if kind == 3:
        name, value = column(rng.choice([*COLUMNS]))
        days = [TIMES[0].date()]
        return rng.choice(
            [
                (f"{name} is None", lambda row: value(row) is None),
                ("ok", lambda row: bool(row["ok"])),
                ("ok == False", lambda row: not row["ok"]),
                ("tags", lambda row: bool(row["tags"])),
                applied("'news' in {}", lambda tags: "news" in tags, column("tags")),
                applied("1 not in {}", lambda ids: 1 not in ids, column("ids")),
                applied("'e' in {}", lambda text: "e" in text, column("lang")),
                applied("{}.upper().startswith('É')", lambda text: text == "é", column("lang")),
                applied(f"{{}} in ['{days[0]}']", lambda at: at.date() in days, column("at")),
                applied("-1 < {} <= 9", lambda number: -1 < number <= 9, column("up")),
            ]
        )
    if kind == 4:
        return applied("not ({})", operator.not_, random_test(rng, depth + 1))
    (one, first), (other, second) = random_test(rng, depth + 1), random_test(rng, depth + 1)
    decides = kind == 5

    def joined(row):
        values = [first(row), second(row)]
        return decides if decides in values else None if None in values else not decides

    return f"({one}) {'or' if decides else 'and'} ({other})", joined


def saved(folder, rows):
    table = pa.table({n: pa.array([r[n] for r in rows], t) for n, (t, _) in COLUMNS.items()})
    table = table.append_column("text", [["red"] * len(rows)])
    pq.write_table(table, folder / "a.parquet", row_group_size=13)
    with open(folder / "a.jsonl", "w") as file:
        for row in rows:
            present = {name: value for name, value in row.items() if value is not None}
            nested = {"text": "red", "meta": {"score": present.pop("meta.score", None)}}
            print(json.dumps(present | nested, default=str), file=file)
    with open(folder / "a.csv", "w", newline="") as file:
        csv.writer(file).writerows([["text", *COLUMNS], *(["red", *r.values()] for r in rows)])
    frame = table.to_pandas(integer_object_nulls=True)  # Its lists are NumPy's.
    frame.to_csv(folder / "pandas.tsv", sep="\t")
    return sorted(folder.iterdir())


@pytest.mark.parametrize("seed", seeds(2))
def test_the_rows_that_python_keeps(tmp_path, seed):
    rng = random.Random(seed)
    rows = [{n: rng.choice([*c, None]) for n, (_, c) in COLUMNS.items()} for _ in range(40)]
    every_column = " or ".join(COLUMNS)
    readings = {
        (path.name, size): load(path, where=every_column, shard_size=size).batches
        for path in saved(tmp_path, rows)
        for size in (2000, 10**6)
    }
    for _ in range(60):
        expression, is_true = random_test(rng)
        expected, chooser = [n for n, row in enumerate(rows) if is_true(row)], Filter(expression)
        for name, batches in readings.items():
            kept = []
            for batch in batches:
                is_kept, faults = chooser.evaluate(batch)
                assert not faults, (expression, name)
                kept += batch.source_row[is_kept].tolist()
            assert kept == expected, (expression, name)
