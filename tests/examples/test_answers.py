"""`--answer-column`, against the reference's own way from a character to its token."""

import random

import pandas as pd
import pytest
import tokenizers

import tokshard
from support.chats import write_lines
from support.shaped import starter

CONTEXT = "Swifts sleep on the wing."
SWIFTS = {"text": ["sleep"], "answer_start": [7]}


def run(input, tokenizer="wordlevel-chars", **options):
    columns = {"text_column": "question", "pair_column": "context", "answer_column": "answers"}
    output, tokenizer = input.parent / "out", starter(tokenizer)
    job = {"inputs": input, "tokenizer": tokenizer, "output": output, "max_unknown_rate": 1}
    tokshard.run(tokshard.Job(**job, workers=1, **{"padding": "none"} | columns | options))
    return tokshard.load(output)


def rows_with(*answers):
    return [{"question": "Who?", "context": CONTEXT, "answers": each} for each in answers]


@pytest.mark.parametrize("unit", ["char", "byte"])
@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("tokenizer", ["wordlevel-chars", "bpe-chat-markers"])
def test_each_window_points_at_the_whole_answer_or_at_its_first_token(
    tmp_path, tokenizer, side, unit
):
    rng, rows = random.Random(0), []
    for _ in range(30):
        words = rng.choices(["apa", "yang", "déjà", "a", "dan"], k=rng.randint(1, 12))
        first = rng.randrange(len(words))
        text, start = (
            " ".join(words[first:][: rng.randint(1, 3)]),
            len(" ".join([*words[:first], ""])),
        )
        answers = {"text": [text], "answer_start": [start]}
        rows.append(
            {"question": "apa " * rng.randint(0, 2), "context": " ".join(words), "answers": answers}
        )
    shape = {"max_length": 24, "overflow": True, "stride": 5, "padding": "max-length"}
    input = write_lines(tmp_path / "a.jsonl", rows)
    dataset = run(input, tokenizer, **shape, padding_side=side, offset_unit=unit)

    reference, expected = tokenizers.Tokenizer.from_file(str(starter(tokenizer))), []
    reference.no_padding()
    for row in rows:
        (text,), (start,) = row["answers"].values()

        stop = start + len(text)

        def answer_in(encoding, start=start, stop=stop):
            tokens = enumerate(zip(encoding.sequence_ids, encoding.offsets, strict=True))
            return [at for at, (second, (a, b)) in tokens if second and a < stop and b > start]

        reference.no_truncation()
        count = len(answer_in(reference.encode(row["question"], row["context"])))
        reference.enable_truncation(24, stride=5, strategy="only_second")
        encoding = reference.encode(row["question"], row["context"])
        for window in (encoding, *encoding.overflowing):
            found, shift = answer_in(window), (24 - len(window)) * (side == "left")
            ends = (found[0], found[-1]) if len(found) == count else (0, 0)
            expected.append((ends[0] + shift, ends[1] + shift))
    assert [*zip(dataset["start_positions"], dataset["end_positions"], strict=True)] == expected
    assert len(expected) > len(rows)


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
def test_the_forms_of_an_answer(tmp_path, suffix):
    rows = rows_with(
        SWIFTS,
        {"text": [" sleep ", "wing"], "answer_start": [6, 20]},
        {"text": "sleep", "answer_start": 7},
        [{"text": "sleep", "answer_start": 7}],
        {"text": [], "answer_start": []},
        [],
    )
    input = write_lines(tmp_path / f"a.{suffix}", rows)
    if suffix == "csv":
        pd.DataFrame(rows).to_csv(input, index=False)
    dataset = run(input)
    spans = [
        (
            row["offset_mapping"][row["start_positions"]][0],
            row["offset_mapping"][row["end_positions"]][1],
        )
        for row in dataset
    ]
    assert spans[:4] == [(7, 12)] * 4
    assert dataset["start_positions"][4:] == dataset["end_positions"][4:] == [0, 0]


@pytest.mark.parametrize(
    ("answers", "why"),
    [
        (
            {"text": ["sleep"], "answer_start": [8]},
            "at character 8, where the second text has 'leep '",
        ),
        ({"text": ["sleep"], "answer_start": [10**15]}, "where the second text has ''"),
        ({"text": ["sleep"], "answer_start": []}, "is not like"),
        ("sleep", "is not like"),
        (None, "is not like"),
    ],
)
def test_an_answer_that_is_not_where_it_says_is_a_bad_row(tmp_path, answers, why):
    with pytest.raises(tokshard.DataError, match=f"row 1: 'answers' .*{why}"):
        run(write_lines(tmp_path / "a.jsonl", rows_with(SWIFTS, answers)))


@pytest.mark.parametrize("options", [{"pair_column": None}, {"pack": "concat", "max_length": 8}])
def test_an_answer_needs_a_pair_in_a_row_of_its_own(tmp_path, options):
    with pytest.raises(tokshard.UsageError, match="--answer-column"):
        run(write_lines(tmp_path / "a.jsonl", rows_with(SWIFTS)), **options)
