"""With no flag, a job gives the right rows, or stops and names the flag that chooses."""

import gzip

import pytest

from support.command import tokshard
from support.stops import BOS, EOS, TEMPLATE, column, ids_of, refused, stopped, write_model
from tokshard import DataError, Engine
from tokshard.stages.run.bundles import FEW_FILES

SHORT, LONG = "a fox", "a red fox and a grey heron"


@pytest.mark.parametrize(
    ("name", "full", "empty"),
    [
        ("b.jsonl", '{"text": "red"}\n', ""),
        ("b.jsonl", '{"text": "red"}\n', "\n\n"),
        ("b.csv", "id,text\n1,red\n", "id,text\n"),
        ("b.json", '[{"text": "red"}]', "[]"),
    ],
)
def test_the_rows_of_an_emptied_input_go_only_when_a_flag_says_so(space, name, full, empty):
    size = ("--shard-size", "30")
    texts = space.add("a", shards=1)
    (space.corpus / name).write_text(full)
    assert space.run(*size).code == 0
    (space.corpus / name).write_text(empty)
    for _ in range(2):
        assert f"{name} (now empty). Pass --prune" in refused(space, *size)
        assert space.run(*size, "--no-prune").json["shards_run"] == 0
        assert space.ids() == space.reference_ids([*texts, "red"])
    assert space.run(*size, "--prune").code == space.run(*size).code == 0
    assert space.ids() == space.reference_ids(texts)


@pytest.mark.parametrize("empty", ["", "\ufeff\r\n"])
def test_nor_does_the_document_of_an_emptied_text_file(space, empty):
    for name in ("red", "fox"):
        (space.corpus / f"{name}.txt").write_text(name)
    assert space.run().code == 0
    (space.corpus / "red.txt").write_text(empty)
    assert "red.txt (now empty). Pass --prune" in refused(space)
    assert space.run("--no-prune").code == 0
    assert space.ids() == space.reference_ids(["fox", "red"])
    assert space.run("--prune").code == space.run().code == 0
    assert space.ids() == space.reference_ids(["fox", ""])


def test_a_split_that_is_chosen_no_more_is_gone(space):
    train = space.add("train", shards=1)
    space.add("test", shards=1)
    assert space.run().code == 0
    assert "test.parquet (gone)" in refused(space, "--split", "train")
    assert space.run("--split", "train", "--prune").shards == (0, 0, 1)
    assert space.ids() == space.reference_ids(train)
    assert not list(space.out.glob("data-test/*"))


def test_a_file_beside_its_compressed_copy_stops_as_two_arguments_too(space):
    plain, packed = space.corpus / "a.jsonl", space.corpus / "a.jsonl.gz"
    plain.write_text('{"text": "red"}\n')
    packed.write_bytes(gzip.compress(plain.read_bytes()))
    _, _, *options = space.arguments()
    for inputs in ([space.corpus], [plain, packed]):
        result = tokshard("run", *inputs, *options)
        assert (result.code, "may hold the same rows" in result.stderr) == (2, True)
    patterns = (space.corpus / "*.jsonl", space.corpus / "*.gz")
    assert tokshard("run", *patterns, *options).json["rows_out"] == 2


@pytest.mark.parametrize("command", ["run", "build"])
def test_a_filter_never_replaces_another(space, command):
    texts = space.add("a", id=list(range(8)))
    job = space.root / "job.toml"
    shared = 'inputs = ["corpus"]\ntokenizer = "tokenizer.json"\nwhere = "id < 4 # early"\n'
    if command == "run":
        job.write_text(f'{shared}output = "out"')
        assert tokshard("run", job, "--where", "id % 2 == 1", "--workers", 1).code == 0
    else:
        job.write_text(f'{shared}output = "."\n[run.out]\nwhere = "id % 2 == 1"')
        assert tokshard("build", job, "--workers", 1).code == 0
    assert space.ids() == space.reference_ids([texts[1], texts[3]])


