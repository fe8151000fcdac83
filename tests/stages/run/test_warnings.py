"""Jobs that would end well with a corpus that the user did not mean."""

import json
import shutil

import datasets
import pyarrow.parquet as pq
import pytest
import tokenizers

from support.command import MEGATRON, tokshard, write_tokenizer


@pytest.fixture
def with_bos(space):
    """A tokenizer whose template puts <s> (id 0) in front. The digit 2 has id 4."""
    vocabulary = {word: id for id, word in enumerate(["<s>", "<unk>", "</s>", "red", "2", "fox"])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "<unk>"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.add_special_tokens(["<s>", "</s>"])
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        "<s> $A", None, [("<s>", 0)]
    )
    tokenizer.save(str(space.tokenizer))
    return space


def only_warning(result):
    assert result.code == 0, result.stderr
    (warning,) = result.json["warnings"]
    assert f"warning: {warning}" in result.stderr
    return warning


def test_load_dataset_never_gives_another_outputs_rows(space, tmp_path):
    def loaded(folder):
        rows = datasets.load_dataset(str(folder), split="train", cache_dir=tmp_path / "cache")
        return list(rows["input_ids"])

    texts = space.add("a")
    space.run()
    assert loaded(space.out) == space.reference_ids(texts)
    texts += space.add("b")
    space.run()
    assert loaded(space.out) == space.reference_ids(texts)
    write_tokenizer(space.tokenizer, ["fox", "the"])
    for output in (space.out, tmp_path / "another project" / "out"):
        space.run("--restart", "-o", output)
        assert loaded(output) == space.reference_ids(texts)
        write_tokenizer(space.tokenizer, ["red", "heron", "a"])


@pytest.mark.parametrize(("flag", "other"), [("--eos", "--eos-id"), ("--pad-token", "--pad-id")])
def test_a_number_is_not_taken_for_an_id(with_bos, flag, other):
    with_bos.add("a", texts=["red"])
    padding = ("--padding", "max-length", "--max-length", 3)
    result = with_bos.run(flag, "2", *padding)
    assert (result.code, with_bos.out.exists()) == (2, False)
    assert f"{other} 2" in result.stderr
    assert with_bos.run(other, "2", *padding).json["warnings"] == []
    assert with_bos.ids() == [[0, 3, 2]]
    assert with_bos.run(other, "6", *padding, "--restart").code == 2
    assert "ordinary" in only_warning(with_bos.run(flag, "fox", *padding, "--restart"))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("special_tokens_map.json", {"eos_token": {"content": "</s>"}}),
        ("config.json", {"eos_token_id": 2}),
        ("generation_config.json", {"eos_token_id": [2, 5]}),
    ],
)
def test_eos_auto_reads_the_models_other_files(with_bos, name, content):
    with_bos.add("a", texts=["red"])
    assert "Its special tokens: '<s>', '</s>'" in with_bos.run("--eos", "auto").stderr
    (with_bos.root / "tokenizer_config.json").write_text("{}")
    (with_bos.root / name).write_text(json.dumps(content))
    assert with_bos.run("--eos", "auto").code == 0
    assert with_bos.ids() == [[0, 3, 2]]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("tokenizer_config.json", {"added_tokens_decoder": {"20": {"content": "<|turn|>"}}}),
        ("tokenizer_config.json", {"additional_special_tokens": ["<|turn|>", "</s>"]}),
        ("added_tokens.json", {"<|turn|>": 20}),
    ],
)
def test_tokens_that_only_the_config_has_are_not_split(space, name, content):
    space.add("a", texts=["red<|turn|>fox"])
    (space.root / name).write_text(json.dumps(content))
    assert space.run("--special-text", "match").code == 0
    assert space.ids() == [[2, 13, 3]]


def test_text_that_has_its_own_bos_or_eos_keeps_its_ids(with_bos):
    texts = with_bos.add("a", texts=["<s> red", "red </s>", "red <s> fox", ""])
    flags = ("--special-text", "match")
    result = with_bos.run(*flags)
    assert with_bos.ids() == with_bos.reference_ids(texts)
    assert "in 1 row" in only_warning(result)
    assert "--no-special-tokens" in only_warning(result)
    assert with_bos.run(*flags, "--eos", "</s>", "--restart").json["rows_with_doubled_special"] == 2


def test_empty_texts_are_counted(space):
    (space.corpus / "a.csv").write_text("id,text\n1,\n2,\n3,\n")
    result = space.run()
    assert result.json["rows_empty"] == 3
    assert "empty or null in 3 of 3 rows" in only_warning(result)


@pytest.mark.parametrize("rows", [1, 2])
def test_a_column_of_lists_is_not_told_to_skip_everything(space, rows):
    (space.corpus / "a.jsonl").write_text('{"text": ["One.", "Two."]}\n' * rows)
    result = space.run()
    assert result.code
    assert "is a list, not a string" in result.stderr
    assert "--text-column" in result.stderr
    assert "--on-bad-row" not in result.stderr


