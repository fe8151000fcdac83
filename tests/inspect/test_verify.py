import json
import sys

import pytest

from support.command import sentences, tokshard
from support.paths import ROOT
from tokshard.engine.tokenizer import Tokenizer
from tokshard.shaping import resolving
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
