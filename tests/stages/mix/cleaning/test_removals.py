"""What a mix removes, against exact Jaccard indexes and against the model in plain Python."""

import random
import struct
from collections import Counter
from fractions import Fraction

import pytest
import tokenizers
import xxhash

import tokshard
from support.cleaning import (
    TOKENIZERS,
    Document,
    disguised,
    edited,
    jaccard,
    prose,
    read_removed,
    removals,
    text_source,
    trained_tokenizer,
    use_small_tasks,
)
from support.command import tokshard as command
from support.effort import seeds
from support.sets import FIRST_WORD, WORDS, grow_source, read_rows

pytestmark = pytest.mark.usefixtures("without_workers")


def mix(root, *sources, output="set", **options):
    places = {"sources": [root / each for each in sources], "output": root / output}
    return tokshard.mix(tokshard.Mix(**places, workers=1, quiet=True, **options))


def rows_removed(root):
    return [row for _, row, *_ in read_removed(root / "set")]


@pytest.mark.parametrize("kind", TOKENIZERS)
def test_planted_copies_go_and_unlike_documents_stay(tmp_path, kind):
    rng = random.Random(kind)
    lengths = rng.choices([60, 120, 250], k=80)
    originals = [prose(rng, length, unspaced=rng.random() < 0.25) for length in lengths]
    edits = rng.choices([0, 1, 2, 4, 15], k=80)
    texts = originals + [
        disguised(rng, edited(rng, *e)) for e in zip(originals, edits, strict=True)
    ]
    text_source(tmp_path, "web", texts, kind=kind)
    mix(tmp_path, "web", dedup="near")
    removed = read_removed(tmp_path / "set")
    for _, row, reason, _, match, similarity in removed:
        assert (reason, match) in [("near", row - 80), ("exact", row - 80)]
        assert similarity == jaccard(texts[row], texts[match]) >= 0.8
    close = {row for row in range(80, 160) if jaccard(texts[row], texts[row - 80]) >= 0.9}
    assert len(close) > 20
    assert close <= set(rows_removed(tmp_path))
    assert len(removed) < 70


@pytest.mark.parametrize("kind", TOKENIZERS)
def test_every_planted_question_is_found(tmp_path, kind):
    rng = random.Random(kind)
    questions = [prose(rng, rng.randint(8, 30), unspaced=n % 4 == 0) for n in range(30)]
    planted = [f"{prose(rng, 30)} {disguised(rng, each)}\n{prose(rng, 9)}" for each in questions]
    text_source(tmp_path, "web", [*planted, *(prose(rng, 60) for _ in range(30))], kind=kind)
    text_source(tmp_path, "quiz", questions, kind=kind, padding="longest")
    mix(tmp_path, "web", exclude=[tmp_path / "quiz"])
    expected = [("web", row, "excluded", "quiz", row, 1.0) for row in range(30)]
    assert read_removed(tmp_path / "set") == expected


def random_texts(rng, count, pool):
    """New texts, and copies of earlier ones that are edited more or less. Adds them to `pool`."""
    for _ in range(count):
        if rng.random() < 0.3 or len(pool) < 3:
            pool.append(prose(rng, rng.choice([0, 2, 6, 40, 70]), unspaced=rng.random() < 0.2))
            continue
        text = rng.choice(rng.choice([pool, pool[-2:]]))
        text = edited(rng, text, rng.choice([0, 0, 1, 1, 2]) * bool(text))
        pool.append(rng.choice([text, text, disguised(rng, text)]))
    return pool[len(pool) - count :]


def documents_of(name, splits, holdout):
    reference, rows = tokenizers.Tokenizer.from_str(trained_tokenizer("byte-level")), []
    for split in sorted(splits):
        for text in splits[split]:
            ids = reference.encode(text).ids
            digest = xxhash.xxh3_64_intdigest(struct.pack(f"<{len(ids)}i", *ids))
            side = "held" if digest < Fraction(str(holdout)) * 2**64 else "train"
            rows.append(
                Document(name, len(rows), text, tuple(ids), side if split == "train" else "own")
            )
    return rows


