"""`tokshard mix` as a command: its refusals, reruns, columns and reports."""

import json
import random
import shutil
import sys

import datasets
import pytest

from support.command import Process, fingerprint, published, tokshard
from support.sets import EOS, FIRST_WORD, PAD, WORDS, documents_in, make_source, read_rows
from tokshard.errors import DataError
from tokshard.output.output import Output
from tokshard.stages.mix.stage import Mixing


def documents(seed, count=60):
    rng = random.Random(seed)
    return [rng.choices(range(FIRST_WORD, WORDS), k=rng.randint(3, 20)) for _ in range(count)]


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_source(tmp_path, "web", documents(1), keep="lang", columns={"lang": ["en", "de"] * 30})
    make_source(tmp_path, "code", documents(2), keep="lang", columns={"lang": ["py"] * 60})
    return tmp_path


def mix(*flags, output="set"):
    return tokshard("mix", "web=3", "code=1", "-o", output, "--json", *flags)


PACKED = ("--holdout", "10%", "--eos", "</s>", "--pack", "concat", "--max-length", 32)


def test_workers_and_ranks_in_any_order_give_the_same_bytes(root):
    flags = (*PACKED, "--part-tokens", 100)
    assert mix(*flags, "--workers", 1).code == mix(*flags, "--workers", 3, output="three").code == 0
    statuses = [
        mix(*flags, "--rank", rank, "--world-size", 3, output="in-turn").json["status"]
        for rank in (2, 0, 1)
    ]
    assert statuses == ["share_complete", "share_complete", "complete"]
    command = [sys.executable, "-m", "tokshard", "mix", "web=3", "code=1", "-o", "at-once", *flags]
    ranks = [Process([*command, "--rank", rank, "--world-size", 3]) for rank in range(3)]
    assert [process.result().code for process in ranks] == [0, 0, 0]
    for other in ("three", "in-turn", "at-once"):
        assert published(root / other) == published(root / "set")
        assert not list((root / other).glob(".state/*/*.tmp"))


def test_a_rerun_does_nothing_and_mends_a_lost_part(root):
    total = mix("--part-tokens", 100).json["shards_run"]
    before, untouched = published(root / "set"), fingerprint(root / "set/data")
    assert mix("--part-tokens", 100).shards == (0, 0, total)
    assert fingerprint(root / "set/data") == untouched
    min(root.glob("set/data/*")).unlink()
    assert mix("--part-tokens", 100).shards == (0, 1, total - 1)
    assert published(root / "set") == before


def test_a_time_limit_stops_it_and_status_says_so(root):
    assert mix("--time-limit", 0).code == 75
    assert tokshard("status", "set", "--json").json["status"] == "incomplete"
    assert tokshard("verify", "set").code == 1
    assert mix().code == 0
    assert tokshard("status", "set", "--json").json["status"] == "complete"


def test_other_settings_or_a_changed_source_need_a_restart(root):
    assert mix().code == 0
    assert "--seed: the output has 0, this run has 1" in mix("--seed", 1).stderr
    assert "web=3 code=1" in tokshard("mix", "web=1", "code=1", "-o", "set").stderr
    make_source(root, "code", documents(3), keep="lang", columns={"lang": ["py"] * 60})
    result = mix()
    assert (result.code, "code has changed" in result.stderr) == (2, True)
    assert mix("--restart").code == mix(output="fresh").code == 0
    assert published(root / "set") == published(root / "fresh")


