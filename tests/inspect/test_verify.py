import json
import sys

import pyarrow.compute as pc
import pytest

from support.command import sentences, tokshard
from support.paths import ROOT
from tokshard.engine.tokenizer import Tokenizer
from tokshard.shaping import resolving
from tokshard.shaping.block import Block
from tokshard.shaping.padding import Padding

ROBERTA = ROOT / "configs/tokenizers/bpe-fraktur-roberta.json"
OPTIONS = [
    "",
    "--max-length 9 --padding longest --padding-side left --offset-unit byte",
    "--max-length 9 --overflow --stride 2 --no-special-tokens --eos </s>",
    "--max-length 12 --pair-column second --columns input_ids,token_type_ids",
    "--max-length 16 --pack concat --eos </s>",
    "--max-length 16 --pack best-fit --format arrow",
    "--format megatron --eos <s>",
]


def verify(space, *flags):
    return tokshard("verify", space.out, "--json", *flags)


@pytest.mark.parametrize("options", OPTIONS)
def test_a_sample_passes_on_right_ids_and_fails_on_wrong_ones(space, monkeypatch, options):
    space.add("a", texts=[None, *sentences("a", 7)], second=sentences("b", 8))
    flags = ["-t", ROBERTA, "--max-unknown-rate", 1, *options.split()]
    assert space.run(*flags).code == 0
    result = verify(space, "--sample", "100")
    assert (result.code, result.json["rows_compared"]) == (0, 8), result.stdout

    def off_by_one(*arguments, tokenize=Tokenizer.tokenize, **named):
        tokens = tokenize(*arguments, **named)
        tokens.ids[:] += 1
        return tokens

    monkeypatch.setattr(Tokenizer, "tokenize", off_by_one)
    assert space.run(*flags, "--restart").code == 0
    assert verify(space).code == 0
    result = verify(space, "--sample", "100")
    assert result.code == 1
    assert "input_ids differs from the reference" in result.json["problems"][0]


def test_a_sample_steps_over_skipped_rows(space):
    (space.corpus / "a.jsonl").write_bytes(b'{"text": "red"}\n{"text": "\xff"}\n{"text": "fox"}\n')
    space.run("--on-bad-row", "skip", "--shard-size", "1MB")
    result = verify(space, "--sample", "9")
    assert (result.code, result.json["rows_compared"]) == (0, 2)


def test_a_sample_says_when_it_cannot_be_taken(space, monkeypatch):
    space.add("a", shards=1)
    space.run()
    space.add("a", seed="changed")
    result = verify(space, "--sample", "2")
    assert (result.code, "is not compared" in result.stderr) == (1, True)
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    result = verify(space, "--sample", "2")
    assert (result.code, result.json["rows_compared"]) == (1, 0)
    assert "tokshard[verify]" in result.json["warnings"][0]
    assert tokshard("verify", space.out, "--sample", "2").stdout.count("no row was compared") == 1
    assert verify(space).code == 0


@pytest.mark.parametrize("wrong", [{"left": True}, {"multiple": 16}, {"batch_size": 1}])
def test_a_sample_does_not_trust_our_own_padding(space, monkeypatch, wrong):
    space.add("a")
    monkeypatch.setattr(
        resolving, "Padding", type("Wrong", (Padding,), {"__init__": spoiled(wrong)})
    )
    space.run("--padding", "longest")
    assert verify(space, "--sample", "8").code == 1


def spoiled(wrong):
    return lambda self, **right: Padding.__init__(self, **right | wrong)


def test_an_unfinished_output_does_not_pass(space):
    space.add("a")
    space.run("--rank", "0", "--world-size", "2")
    result = verify(space)
    assert (result.code, result.json["status"]) == (1, "incomplete")


def test_a_manifest_with_wrong_counts_does_not_pass(space):
    space.add("a")
    space.run()
    path = space.out / "manifest.json"
    manifest = json.loads(path.read_text())
    manifest["parts"][0]["counts"]["tokens"] += 1
    path.write_text(json.dumps(manifest))
    totals, part = verify(space).json["problems"]
    assert "its totals" in totals
    assert "ids, and should have" in part
    path.write_text("{")
    assert verify(space).code == 1
    assert space.run().code == verify(space).code == 0


@pytest.mark.parametrize(
    "options",
    [
        "--label-column topic --max-length 9 --overflow",
        "--words-column words --word-labels tags",
        "--words-column words --word-labels tags --pack best-fit --max-length 64 --eos </s>",
        "--pair-column second --answer-column answers --padding longest --padding-side left",
    ],
)
def test_a_sample_fails_on_a_wrong_class_or_position(space, monkeypatch, options):
    second = sentences("b", 4)
    answers = [{"text": [text.split()[0]], "answer_start": [0]} for text in second]
    columns = {"words": [["red", "fox"]] * 4, "tags": [["O", "B"]] * 4, "topic": [*"abab"]}
    space.add("a", texts=sentences("a", 4), second=second, answers=answers, **columns)
    flags = ["-t", ROBERTA, "--max-unknown-rate", 1, *options.split()]
    assert space.run(*flags).code == 0
    assert verify(space, "--sample", "9").json["rows_compared"] == 4

    def with_zeros(block, schema, to_batch=Block.to_batch):
        names = {"labels", "end_positions"}
        block.per_token.update({n: 0 * block.per_token[n] for n in names & {*block.per_token}})
        block.per_row.update({n: pc.negate(block.per_row[n]) for n in names & {*block.per_row}})
        return to_batch(block, schema)

    monkeypatch.setattr(Block, "to_batch", with_zeros)
    assert space.run(*flags, "--restart").code == 0
    problem = verify(space, "--sample", "9").json["problems"][0]
    assert "labels differs" in problem or "end_positions differs" in problem


@pytest.mark.parametrize("packing", ["", "--pack concat --max-length 9 --eos </s>"])
def test_rows_with_no_column_to_compare_do_not_count_as_compared(space, packing):
    space.add("a", shards=1)
    assert (
        space.run(
            "-t", ROBERTA, "--max-unknown-rate", 1, "--columns", "length", *packing.split()
        ).code
        == 0
    )
    assert verify(space, "--sample", "9").json["status"] == "not_compared"
