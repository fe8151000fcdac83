import pytest

from support.command import fingerprint
from support.stops import write_model


def test_plan_writes_nothing_and_foresees_the_run(space):
    space.add("a", shards=20)
    plan = space.run(command="plan").json
    assert not space.out.exists()
    summary = space.run().json
    assert (plan["shards_total"], plan["shards_to_run"], plan["shards_reused"]) == (20, 20, 0)
    assert plan["estimated_tokens"] == pytest.approx(summary["tokens"], rel=0.35)
    size = sum(part.stat().st_size for part in space.parts())
    assert plan["estimated_output_bytes"] == pytest.approx(size, rel=0.35)


def test_plan_shows_what_a_rerun_would_reuse_and_remove(space):
    space.add("a")
    space.add("b")
    space.run()
    space.add("b", shards=3, seed="changed")
    before = fingerprint(space.out)
    plan = space.run(command="plan").json
    assert (plan["shards_to_run"], plan["shards_reused"], plan["files_to_remove"]) == (3, 2, 2)
    assert "5: 3 to run, 2 to reuse" in space.run("--no-json", command="plan").stdout
    assert space.run("--restart", command="plan").json["shards_reused"] == 0
    assert space.run("--max-length", "4", command="plan").code == 2
    assert fingerprint(space.out) == before


def test_plan_foresees_a_stop_at_the_tokenizer_files_limit(space):
    write_model(space.tokenizer, limit=4)
    space.add("a", texts=["a red fox"])
    assert "a run would stop. Pass --truncation" in space.run(command="plan").stderr
    assert "would stop" not in space.run("--truncation", command="plan").stderr