@pytest.mark.parametrize(
    ("prepare", "arguments", "message"),
    [
        (
            lambda root: make_source(root, "x", documents(3), words=400),
            ["web", "x"],
            "different tokenizers",
        ),
        (lambda root: (root / "web/manifest.json").unlink(), ["web"], "is incomplete"),
        (
            lambda root: make_source(root, "x", documents(3), pack="concat", max_length=8),
            ["x"],
            "is packed",
        ),
        (None, ["web", "./web"], "is given twice"),
        (lambda root: make_source(root, "x", [[]] * 3), ["web=1", "x=1"], "no training tokens"),
        (None, ["web=999", "code=1", "--max-tokens", "500"], "the source code gets no document"),
        (None, ["web", "--holdout", "0.01%"], "--holdout 0.01% takes no document of the 60"),
        (None, ["web", "--part-tokens", "1", "--max-epochs", "99"], "the limit is 20,000"),
        (None, ["web", "--format", "llmc", "--part-tokens", "2B"], "over 2^30 tokens"),
        (None, ["web", "--pack", "concat", "--max-length", "8"], "Give the token with --eos"),
        (None, ["web", "--balance", "topic"], "no source has that column (only lang)"),
        (None, ["web", "--balance-power", "0"], "--balance-power needs --balance"),
        (None, ["web", "--after", "code"], "is an output of `run`"),
        (None, ["web", "-o", "web/set"], "one inside the other"),
        (None, ["web=1", "code=9", "--max-tokens", "1200"], "the source code is to give 1,080"),
        (None, ["web", "--max-tokens", "600", "--holdout", "50%"], "the source web is to give 600"),
        (None, ["web=1", "code"], "a weight to every source"),
        (None, ["web=-1"], "a weight is a number above 0"),
        (None, ["nowhere"], "not an output of tokshard"),
        (None, ["web", "--pack", "concat"], "--pack needs --max-length"),
        (
            None,
            ["web", "--format", "olmo", "--pack", "concat", "--max-length", "8"],
            "cannot go with --pack",
        ),
        (None, ["web", "--eos", "7"], "--eos-id 7"),
    ],
)
def test_what_is_refused_leaves_nothing_in_the_way(root, prepare, arguments, message):
    if prepare:
        prepare(root)
    result = tokshard("mix", "-o", "set", *arguments)
    assert (result.code, message in result.stderr) == (2, True), result.stderr
    assert not published(root / "set")
    assert tokshard("mix", "code", "-o", "set").code == 0


@pytest.mark.parametrize(
    ("format", "suffix"), [("parquet", ".parquet"), ("nanotron", ".ds"), ("nanotron", ".ds.index")]
)
def test_a_damaged_source_is_named_and_leaves_no_trace_once_mended(root, format, suffix):
    make_source(root, "web", documents(1), format=format, restart=True)
    part = min(root.glob(f"web/data/*{suffix}"))
    whole = part.read_bytes()
    part.write_bytes(bytes([whole[0] ^ 1]) + whole[1:])
    result = mix()
    assert (result.code, f"{part} does not match its checksum" in result.stderr) == (1, True)
    part.write_bytes(whole)
    assert mix().code == mix(output="fresh").code == 0
    assert published(root / "set") == published(root / "fresh")


def test_rows_keep_the_shared_columns_and_datasets_loads_both_splits(root):
    assert mix("--holdout", 0.2).code == 0
    loaded = datasets.load_dataset(str(root / "set"))
    assert list(loaded) == ["train", "validation"]
    originals = {name: read_rows(root / name) for name in ("web", "code")}
    for split in loaded:
        assert loaded[split].to_list() == read_rows(root / "set", split)
        assert all(
            row.pop("source") in originals and any(row in each for each in originals.values())
            for row in loaded[split]
        )


def test_no_document_changes_side_with_the_seed_or_as_the_corpus_grows(root):
    def held_out(*arguments):
        assert tokshard("mix", *arguments, "--holdout", "30%", "-o", "set", "--restart").code == 0
        return set(map(tuple, documents_in(read_rows(root / "set", "validation"))))

    alone = held_out("web")
    assert alone == held_out("web", "--seed", 5)
    assert alone == held_out("code", "web") & set(map(tuple, documents(1)))
    assert 8 < len(alone) < 30