@pytest.mark.parametrize(
    ("flag", "reused"), [("--truncation", 2), ("--no-truncation", 1), ("--overflow", 0)]
)
def test_the_files_own_limit_cuts_no_row_until_a_flag_chooses(space, flag, reused):
    reference = write_model(space.tokenizer, limit=10)
    space.add("a", texts=[SHORT])
    assert space.run().code == 0
    space.add("b", texts=[LONG])
    for _ in range(2):
        message = stopped(space)
        assert "cuts 17 tokens off 1 row, first in" in message
        assert all(each in message for each in ("--truncation", "--overflow", "--no-truncation"))
    assert space.run(flag).shards == (0, 2 - reused, reused)
    if flag == "--no-truncation":
        reference.no_truncation()
    windows = reference.encode(LONG).overflowing if flag == "--overflow" else []
    assert space.ids() == ids_of(reference, [SHORT, LONG]) + [each.ids for each in windows]
    assert tokshard("verify", space.out, "--sample", 9).code == 0


def test_nor_does_it_in_an_engine(space):
    reference, engine = write_model(space.tokenizer, limit=10), Engine.load(space.tokenizer)
    assert engine.encode_batch([SHORT])["input_ids"].to_pylist() == ids_of(reference, [SHORT])
    with pytest.raises(DataError, match=r"texts\[1\] is longer .* truncation=True"):
        engine.encode_batch([SHORT, LONG])
    cut = engine.encode_batch([LONG], truncation=True)
    assert cut["input_ids"].to_pylist() == ids_of(reference, [LONG])


def test_nor_does_it_cut_a_target(space):
    reference = write_model(space.tokenizer, template=f"$A {EOS}", limit=10)
    space.add("a", texts=[SHORT], target=[LONG])
    assert space.run("--target-column", "target").code == 0
    reference.no_truncation()
    assert column(space, "labels") == ids_of(reference, [LONG])


@pytest.mark.parametrize("lossy", ["text", "target"])
def test_text_that_is_lost_stops_the_job_and_is_shown(space, lossy):
    reference = write_model(space.tokenizer, template=f"$A {EOS}")
    row = {"text": LONG, "target": LONG} | {lossy: "今天天气"}
    space.add("a", texts=[row["text"]], target=[row["target"]])
    flags = ("--target-column", "target")
    message = stopped(space, *flags)
    total = sum(map(len, ids_of(reference, [*row.values()])))
    assert f"a rate of {4 / total:.4g}, above --max-unknown-rate 0.01" in message
    assert "lost characters: '天' (U+5929), '今'" in message
    assert space.run(*flags, "--max-unknown-rate", "13%").shards == (0, 0, 1)


def test_no_row_left_is_a_failure(space):
    space.add("a", shards=1)
    assert "no row is left: 4 were read, 4 filtered out" in stopped(space, "--where", "text == ''")


@pytest.mark.parametrize("others", [0, FEW_FILES], ids=["apart", "in a bundle"])
def test_an_input_that_is_mostly_bad_rows_stops_unless_that_is_allowed(space, others):
    for number in range(others):
        (space.corpus / f"{number}.jsonl").write_text(f'{{"text": "red", "id": {number}}}')
    (space.corpus / "a.jsonl").write_text('{"text": "red"}\n' * 5 + "not JSON\n")
    (space.corpus / "b.jsonl").write_text('{"text": "fox"}\n' + "not JSON\n" * 2)
    flags = ("--on-bad-row", "skip", "--shard-size", "1MB")
    message = stopped(space, *flags)
    assert f"2 of the 3 rows of {space.corpus}/b.jsonl are bad" in message
    assert space.run(*flags, "--max-bad-rows", 3).shards[:2] == (0, 0)
    assert space.ids() == space.reference_ids(["red"] * (others + 5) + ["fox"])


def documents_in(space):
    rows = (tokshard("show", space.out, "--row", row, "--json").json for row in range(2))
    return [row["columns"]["input_ids"] for row in rows]


@pytest.mark.parametrize("format", ["megatron", "llmc", "nanotron", "olmo"])
def test_bare_ids_get_the_models_eos(space, format):
    reference = write_model(space.tokenizer)
    texts = space.add("a", texts=[SHORT, LONG])
    assert space.run("--format", format).code == 0
    assert documents_in(space) == [[*ids, 2] for ids in ids_of(reference, texts)]


