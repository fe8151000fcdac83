"""`--text-format`, `--min-tokens`, lists of words and targets, in whole jobs."""

import json

import pandas as pd
import pyarrow.parquet as pq
import pytest
import tokenizers

from support.chats import write_lines
from support.command import published, tokshard
from support.inputs import job_for, load
from support.paths import SHARED, needs_shared
from support.shaped import starter
from tokshard.base.counts import Tally
from tokshard.examples.text import Text

ROBERTA = starter("bpe-fraktur-roberta")


def rows_of(space):
    return [row for part in space.parts() for row in pq.read_table(part).to_pylist()]


def verified(space, count):
    report = tokshard("verify", space.out, "--sample", 99, "--json").json
    return (report["status"], report["rows_compared"]) == ("ok", count)


def reference_for(path):
    reference = tokenizers.Tokenizer.from_file(str(path))
    reference.no_padding()
    reference.no_truncation()
    return reference


PLAIN = ("-t", ROBERTA, "--padding", "none", "--no-truncation", "--max-unknown-rate", 1)


@pytest.mark.parametrize("form", ["parquet", "jsonl"])
def test_a_composed_text_takes_values_as_data(space, form):
    columns = {
        "title": ["{body} \\n", None, "é"],
        "meta": [{"year": 1}, {"year": None}, None],
        "score": [1.0, 0.5, None],
    }
    texts = ["red", "", None]
    if form == "parquet":
        space.add("a", texts=texts, **columns)
    else:
        write_lines(
            space.corpus / "a.jsonl",
            [
                dict(zip(["text", *columns], row, strict=True))
                for row in zip(texts, *columns.values(), strict=True)
            ],
        )
    assert (
        space.run(*PLAIN, "--text-format", r"{{{title}}}\n{meta.year} {score}\\n{text}").code == 0
    )
    expected = reference_for(ROBERTA).encode_batch(
        ["{{body} \\n}\n1 1.0\\nred", "{}\n 0.5\\n", "{é}\n \\n"]
    )
    assert [(r["input_ids"], r["offset_mapping"]) for r in rows_of(space)] == [
        (e.ids, list(map(list, e.offsets))) for e in expected
    ]
    assert verified(space, 3)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--text-format", "{nope}"], "has no column 'nope'"),
        (["--text-format", "{text!r}"], "braces hold a column's name"),
        (["--text-format", "{text"], "--text-format cannot be"),
        (["--text-format", "{text.__class__}"], "has no column"),
        (["--words-column", "text"], "is not a list of words"),
        (["--words-column", "words", "--word-labels", "text"], "is not a list of classes"),
        (["--word-labels", "words"], "--word-labels needs --words-column"),
        (["--target-column", "words", "--eos", "</s>"], "holds list<"),
    ],
)
def test_options_that_do_not_fit_the_columns(space, flags, message):
    space.add("a", shards=1, words=[["red"]] * 4)
    result = space.run(*flags)
    assert (result.code, message in result.stderr) == (2, True), result.stderr


def test_min_tokens_counts_the_text_alone_and_rows_keep_their_numbers(space):
    texts = ["", "a", None, "der die das und so weiter"]
    space.add("a", texts=texts)
    least = len(reference_for(ROBERTA).encode("a", add_special_tokens=False)) + 1
    result = space.run("-t", ROBERTA, "--min-tokens", least, "--columns", "input_ids,source_row")
    assert (result.json["rows_in"], result.json["rows_filtered"]) == (4, 3)
    assert [row["source_row"] for row in rows_of(space)] == [3]
    assert verified(space, 1)


def test_words_and_their_labels_from_json_and_csv(space):
    rows = [{"words": ["New York", "", "ist"], "labels": [1, 2, 0]}, {"words": [], "labels": []}]
    bad = [
        {"words": ["a", None], "labels": [0, 0]},
        {"words": ["a"], "labels": [0, 1]},
        {"words": ["a"], "labels": [2**31]},
    ]
    write_lines(space.corpus / "a.jsonl", rows + bad)
    (space.corpus / "b.csv").write_text(
        'words,labels\n"[""New York"", """", ""ist""]","[1, 2, 0]"\n'
    )
    reference = reference_for(ROBERTA)
    reference.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    reference.save(str(space.tokenizer))
    flags = (
        "--words-column",
        "words",
        "--word-labels",
        "labels",
        "--add-prefix-space",
        "--shard-size",
        "1MB",
        "--max-bad-rows",
        3,
        "--max-unknown-rate",
        1,
    )
    assert "a.jsonl, row 2: 'words' is not a list of words" in space.run(*flags).stderr
    assert space.run(*flags, "--on-bad-row", "skip").json["rows_skipped"] == 3

    reference.pre_tokenizer.add_prefix_space = True
    expected = reference.encode(rows[0]["words"], is_pretokenized=True)
    labels = [-100] * len(expected)
    labels[expected.word_ids.index(0)], labels[expected.word_ids.index(2)] = 1, 0
    first, _, last = rows_of(space)
    assert (first["input_ids"], first["labels"]) == (expected.ids, labels) and first == last
    assert verified(space, 3)
    assert (
        space.run(
            *flags,
            "--on-bad-row",
            "skip",
            "--restart",
            "--truncation",
            "--max-length",
            5,
            "--overflow",
        ).code
        == 0
    )
    assert verified(space, 3)