def test_labels_travel_along_and_a_labelled_document_is_never_split(root):
    texts = {"answer": [f" {id}" for id in range(100, 160)]}
    options = {"prompt_columns": "text", "completion_column": "answer", "chat_template": "none"}
    make_source(root, "chat", documents(4), columns=texts, eos="</s>", **options)
    result = tokshard(
        "mix",
        "chat",
        "-o",
        "set",
        "--pack",
        "best-fit",
        "--max-length",
        20,
        "--padding",
        "max-length",
        "--json",
    )
    rows = read_rows(root / "set")
    labels = documents_in(row | {"input_ids": row["labels"]} for row in rows)
    found = sorted(zip(documents_in(rows), labels, strict=True))
    whole = [row for row in read_rows(root / "chat") if len(row["input_ids"]) <= 20]
    assert all((row["input_ids"], row["labels"]) in found for row in whole)
    answered = sum(len(ids) < 20 for ids in documents(4))
    assert (len(found), result.json["rows_truncated"]) == (answered, answered - len(whole))
    assert result.json["rows_without_loss"] == 60 - answered
    padding = (row["labels"][sum(row["seq_lengths"]) :] for row in rows)
    assert {label for each in padding for label in each} == {-100}


def test_targets_and_padding(root):
    make_source(
        root,
        "pairs",
        documents(4),
        columns={"to": ["5 6", "7"] * 30},
        target_column="to",
        padding="longest",
    )
    assert tokshard("mix", "pairs", "-o", "set", "--no-shuffle").code == 0
    assert [row["labels"] for row in read_rows(root / "set")] == [[5, 6], [7]] * 30
    assert tokshard("show", "set", "--json").json["target"] == "5 6"
    assert (
        tokshard(
            "mix",
            "pairs",
            "-o",
            "padded",
            "--padding",
            "max-length",
            "--max-length",
            24,
            "--eos-id",
            EOS,
        ).code
        == 0
    )
    assert all(
        row["input_ids"][-1] == PAD and len(row["labels"]) == 24
        for row in read_rows(root / "padded")
    )


def test_show_stats_the_card_and_the_plan_give_each_source(root):
    planned = tokshard("plan", "web=3", "code=1", *PACKED, "--json").json
    summary = mix(*PACKED).json
    assert planned["estimated_tokens"] == pytest.approx(summary["tokens"], rel=0.15)
    assert planned["shards_total"] == summary["shards_total"]
    assert tokshard("stats", "set", "--json").json["sources"] == summary["sources"]
    web = summary["sources"]["web"]
    assert web["share"] == pytest.approx(0.75, abs=0.02)
    assert f"| web | {web['documents']} | {web['tokens']} |" in (root / "set/README.md").read_text()

    shown = tokshard("show", "set", "--row", 2, "--json").json
    originals = {"web": documents(1), "code": documents(2)}
    for each, ids in zip(shown["documents"], documents_in([shown["columns"]]), strict=True):
        whole = [*originals[each["source"]][each["row"]], EOS]
        assert ids == (whole[-len(ids) :] if each["continued"] else whole[: len(ids)])
    assert "document: row" in tokshard("show", "set", "--split", "validation").stdout


def test_verify_notices_wrong_figures_for_a_source(root):
    assert mix().code == 0
    shutil.rmtree(root / "set/.state")
    manifest = json.loads((path := root / "set/manifest.json").read_text())
    assert tokshard("verify", "set").code == 0
    manifest["sources"]["web"]["documents"] += 1
    path.write_text(json.dumps(manifest))
    assert "the figures of web" in tokshard("verify", "set").stdout
    manifest["parts"][0]["by_source"][0][0] += 1
    path.write_text(json.dumps(manifest))
    assert "recorded for each source" in tokshard("verify", "set").stdout


def test_a_job_file_has_paths_from_its_own_folder(root):
    (root / "jobs").mkdir()
    (root / "jobs/m.toml").write_text(
        'output = "../filed"\n[sources]\n"../web" = 3\n"../code" = 1\n'
    )
    assert tokshard("mix", "jobs/m.toml").code == mix().code == 0
    assert published(root / "filed") == published(root / "set")
    assert tokshard("plan", "jobs/m.toml", "--json").json["shards_reused"] == 1
    assert "a job for `tokshard mix`" in tokshard("run", "jobs/m.toml").stderr


def test_strict_leaves_no_manifest(root):
    assert mix("--max-length", 5, "--strict").code == 1
    assert not (root / "set/manifest.json").exists()


