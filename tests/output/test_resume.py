"""What a rerun does when the inputs, the settings or the output have changed."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from support.command import WORDS, fingerprint, published, tokshard, write_tokenizer
from tokshard.storage.local import LocalStore


@pytest.fixture
def done(space):
    """A complete output of the inputs b and d, with two shards each."""
    space.texts = {name: space.add(name) for name in "bd"}
    assert space.run().shards == (0, 4, 0)
    return space


def holds(space, *texts):
    return space.ids() == space.reference_ids([text for some in texts for text in some])


def refused(space, *flags, code=2):
    before = fingerprint(space.out)
    result = space.run(*flags)
    assert result.code == code, result.stderr
    assert fingerprint(space.out) == before
    return result.stderr


def test_parts_are_in_input_order_and_do_not_depend_on_the_place(done):
    assert holds(done, *done.texts.values())
    assert published(done.out) == done.fresh("--workers", "3")


def test_nothing_changed_reads_no_input_and_loads_no_engine(done):
    before = fingerprint(done.out)
    script = (
        "import sys; from tokshard.cli import main; opened = []\n"
        "sys.addaudithook(lambda event, args: event == 'open' and opened.append(str(args[0])))\n"
        "code = main(sys.argv[1:])\n"
        "assert not [path for path in opened if path.endswith('.parquet')], opened\n"
        "assert 'tokshard.runner.pool' not in sys.modules and 'pandas' not in sys.modules\n"
        "sys.exit(code)"
    )
    cache = done.root / "cache"
    environment = os.environ | {"TOKSHARD_CACHE": str(cache)}
    command = [sys.executable, "-c", script, *done.arguments()]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["shards_reused"] == 4
    assert not cache.exists()
    assert fingerprint(done.out) == before


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--max-length", "5"], "--max-length: the output has the default, this run has 5"),
        (["--shard-size", "2MB"], "--shard-size: the output has 1, this run has 2000000"),
        (["--format", "arrow"], "--format: the output has 'parquet', this run has 'arrow'"),
        (["--no-special-tokens"], "--special-tokens: the output has it on, this run has it off"),
        (["--keep", "text"], "--keep: the output has none, this run has text"),
    ],
)
def test_a_changed_setting_is_refused_until_restart(done, flags, message):
    assert message in refused(done, *flags)
    result = done.run(*flags, "--restart")
    assert (result.code, result.json["shards_reused"]) == (0, 0)
    assert published(done.out) == done.fresh(*flags)


def test_options_that_leave_the_bytes_alone_may_change(done):
    columns = "input_ids,attention_mask,offset_mapping"
    assert done.run("--on-bad-row", "skip", "--columns", columns, "--quiet").shards == (0, 0, 4)


def test_a_changed_tokenizer_is_refused_until_restart(done):
    old = json.loads((done.out / "manifest.json").read_text())["settings"]["tokenizer_digest"]
    write_tokenizer(done.tokenizer, WORDS[::-1])
    message = refused(done)
    assert done.run("--restart").shards == (0, 4, 0)
    new = json.loads((done.out / "manifest.json").read_text())["settings"]["tokenizer_digest"]
    assert old[:12] in message
    assert new[:12] in message
    assert holds(done, *done.texts.values())


def test_a_tokenizer_that_was_only_saved_again_or_moved_is_the_same(done):
    content = json.loads(done.tokenizer.read_text())
    done.tokenizer = done.root / "elsewhere.json"
    done.tokenizer.write_text(json.dumps(content, sort_keys=True))
    added = done.add("e")
    assert done.run().shards == (0, 2, 4)
    assert holds(done, *done.texts.values(), added)


def test_a_changed_eos_in_the_models_config_is_refused(space):
    space.add("a")
    config = space.root / "tokenizer_config.json"
    config.write_text('{"eos_token": "</s>"}')
    assert space.run("--eos", "auto").code == 0
    config.write_text('{"eos_token": "red"}')
    assert "the output has 1, this run has 2" in refused(space, "--eos", "auto")


def test_an_added_input_is_all_that_is_tokenized(done):
    before = {part: part.stat().st_ctime_ns for part in done.parts()}
    first = done.add("a")
    assert done.run().shards == (0, 2, 4)
    assert holds(done, *done.texts.values(), first)
    assert all(part.stat().st_ctime_ns == time for part, time in before.items())


@pytest.mark.parametrize("shards", [0, 1, 2, 3])
def test_a_changed_input_is_replaced_even_with_its_old_time(done, shards):
    path = done.corpus / "b.parquet"
    status = path.stat()
    texts = done.add("b", shards, seed="changed")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert done.run(*["--prune"] * (shards == 0)).shards == (0, shards, 2)
    assert holds(done, texts, done.texts["d"])
    assert published(done.out) == done.fresh()


def test_a_change_that_keeps_size_and_time_is_seen(space):
    path = space.corpus / "a.jsonl"
    path.write_text('{"text": "red fox"}\n')
    space.run("--shard-size", "1MB")
    status = path.stat()
    path.write_text('{"text": "fox red"}\n')
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert space.run("--shard-size", "1MB").shards == (0, 1, 0)
    assert holds(space, ["fox red"])


def test_a_touched_input_or_a_copied_output_is_reused(done):
    (done.corpus / "b.parquet").touch()
    done.out = shutil.copytree(done.out, done.root / "copy")
    assert done.run().shards == (0, 0, 4)


def test_a_gone_input_stays_until_pruned(done):
    (done.corpus / "b.parquet").unlink()
    for _ in range(2):
        assert "b.parquet (gone). Pass --prune to drop them, or --no-prune" in refused(done)
        assert done.run("--no-prune").shards == (0, 0, 4)
        assert holds(done, *done.texts.values())
    assert done.run("--prune").shards == (0, 0, 2)
    assert holds(done, done.texts["d"])
    assert tokshard("verify", done.out).code == 0


@pytest.mark.parametrize("name", ["b.parquet", "b.*"])
def test_a_gone_input_may_still_be_named(done, name):
    def run(*flags, names=(name, "d.parquet")):
        command, _, *options = done.arguments(*flags)
        return tokshard(command, *(done.corpus / each for each in names), *options)

    (done.corpus / "b.parquet").unlink()
    assert "b.parquet (gone)" in run().stderr
    assert run("--no-prune").shards == (0, 0, 4)
    # A name that the output never knew is a mistake, and so is a job with nothing left.
    assert run(names=("c.parquet", "d.parquet")).code == run("--prune", names=[name]).code == 2
    assert run("--prune").shards == (0, 0, 2)
    assert holds(done, done.texts["d"])


def test_a_gone_input_that_is_half_done_is_an_error(done):
    done.parts()[0].unlink()
    (done.corpus / "b.parquet").unlink()
    result = done.run("--no-prune")
    assert result.code == 1
    assert "b.parquet is gone, and is needed to write 1 part of its 2" in result.stderr
    assert not done.complete
    assert done.run("--prune").code == 0
    assert holds(done, done.texts["d"])


def test_a_gone_input_that_was_never_begun_is_forgotten(done):
    done.add("e")
    assert done.run("--time-limit", "0").code == 75
    assert not done.complete
    (done.corpus / "e.parquet").unlink()
    assert done.run().shards == (0, 0, 4)
    assert published(done.out) == done.fresh()


@pytest.mark.parametrize("move", [shutil.move, shutil.copytree])
def test_a_moved_folder_is_reused_and_not_doubled(done, move):
    move(done.corpus, done.root / "mounted")
    done.corpus = done.root / "mounted"
    changed = done.add("d", seed="changed")
    assert done.run().shards == (0, 2, 2)
    assert holds(done, done.texts["b"], changed)
    assert published(done.out) == done.fresh()


def test_a_folder_that_may_have_moved_is_refused_until_pruned(done):
    shutil.rmtree(done.corpus)
    done.corpus = done.root / "mounted"
    texts = done.add("b", seed="changed")
    assert "Pass --prune" in refused(done)
    assert "has the same name" in refused(done, "--no-prune")
    assert done.run("--prune").code == 0
    assert holds(done, texts)


def test_a_changed_input_that_is_reached_through_a_link_is_not_doubled(space):
    space.add("a")
    space.run()
    changed = space.add("a", seed="changed")
    (space.root / "link").symlink_to(space.corpus)
    space.corpus = space.root / "link"
    assert space.run().shards == (0, 2, 0)
    assert holds(space, changed)


def test_a_spool_folder_may_reuse_file_names(space):
    monday = space.add("monday/news")
    space.run()
    shutil.rmtree(space.corpus / "monday")
    tuesday = space.add("tuesday/news")
    assert space.run("--no-prune").shards == (0, 2, 2)
    assert holds(space, monday, tuesday)


def test_an_input_moved_over_another_is_there_once(done):
    (done.corpus / "d.parquet").replace(done.corpus / "b.parquet")
    assert done.run().shards == (0, 0, 2)
    assert holds(done, done.texts["d"])


def test_a_renamed_input_is_redone_if_its_name_is_written(space):
    flags = ("--columns", "input_ids,source_file")
    space.add("a")
    space.run(*flags)
    (space.corpus / "a.parquet").rename(space.corpus / "b.parquet")
    assert space.run(*flags).shards == (0, 2, 0)
    assert published(space.out) == space.fresh(*flags)


def test_inputs_with_equal_content_are_both_tokenized(done):
    shutil.copy(done.corpus / "b.parquet", done.corpus / "a.parquet")
    result = done.run()
    assert result.shards == (0, 2, 4)
    assert "the same content" in result.stderr
    assert holds(done, *done.texts.values(), done.texts["b"])


def test_a_kept_column_has_one_type_in_all_parts(space):
    space.add("a", texts=["red"], score=[1])
    space.run("--keep", "score")
    space.add("b", texts=["fox"], score=[None])
    assert space.run("--keep", "score").shards == (0, 1, 1)
    space.add("c", texts=["sees"], score=[0.5])
    result = space.run("--keep", "score")
    assert result.shards == (0, 3, 0)
    assert "(score: int64) to (score: double)" in result.stderr
    assert published(space.out) == space.fresh("--keep", "score")


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-20])


def flip_a_bit(path):
    status, content = path.stat(), bytearray(path.read_bytes())
    content[len(content) // 3] ^= 1
    path.write_bytes(content)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize("format", ["parquet", "arrow", "megatron"])
@pytest.mark.parametrize("damage", [os.unlink, cut_short, flip_a_bit])
def test_a_damaged_part_is_found_and_repaired(space, format, damage):
    space.add("a", shards=3)
    flags = ("--format", format, "--eos", "</s>")
    space.run(*flags)
    expected = published(space.out)
    part = space.parts()[1]
    damage(part)
    result = tokshard("verify", space.out)
    assert result.code == 1
    assert str(part) in result.stdout
    assert space.run(*flags).shards == (0, 1, 2)
    assert published(space.out) == expected
    assert tokshard("verify", space.out).code == 0


def test_rot_that_leaves_no_trace_is_repaired_once_verify_has_seen_it(done, monkeypatch):
    monkeypatch.setattr(LocalStore, "part_stamp", lambda *_: "constant")
    assert done.run().shards == (0, 0, 4)
    expected = published(done.out)
    flip_a_bit(done.parts()[2])
    assert done.run().shards == (0, 0, 4)
    for _ in range(2):
        assert tokshard("verify", done.out).code == 1
    assert tokshard("status", done.out, "--json").json["shards_finished"] == 3
    assert done.run().shards == (0, 1, 3)
    assert published(done.out) == expected
    assert tokshard("verify", done.out).code == 0


@pytest.mark.parametrize("name", ["manifest.json", "README.md", ".state/tokenizer.json"])
def test_a_lost_description_is_restored(done, name):
    content = (done.out / name).read_bytes()
    (done.out / name).unlink()
    assert done.run().shards == (0, 0, 4)
    assert (done.out / name).read_bytes() == content


def test_an_input_that_is_cut_short_takes_the_manifest_away(done):
    expected, path = published(done.out), done.corpus / "d.parquet"
    whole = path.read_bytes()
    cut_short(path)
    result = done.run()
    assert result.code == 1
    assert "d.parquet" in result.stderr
    assert not done.complete
    path.write_bytes(whole)
    assert done.run().shards == (0, 0, 4)
    assert published(done.out) == expected


def test_a_plan_with_one_wrong_digit_is_not_followed(done):
    plan = done.out / ".state/plan.json"
    plan.write_bytes(plan.read_bytes().replace(b'"start":1', b'"start":0', 1))
    assert "does not match its checksum" in refused(done, code=1)


def test_a_damaged_or_lost_state_needs_a_restart(done):
    expected = published(done.out)
    cut_short(done.out / ".state/plan.json")
    assert "plan.json is damaged" in refused(done, code=1)
    assert done.run("--restart").shards == (0, 4, 0)
    shutil.rmtree(done.out / ".state")
    assert tokshard("verify", done.out).code == 0
    assert "has lost its .state folder" in refused(done)
    assert done.run("--restart").shards == (0, 4, 0)
    assert published(done.out) == expected


@pytest.mark.parametrize(
    "name", ["notes.txt", "README.md", "manifest.json", "data/part-000000-000000.parquet"]
)
@pytest.mark.parametrize("flags", [[], ["--restart"]])
def test_someone_elses_folder_is_refused(space, name, flags):
    space.add("a")
    (space.out / name).parent.mkdir(parents=True)
    (space.out / name).write_text("{}")
    assert name in refused(space, *flags)
    assert not (space.out / ".state").exists()


@pytest.mark.parametrize("name", ["mine.parquet", "part-000009-000000.parquet", ".hidden.parquet"])
def test_a_stranger_among_the_parts_is_refused(done, name):
    shutil.copy(done.parts()[0], done.out / "data" / name)
    assert name in refused(done)
    assert name in refused(done, "--restart")
    assert name in tokshard("verify", done.out).stdout
    shutil.rmtree(done.out / ".state")
    assert name in refused(done, "--restart")


def test_files_beside_the_parts_and_an_edited_card_survive_a_restart(done):
    card = (done.out / "README.md").read_text() + "Licence: ours.\n"
    theirs = {"notes.txt": "mine", ".state/drafts/notes.txt": "mine", "README.md": card}
    for name, text in theirs.items():
        (done.out / name).write_text(text)
    assert done.run("--restart").shards == (0, 4, 0)
    assert {name: (done.out / name).read_text() for name in theirs} == theirs


def test_an_output_inside_the_input_is_not_read(space):
    texts = space.add("a")
    space.out = space.corpus / "tokens"
    assert space.run("--keep", "text").shards == (0, 2, 0)
    assert space.run("--keep", "text").shards == (0, 0, 2)
    assert holds(space, texts)


def test_ranks_in_any_order_then_another_world_size_or_none(space):
    space.add("a", shards=12)
    assert space.run("--rank", "3", "--world-size", "4").shards == (0, 3, 0)
    second = space.run("--rank", "0", "--world-size", "3")
    assert second.shards == (0, 3, 1)
    assert (second.json["status"], second.json["shards_total"]) == ("share_complete", 12)
    assert not space.complete
    assert space.run().shards == (0, 6, 6)
    assert published(space.out) == space.fresh()


def test_a_rank_warns_when_it_undoes_the_work_of_one_that_has_ended(space):
    space.add("a", shards=4)
    ranks = [("--rank", rank, "--world-size", 2) for rank in (0, 1)]
    assert space.run(*ranks[0]).json["warnings"] == []
    space.add("a", shards=4, seed="changed")
    assert "changed since other ranks began" in space.run(*ranks[1]).json["warnings"][0]
    assert not space.complete
    assert space.run(*ranks[0]).shards == (0, 2, 0)
    assert published(space.out) == space.fresh()


def test_ranks_prune_and_add_in_one_round(done):
    (done.corpus / "b.parquet").unlink()
    added = done.add("e", shards=3)
    results = [done.run("--prune", "--rank", rank, "--world-size", 2) for rank in (1, 0)]
    assert [result.shards for result in results] == [(0, 1, 1), (0, 2, 1)]
    assert [result.json["warnings"] for result in results] == [[], []]
    assert done.complete
    assert holds(done, done.texts["d"], added)


def test_more_ranks_than_shards(space):
    space.add("a")
    results = [space.run("--rank", rank, "--world-size", "4") for rank in (3, 1, 0, 2)]
    assert [result.json["shards_run"] for result in results] == [0, 1, 1, 0]
    assert published(space.out) == space.fresh()