@pytest.mark.parametrize(
    ("template", "flags", "end"),
    [(f"{BOS} $A", [], [2]), (f"$A {BOS}", [], []), (f"{BOS} $A", ["--eos", "none"], [])],
)
def test_packed_documents_get_an_end_unless_they_have_one(space, template, flags, end):
    reference = write_model(space.tokenizer, template=template)
    first, second = ids_of(reference, space.add("a", texts=[SHORT, LONG]))
    assert space.run("--pack", "concat", "--max-length", 99, "--padding", "none", *flags).code == 0
    assert space.ids() == [first + end + second + end]


@pytest.mark.parametrize(
    ("flags", "texts"),
    [
        ("--special-text match --format olmo", [SHORT + EOS, LONG]),
        ("--special-text match --format llmc", [SHORT, LONG + EOS]),
        (f"--text-format {{text}}{EOS} --format megatron", [SHORT, LONG]),
    ],
)
def test_an_implied_eos_is_never_a_second_one(space, flags, texts):
    reference = write_model(space.tokenizer)
    space.add("a", texts=texts)
    assert space.run(*flags.split()).json["warnings"] == []
    assert documents_in(space) == [[*ids, 2] for ids in ids_of(reference, [SHORT, LONG])]
    assert tokshard("verify", space.out, "--sample", 2).code == 0


def test_nor_is_that_of_a_target(space):
    reference = write_model(space.tokenizer)
    space.add("a", texts=[SHORT] * 2, target=[SHORT + EOS, LONG])
    assert space.run("--target-column", "target", "--special-text", "match").code == 0
    assert column(space, "labels") == [[*ids, 2] for ids in ids_of(reference, [SHORT, LONG])]
    assert tokshard("verify", space.out, "--sample", 2).code == 0


@pytest.mark.parametrize(
    "flags", ["--pack best-fit --max-length 9", "--format olmo", "--target-column text"]
)
def test_an_eos_is_never_guessed(space, flags):
    write_model(space.tokenizer, config=False)
    space.add("a", texts=[SHORT])
    assert "--eos none" in refused(space, *flags.split())
    assert space.run(*flags.split(), "--eos", EOS).code == 0


@pytest.mark.parametrize("flags", ["--format megatron", "--pack concat --max-length 99"])
def test_labels_are_not_dropped_or_cut_loose_unless_all_has_loss(space, flags):
    reference = write_model(space.tokenizer)
    space.add("a", texts=[SHORT], answer=[LONG])
    flags = ["--prompt-columns", "text", "--completion-column", "answer", *flags.split()]
    assert "--loss-on all" in refused(space, *flags)
    assert space.run(*flags, "--loss-on", "all").code == 0
    text = f"user: {SHORT}{EOS}assistant: {LONG}{EOS}"
    expected = reference.encode(text, add_special_tokens=False).ids
    row = tokshard("show", space.out, "--json").json["columns"]["input_ids"]
    assert row[: len(expected)] == expected


@pytest.mark.parametrize("packed_by", ["run", "mix"])
def test_packed_conversations_get_an_end_if_their_template_writes_none(space, packed_by):
    reference = write_model(space.tokenizer)
    template = space.root / "open.jinja"
    template.write_text(
        TEMPLATE.replace("{{ eos_token }}", "").replace("{{ m.role", "<s>{{ m.role")
    )
    space.add("a", texts=[SHORT] * 2, answer=[LONG] * 2)
    chat = [
        "--prompt-columns",
        "text",
        "--completion-column",
        "answer",
        "--chat-template",
        template,
    ]
    packing = ["--pack", "best-fit", "--max-length", 200]
    if packed_by == "run":
        assert space.run(*chat, *packing).json["warnings"] == []
    else:
        assert space.run(*chat).code == 0
        source, space.out = space.out, space.root / "set"
        assert tokshard("mix", source, "-o", space.out, *packing, "--workers", 1).code == 0
    text = f"{BOS}user: {SHORT}{BOS}assistant: {LONG}{EOS}"
    assert space.ids() == ids_of(reference, [text * 2], add_special_tokens=False)
    assert column(space, "labels")[0].count(2) == 2
