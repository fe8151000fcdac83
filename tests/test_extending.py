"""A new stage and a new kind of example need no change to any other package."""

import pytest

import tokshard
from support import command
from support.sets import read_rows
from support.toys import Echo, EchoJob, Reverse, Reversing
from tokshard import examples
from tokshard.runner.attempt import run_from_python


def test_a_stage_gets_workers_resume_and_the_reports(space):
    texts = space.add("a", shards=3)
    assert space.run().code == 0
    output = space.root / "reversed"
    job = Reverse(source=str(space.out), output=output, workers=2)
    assert run_from_python(Reversing(job)).shards_run == 3

    min(output.glob("data/*")).unlink()
    summary = run_from_python(stage := Reversing(job))
    assert (summary.shards_run, summary.shards_reused) == (1, 2)
    expected = [ids[::-1] for ids in space.reference_ids(texts)]
    assert tokshard.load(output)["input_ids"] == expected
    assert stage.longest == max(map(len, expected))
    for report in ("status", "verify", "stats", "show"):
        assert command.tokshard(report, output).code == 0


def test_a_kind_gets_shaping_mixing_and_the_reports(space, monkeypatch):
    monkeypatch.setattr(examples, "KINDS", [Echo, *examples.KINDS])
    texts = space.add("a")
    places = {"inputs": space.corpus, "tokenizer": space.tokenizer, "output": space.out}
    with pytest.raises(tokshard.UsageError, match="--echo-column cannot go with --pair-column"):
        tokshard.run(EchoJob(**places, echo_column="text", pair_column="text"))
    tokshard.run(EchoJob(**places, echo_column="text", padding="longest", pad_id=0, eos="none"))

    mixed = space.root / "set"
    tokshard.mix(tokshard.Mix(sources=space.out, output=mixed, shuffle=False))
    rows = [(row["input_ids"], row["labels"]) for row in read_rows(mixed)]
    assert rows == [(ids, ids + ids) for ids in space.reference_ids(texts)]
    shown = command.tokshard("show", mixed, "--json").json
    assert shown["target"] == f"{texts[0]} {texts[0]}"