def test_a_side_file_is_told_how_to_leave_it_out(space):
    space.add("a")
    (space.corpus / "provenance.json").write_text('{"made_by": "a crawler"}')
    assert "leave it out by a pattern" in space.run().stderr


def test_a_cache_folder_of_datasets_gives_each_row_once(space):
    (space.root / "a.jsonl").write_text('{"text": "red fox"}\n{"text": "a heron"}\n')
    files = str(space.root / "a.jsonl")
    rows = datasets.load_dataset("json", data_files=files, split="train", cache_dir=space.corpus)
    rows.map(lambda row: {"size": len(row["text"])})
    assert space.run().json["warnings"] == []
    assert space.ids() == space.reference_ids(["red fox", "a heron"])


@pytest.mark.parametrize("depth", [33, 50, 400])
def test_a_kept_value_too_deep_for_the_readers_becomes_json(space, depth):
    value = "[" * depth + "1" + "]" * depth
    (space.corpus / "a.jsonl").write_text(f'{{"text": "red", "m": {value}}}\n')
    assert space.run("--keep", "m").code == 0
    assert pq.read_table(space.out / "data")["m"].to_pylist() == [value]


@pytest.mark.parametrize(
    "flags",
    [
        ["--text-column", "body", "--text-column", "text"],
        ["--special-tokens", "--no-special-tokens"],
        ["--tokenizer", "a.json", "-t", "b.json"],
    ],
)
def test_a_shaping_flag_with_two_values_is_refused(space, flags):
    space.add("a", body=["fox"] * 8)
    result = space.run(*flags)
    assert (result.code, f"{flags[0]} is given more than once" in result.stderr) == (2, True)


def test_a_flag_may_be_repeated_with_one_value(space):
    space.add("a")
    assert space.run("--padding", "none", "--padding", "NONE", "--strict").code == 0


def test_two_filters_both_hold(space):
    texts = space.add("a", id=list(range(8)))
    assert space.run("--where", "id < 2 or id > 5  # the ends", "--where", "id % 2 == 1").code == 0
    assert space.ids() == space.reference_ids([texts[1], texts[7]])


def test_strict_fails_every_run_that_warns_and_keeps_the_parts(space):
    space.add("a")
    assert space.run("--strict").code == 0
    (space.corpus / "notes.txt").write_text("left out")
    (space.corpus / "b.csv").write_text("A title\n\nid,text\n1,red\n")
    for shards in [(1, 1, 2), (1, 0, 3)]:
        result = space.run("--strict")
        assert (result.shards, space.complete) == (shards, False)
        assert [w.split()[0] for w in result.json["warnings"]] == ["left", f"{space.corpus}/b.csv:"]
    assert space.run().shards == (0, 0, 3)


def test_megatron_is_told_of_spaces(space):
    space.add("a")
    assert space.run(*MEGATRON).json["warnings"] == []
    space.out = shutil.move(space.out, space.root / "my out")
    assert "has a space in it" in only_warning(space.run(*MEGATRON))


def test_a_row_with_too_many_windows_is_refused_by_run_and_plan(space):
    space.add("a", texts=["red " * 40_000], second=["fox " * 40_000])
    flags = ("--pair-column", "second", "--overflow", "--max-length", 4, "--stride", 1)
    for command in ("plan", "run"):
        result = space.run(*flags, command=command)
        assert result.code == 1
        assert "more than 5,000,000 windows" in result.stderr


@pytest.mark.parametrize("content", ["not JSON", '{"text": "red"}'])
def test_a_line_end_in_a_files_name_forges_no_line(space, content):
    space.add("a")
    for name in ("x\nforged.jsonl", "y\nforged.md"):
        (space.corpus / name).write_text(content)
    lines = space.run().stderr.splitlines()
    assert any("\\nforged" in line for line in lines)
    assert not any(line.strip().startswith("forged") for line in lines)


@pytest.mark.parametrize(
    "flag", ["--batch-size", "--shard-size", "--pad-to-multiple-of", "--eos-id"]
)
def test_an_absurd_number_is_refused_or_works(space, flag):
    space.add("a")
    result = space.run("--padding", "longest", flag, 10**20)
    assert result.code in (0, 2), result.stderr


def damages(value, path=()):
    """Each way to put a wrong value at one place of some JSON, or to take one out."""
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value[:1]):
        yield from (((*path, key), wrong) for wrong in (None, -1, 99, "x", ["x"], KeyError))
        if isinstance(inner, dict | list) and key != "counts":
            yield from damages(inner, (*path, key))


def test_no_damage_to_the_manifest_gives_a_traceback(space):
    space.add("a", shards=1)
    space.run()
    path = space.out / "manifest.json"
    whole = path.read_text()
    for (*outer, last), wrong in damages(json.loads(whole)):
        holder = manifest = json.loads(whole)
        for key in outer:
            holder = holder[key]
        if wrong is KeyError:
            del holder[last]
        else:
            holder[last] = wrong
        path.write_text(json.dumps(manifest))
        for command in ("verify", "stats", "show"):
            assert tokshard(command, space.out).code in (0, 1, 2)