def test_a_restart_that_runs_out_of_time_goes_on_with_the_same_command(root):
    assert mix("--seed", 1).code == 0
    flags = ("--restart", "--part-tokens", 100)
    stopped = mix(*flags, "--time-limit", 0)
    assert (stopped.code, "Run the same command again to go on" in stopped.stderr) == (75, True)
    first = mix("--part-tokens", 100, "--rank", 0, "--world-size", 2).json["shards_run"]
    assert mix(*flags).json["shards_reused"] == first > 0
    assert mix(*flags).json["shards_reused"] == 0
    again = ("run", "web.parquet", "-t", "tokenizer.json", "-o", "web", "--restart")
    assert "again, without --restart, to go on" in tokshard(*again, "--time-limit", 0).stderr


def test_all_ranks_give_one_reason_and_other_options_need_no_restart(root):
    def rank(number, holdout):
        return mix("--holdout", holdout, "--rank", number, "--world-size", 2)

    first, second = rank(0, "0.01%"), rank(1, "0.01%")
    assert (first.code, second.code, second.json["error"]) == (2, 2, first.json["error"])
    assert "preparing" not in second.stderr
    assert rank(1, "20%").code == rank(0, "20%").code == 0


def test_folders_of_one_name_are_told_apart(root):
    for place in ("2025/out/web", "2026/out/web"):
        shutil.copytree(root / "web", root / place)
    result = tokshard("mix", "web", "code", "2025/out/web", "2026/out/web", "-o", "set", "--json")
    names = ["web", "code", "2025/out/web", "2026/out/web"]
    assert list(result.json["sources"]) == names
    assert {row["source"] for row in read_rows(root / "set")} == set(names)


def test_the_summary_has_the_totals_of_each_split(root):
    result = mix(*PACKED)
    for split, totals in result.json["splits"].items():
        rows = read_rows(root / "set", split)
        ids = [id for each in documents_in(rows) for id in each]
        assert totals == {"documents": ids.count(EOS), "rows": len(rows), "tokens": len(ids)}
        assert f"split {split}: {ids.count(EOS)} documents in {len(rows)} rows" in result.stderr
    assert list(result.json["splits"]) == ["train", "validation"]


def test_status_and_verify_say_when_a_set_is_older_than_its_sources(root):
    assert mix().code == 0
    make_source(root, "code", documents(3), keep="lang", columns={"lang": ["py"] * 60})
    status = tokshard("status", "set", "--json").json
    assert (status["status"], status["changed_sources"]) == ("outdated", [str(root / "code")])
    assert "code changed after this set was made" in tokshard("status", "set").stdout
    verified = tokshard("verify", "set", "--strict")
    assert (verified.code, "the set is outdated" in verified.stderr) == (1, True)
    assert mix("--restart").code == 0
    assert tokshard("status", "set", "--json").json["status"] == "complete"


@pytest.mark.parametrize("read", [Output.read_lengths, Output.read_row_ends])
def test_measuring_finds_damage_in_any_byte_of_a_source(root, read):
    """Parquet is parsed in the same pass that checks it, so the parser meets the damage first."""
    source = Output.open("web")
    part, rng = source.parts()[0], random.Random(0)
    path = root / "web" / part.files[0].path
    whole = path.read_bytes()
    assert list(read(source, part))
    damaged = [b"", whole[:7], whole[:-1], whole[len(whole) // 2 :], whole + whole]
    for at, byte in enumerate(whole):
        damaged.append(whole[:at] + bytes([byte ^ rng.randrange(1, 256)]) + whole[at + 1 :])
    for content in damaged:
        path.write_bytes(content)
        with pytest.raises(DataError, match="does not match its checksum"):
            list(read(source, part))


def test_a_source_that_is_damaged_after_it_was_measured_is_named(root, monkeypatch):
    part, real = min(root.glob("web/data/*")), Mixing.work

    def work(stage, folder, plan, permit):
        if plan.layout:
            part.write_bytes(part.read_bytes()[:-1] + b"?")
        return real(stage, folder, plan, permit)

    monkeypatch.setattr(Mixing, "work", work)
    assert f"{part} does not match its checksum" in mix().stderr
