"""A run harms no file that it did not write."""

import pytest

from support.command import MEGATRON, files_in, tokshard


@pytest.mark.parametrize("name", ["permits", "drafts", "receipts", "sidecars", "surveys", "leases"])
def test_the_files_behind_a_link_in_the_state_folder_stay(space, name):
    space.add("a")
    theirs = space.root / "theirs"
    theirs.mkdir()
    for file in ("notes.txt", "plan.json", "thesis.draft", "run.lock"):
        (theirs / file).write_text("mine")
    before = files_in(theirs)
    (space.out / ".state").mkdir(parents=True)
    (space.out / ".state" / name).symlink_to(theirs)
    assert space.run().code == space.run("--restart", "--lease").code == 0
    assert files_in(theirs) == before


@pytest.mark.parametrize("name", ["skipped-rows.jsonl", "prefixes.txt"])
def test_a_users_file_with_the_name_of_one_of_our_lists_stays(space, name):
    space.add("a")
    space.run()
    (space.out / name).write_text('{"mine": true}\n')
    space.add("b")
    assert space.run().code == space.run("--restart").code == 0
    (space.corpus / "c.jsonl").write_text('{"text": "red"}\nnot JSON\n')
    result = space.run("--on-bad-row", "skip", *MEGATRON, "--restart")
    assert (result.code, space.complete) == (2, False)
    assert name in result.stderr
    assert (space.out / name).read_text() == '{"mine": true}\n'


@pytest.mark.parametrize(
    "name", ["corpus/a.parquet", "tokenizer.json", "out/manifest.json", "link"]
)
def test_a_log_file_that_is_one_of_the_jobs_files_is_refused(space, name):
    space.add("a")
    space.run()
    (space.root / "link").symlink_to(space.corpus / "a.parquet")
    before = files_in(space.root)
    assert space.run("--log-file", space.root / name).code == 2
    assert files_in(space.root) == before


def test_a_log_may_lie_among_the_inputs_or_be_shared(space):
    space.add("a")
    (space.root / "cron.log").write_text("another job's line\n")
    for log in (space.root / "cron.log", space.corpus / "log.txt", space.corpus / "log.txt"):
        assert space.run("--log-file", log).code == 0


def test_megatrons_cache_folders_are_no_damage(space):
    space.add("a", shards=1)
    space.run(*MEGATRON)
    cache = space.out / "data/part-000000-000000/cache/GPTDataset_indices/notes.txt"
    cache.parent.mkdir(parents=True)
    cache.write_text("theirs")
    assert tokshard("verify", space.out).code == 0
    assert space.run(*MEGATRON).shards == (0, 0, 1)
    index = cache.with_name(f"{'0' * 32}-GPTDataset-train-document_index.npy")
    index.write_text("of the old part")
    space.add("a", shards=1, seed="changed")
    assert space.run(*MEGATRON).json["warnings"] == []
    assert (cache.exists(), index.exists()) == (True, False)