@pytest.mark.parametrize(
    ("seed", "dedup"),
    [
        *((seed, "near") for seed in seeds(4)),
        *((2 * seed + 1, "exact") for seed in seeds(2)),
        *((seed + 2, None) for seed in seeds(1)),
    ],
)
def test_random_mixes_equal_the_model(tmp_path, monkeypatch, seed, dedup):
    rng, pool, documents = random.Random(f"{seed} {dedup}"), [], []
    holdout = [0, 0.3][seed // 2 % 2]
    for name, other_splits in {"web": ["val"], "wiki": [], "books": ["test"]}.items():
        splits = {"train": random_texts(rng, 45, pool)}
        others = {each: random_texts(rng, 6, pool) for each in other_splits if seed % 4 != 1}
        format = rng.choice(["parquet", "arrow", "megatron"])
        text_source(tmp_path, name, splits["train"], other_splits=others, format=format)
        documents += documents_of(name, splits | others, holdout)
    options = {"dedup": dedup, "dedup_scope": ["all", "source"][seed % 2]} if dedup else {}
    options |= {"similarity": rng.choice([0.5, 0.8, 0.9])} if dedup == "near" else {}
    benchmarks = {n: [*random_texts(rng, 3, pool), "why"] for n in ("quiz", "exam")[: seed % 3]}
    passages = [(n, *each) for n, texts in benchmarks.items() for each in enumerate(texts)]
    expected = removals(documents, benchmarks=passages, **options)

    options["exclude"] = [text_source(tmp_path, *each) for each in benchmarks.items()]
    summary = mix(tmp_path, "web", "wiki", "books", holdout=holdout, **options)
    assert read_removed(tmp_path / "set") == expected
    gone = {each[:2] for each in expected}
    kept = [each for each in documents if each[:2] not in gone]
    found = Counter((row["source"], *row["input_ids"]) for row in read_rows(tmp_path / "set"))
    assert found == Counter((each.source, *each.ids) for each in kept if each.side == "train")
    assert (summary.rows_out, summary.documents_removed) == (len(kept), len(gone))
    for name, share in summary.sources.items():
        reasons = Counter(reason for source, _, reason, *_ in expected if source == name)
        tokens = sum(len(d.ids) for d in documents if d.source == name and d[:2] in gone)
        assert (share["removed"], share["removed_tokens"]) == (reasons.total(), tokens)
        assert (share["removed_by_reason"], share["epochs"]) == (reasons, 1)
    verified = command("verify", tmp_path / "set")
    assert verified.code == 0, verified.stdout

    use_small_tasks(monkeypatch)
    mix(tmp_path, "web", "wiki", "books", output="small", holdout=holdout, **options)
    assert read_removed(tmp_path / "small") == expected
    assert read_rows(tmp_path / "small") == read_rows(tmp_path / "set")


@pytest.mark.parametrize("step", [1, 6])
def test_a_chain_of_neighbours_does_not_wipe_out_a_source(tmp_path, monkeypatch, step):
    words = prose(random.Random(0), 600).split()
    texts = [" ".join(words[start : start + 100]) for start in range(0, 80 * step, step)]
    text_source(tmp_path, "versions", texts)
    use_small_tasks(monkeypatch)
    mix(tmp_path, "versions", dedup="near")
    kept = []  # by comparing every text with all that are kept
    for row, text in enumerate(texts):
        kept += [row] * all(jaccard(text, texts[other]) < 0.8 for other in kept)
    assert sorted({*range(80)} - {*rows_removed(tmp_path)}) == kept


def test_pages_of_one_template_stay_and_their_twins_go(tmp_path):
    rng = random.Random(0)
    template = prose(rng, 130)
    pages = [f"{template} {prose(rng, 25)}" for _ in range(150)]
    text_source(tmp_path, "site", pages + [f"{page} {prose(rng, 8)}" for page in pages])
    mix(tmp_path, "site", dedup="near")
    assert rows_removed(tmp_path) == list(range(150, 300))


def test_a_page_with_many_copies_costs_a_comparison_for_each(tmp_path, monkeypatch):
    from tokshard import _columns

    page = prose(random.Random(0), 80)
    text_source(tmp_path, "site", [f"{page} {number // 2}" for number in range(600)])
    use_small_tasks(monkeypatch)
    calls, count_runs = [], _columns.count_runs
    monkeypatch.setattr(
        _columns, "count_runs", lambda *texts: calls.append(1) or count_runs(*texts)
    )
    mix(tmp_path, "site", dedup="near")
    assert {each[4] for each in read_removed(tmp_path / "set")} == {0}
    assert (rows_removed(tmp_path), len(calls)) == (list(range(1, 600)), 299)


def test_figures_short_texts_and_unknown_tokens_make_no_likeness(tmp_path):
    sums = [f"ann has {n} pens and gets {n + 7} more so she has {2 * n + 7}" for n in range(20)]
    unknown = [" ".join(f"{n} {letter * 3}" for n in range(9)) for letter in "αβγ"]
    unknown[1] += " β"
    unknown[2] += " γ γ"
    text_source(
        tmp_path,
        "web",
        [*sums, "one two", "One, two!", *unknown],
        kind="wordpiece",
        max_unknown_rate=1,
    )
    assert mix(tmp_path, "web", dedup="near").documents_removed == 0


@pytest.mark.parametrize("scope", ["all", "source"])
def test_no_near_twin_lies_across_the_splits(tmp_path, scope):
    rng = random.Random(0)
    texts = [prose(rng, 120) for _ in range(50)]
    tests = [texts[0] + " a", texts[0] + " b", texts[0] + " b"]
    text_source(tmp_path, "web", texts + [f"{text} end" for text in texts[:20]])
    text_source(tmp_path, "wiki", [f"so {text}" for text in texts], other_splits={"test": tests})
    mix(tmp_path, "web", "wiki", dedup="near", dedup_scope=scope, holdout=0.4)
    reference = tokenizers.Tokenizer.from_str(trained_tokenizer("byte-level"))
    train, validation, test = (
        [reference.decode(row["input_ids"]) for row in read_rows(tmp_path / "set", split)]
        for split in ("train", "validation", "test")
    )
    assert sorted(test) == tests
    assert min(len(train), len(validation)) > 10
    assert max(jaccard(one, other) for one in train for other in validation + test) < 0.1


def test_nothing_is_removed_unless_asked(tmp_path):
    text_source(tmp_path, "web", ["one text, and the very same text again"] * 9)
    assert (mix(tmp_path, "web").rows_out, (tmp_path / "set/removed").exists()) == (9, False)


def test_the_same_text_with_another_target_is_no_copy(tmp_path):
    rng = random.Random(0)
    text, one, other = (prose(rng, 30) for _ in range(3))
    targets = {"to": [one, other, one, one.upper()]}
    text_source(tmp_path, "pairs", [text] * 4, columns=targets, target_column="to")
    mix(tmp_path, "pairs", dedup="near")
    assert [each[1:3] for each in read_removed(tmp_path / "set")] == [(2, "exact"), (3, "near")]


@pytest.mark.parametrize(
    "options",
    [
        {"kind": "wordpiece", "stride": 5},
        {"kind": "byte-level", "stride": 0, "eos": "</s>", "padding": "max-length"},
        {"kind": "unigram", "stride": 3, "truncation_side": "left"},
        {
            "kind": "wordpiece",
            "stride": 4,
            "pair_column": "title",
            "truncation_strategy": "only-first",
        },
    ],
)
def test_the_windows_of_a_document_go_or_stay_together(tmp_path, options):
    rng = random.Random(0)
    texts = [prose(rng, 90) for _ in range(12)]
    question = " ".join(texts[8].split()[20:50])
    texts += [texts[0], f"so {texts[1]}", f"so {texts[1]}", f"{texts[2][:150]} {prose(rng, 70)}"]
    columns = {"id": list(range(16)), "title": ["no"] * 16}
    shape = {"overflow": True, "max_length": 32, "keep": "id", "columns": columns}
    rows = read_rows(text_source(tmp_path, "web", texts, **shape, **options))
    text_source(tmp_path, "quiz", [question], kind=options["kind"])
    mix(tmp_path, "web", dedup="near", exclude=[tmp_path / "quiz"])
    removed = read_removed(tmp_path / "set")
    reasons = {8: "excluded", 12: "exact", 13: "near", 14: "near"}
    expected = [(n, reasons[row["id"]]) for n, row in enumerate(rows) if row["id"] in reasons]
    assert [each[1:3] for each in removed] == expected
    assert all(each[5] > 0.9 for each in removed)


def test_the_hold_out_keeps_windows_together_and_no_row_is_in_two_splits(tmp_path):
    rng = random.Random(0)
    endings = ["", " " + prose(rng, 30)] * 20
    texts = [prose(rng, 20) + ending for ending in endings]
    shape = {"overflow": True, "max_length": 16, "stride": 8, "truncation_side": "left"}
    texts = [" ".join(reversed(text.split(" "))) for text in texts[:20]] + texts[20:]
    text_source(tmp_path, "web", texts, keep="id", columns={"id": list(range(40))}, **shape)
    mix(tmp_path, "web", holdout=0.3)
    train, validation = (read_rows(tmp_path / "set", split) for split in ("train", "validation"))
    assert min(len(train), len(validation)) > 30
    for column in ("id", "input_ids"):
        assert not {str(row[column]) for row in train} & {str(row[column]) for row in validation}
    rows = read_rows(tmp_path / "web")
    removed = read_removed(tmp_path / "set")
    assert len(train) + len(validation) + len(removed) == len(rows)
    for _, row, reason, _, match, _ in removed:
        assert (reason, rows[row]["input_ids"]) == ("held_out", rows[match]["input_ids"])
    assert removed


def test_later_phases_keep_the_removals_although_a_source_grows(tmp_path, monkeypatch):
    rng = random.Random(0)
    a, b, c, d, *others = (rng.choices(range(FIRST_WORD, WORDS), k=60) for _ in range(16))
    use_small_tasks(monkeypatch)
    grow_source(tmp_path, "web", [a, [*a, 7], *others[:6]])
    grow_source(tmp_path, "wiki", [b, c, a, *others[6:]])
    mix(tmp_path, "web", "wiki", output="first", dedup="near", max_tokens=250)
    first = [("web", 1, "near", "web", 0), ("wiki", 2, "exact", "web", 0)]
    # The new rows of web come before the old rows of wiki, and must still lose to them.
    grow_source(tmp_path, "web", [b, [*c, 7]])
    grow_source(tmp_path, "wiki", [d])
    mix(tmp_path, "web", "wiki", output="second", after=tmp_path / "first", max_tokens=250)
    second = [*first, ("web", 8, "exact", "wiki", 0), ("web", 9, "near", "wiki", 1)]
    grow_source(tmp_path, "web", [[*d, 7]])
    mix(tmp_path, "web", "wiki", output="third", after=tmp_path / "second", max_tokens=250)
    third = [*second, ("web", 10, "near", "wiki", 9)]
    for name, expected in {"first": first, "second": second, "third": third}.items():
        assert [each[:5] for each in read_removed(tmp_path / name)] == sorted(expected)