@needs_shared
def test_a_prefix_space_as_in_transformers(space, tmp_path):
    from transformers import RobertaTokenizer

    from tokshard.engine.files import read_tokenizer

    (model := tmp_path / "model").mkdir()
    (model / "tokenizer.json").write_bytes(
        read_tokenizer(next(SHARED.glob("tokenizers/*/roberta-base.json.gz"))).data
    )
    words = [["Hello", "New York", ",", " x"]]
    space.add("a", texts=[""], words=words)
    assert space.run("-t", model, "--words-column", "words", "--add-prefix-space").code == 0
    theirs = RobertaTokenizer.from_pretrained(model, add_prefix_space=True)
    expected = theirs(words[0], is_split_into_words=True, return_offsets_mapping=True)
    assert rows_of(space) == [json.loads(json.dumps(dict(expected)))]


def test_targets_are_cut_and_padded_apart_from_their_texts(space):
    targets = ["der", "der die das und so weiter", "", "die das"]
    texts = space.add("a", shards=1, to=[{"de": each} for each in targets])
    flags = (
        "-t",
        ROBERTA,
        "--target-column",
        "to.de",
        "--target-max-length",
        6,
        "--padding",
        "longest",
        "--no-truncation",
        "--max-unknown-rate",
        1,
    )
    assert space.run(*flags).json["targets_truncated"] >= 1
    reference = reference_for(ROBERTA)
    reference.enable_padding(pad_id=reference.token_to_id("<pad>"))
    assert space.ids() == [each.ids for each in reference.encode_batch(texts)]
    reference.enable_truncation(6)
    encoded = reference.encode_batch(targets)
    expected = [
        [id if real else -100 for id, real in zip(e.ids, e.attention_mask, strict=True)]
        for e in encoded
    ]
    assert [row["labels"] for row in rows_of(space)] == expected
    assert verified(space, 4)


@pytest.mark.parametrize("unit", ["char", "byte"])
def test_window_text_runs_from_a_windows_first_token_to_its_last(space, unit):
    texts = space.add("a", shards=2)
    flags = ("--max-length", 5, "--overflow", "--stride", 2, "--offset-unit", unit)
    assert space.run(*flags, "--columns", "window_text").code == 0
    reference = reference_for(space.tokenizer)
    reference.enable_truncation(5, stride=2)
    firsts = zip(texts, reference.encode_batch(texts), strict=True)
    windows = [(text, each) for text, first in firsts for each in [first, *first.overflowing]]
    assert [row["window_text"] for row in rows_of(space)] == [
        t[w.offsets[0][0] : w.offsets[-1][1]] for t, w in windows
    ]


@pytest.mark.parametrize(
    "flags",
    [
        ["--where", "len(text) > 40"],
        ["--min-tokens", "9"],
        ["--text-format", "a {text}"],
        ["--target-column", "text", "--eos", "none"],
        ["--no-keep-splits"],
    ],
)
def test_ranks_give_the_same_bytes_and_a_rerun_checks_the_setting(space, flags):
    space.add("a", shards=4)
    for rank in (1, 0):
        assert space.run(*flags, "--rank", rank, "--world-size", 2).code == 0
    assert published(space.out) == space.fresh(*flags)
    assert space.run(*flags).shards == (0, 0, 4)
    assert f"{flags[0].replace('no-', '')}: the output has" in space.run(*flags[2:]).stderr


@pytest.mark.parametrize("format", ["{text}" + " " * 100_000, "{text}" * 1000], ids=range(2))
def test_a_long_format_is_composed_a_few_rows_at_a_time(space, format):
    write_lines(space.corpus / "a.jsonl", [{"text": "red".ljust(100)}] * 200)
    (rows,) = load(space.corpus, text_format=format).batches
    composed = Text(job_for("a", text_format=format)).compose_in_batches(rows, Tally(), print)
    sizes = [each.passage.texts[0].nbytes for each in composed]
    assert sum(sizes) > 2 * 10**7 and max(sizes) < 5 * 10**6
    result = tokshard(
        "count", space.corpus, "-t", space.tokenizer, "--text-format", format, "--json"
    )
    assert result.json["tokenizers"][str(space.tokenizer)]["tokens"] == 200 * format.count("{")


def test_one_long_value_does_not_widen_every_line_of_a_count(space):
    values = ["x" * 50_000, *map(str, range(100))]
    write_lines(space.corpus / "a.jsonl", [{"text": "red", "by": value} for value in values])
    result = tokshard("count", space.corpus, "-t", space.tokenizer, "--by", "by", "--workers", 1)
    assert values[0] in result.stdout and len(result.stdout) < 100_000


@pytest.mark.parametrize("by_numpy", [False, True])
def test_words_and_labels_in_a_csv_that_pandas_wrote(space, by_numpy):
    frame = pd.DataFrame({"words": [["red", "fox"], ["the"]], "tags": [[1, 0], [5]]})
    if by_numpy:
        frame.to_parquet(space.root / "a.parquet")
        frame = pd.read_parquet(space.root / "a.parquet")
    frame.to_csv(space.corpus / "a.csv")
    assert space.run("--words-column", "words", "--word-labels", "tags").code == 0
    assert space.ids() == space.reference_ids(["red fox", "the"])
    assert [row["labels"] for row in rows_of(space)] == [[1, 0], [5]]
