import datetime

import pytest
import tokenizers

from support.command import Workspace, tokshard, write_tokenizer


@pytest.fixture
def space(tmp_path):
    return Workspace(tmp_path)


@pytest.mark.parametrize("format", ["parquet", "arrow", "megatron"])
def test_a_row_of_a_later_part(space, format):
    texts = space.add("a", shards=3)
    assert space.run("--format", format, "--eos", "none").code == 0
    shown = tokshard("show", space.out, "--row", 9, "--json").json
    assert shown["columns"]["input_ids"] == space.reference_ids(texts)[9]
    assert shown["tokens"] == texts[9].split()
    assert (shown["part"], shown["decoded"]) == ("part-000000-000002", texts[9])


@pytest.mark.parametrize(("unit", "offsets"), [("char", "(3, 6)"), ("byte", "(7, 10)")])
def test_tokens_stand_beside_their_text_and_padding_is_summed_up(space, unit, offsets):
    space.add("a", texts=["東京 fox"])
    space.run("--keep", "text", "--offset-unit", unit, "--max-length", 5, "--padding", "max-length")
    lines = tokshard("show", space.out).stdout.splitlines()
    assert "2 tokens and 3 of padding" in lines
    assert lines[-3].split() == ["1", "3", "fox", *offsets.split(), '"fox"']
    assert lines[-1] == "decoded: 東京 fox"


def test_only_our_own_colours_reach_the_terminal(space):
    word = "\x1b[2J\x07\u202e"
    write_tokenizer(space.tokenizer, [word])
    space.add("a", texts=[f"{word}\r\n"])
    space.run("--keep", "text")
    plain = tokshard("show", space.out).stdout
    assert plain.replace("\n", "").isprintable()
    assert plain.count(r"\x1b[2J\x07\u202e") == 4
    coloured = tokshard("show", space.out, "--color").stdout
    assert coloured != plain
    assert coloured.replace("\x1b[36m", "").replace("\x1b[0m", "") == plain


def test_any_kept_value_becomes_json(space):
    space.add("a", texts=["fox"], day=[datetime.date(2020, 1, 2)], raw=[b"\xff"], x=[float("nan")])
    space.run("--keep", "day,raw,x")
    columns = tokshard("show", space.out, "--json").json["columns"]
    assert (columns["day"], columns["raw"], columns["x"]) == ("2020-01-02", r"\xff", "nan")


@pytest.mark.parametrize(
    ("flags", "row", "message"),
    [((), 8, "has 8 rows, counted from 0"), (("--columns", "length"), 0, "has no input_ids")],
)
def test_nothing_to_show(space, flags, row, message):
    space.add("a")
    space.run(*flags)
    result = tokshard("show", space.out, "--row", row)
    assert result.code == 2
    assert message in result.stderr


@pytest.mark.parametrize("format", ["parquet", "arrow", "megatron"])
def test_a_long_row_shows_its_head_and_tail_unless_all_is_asked_for(space, format):
    space.add("a", texts=["a", "red " + "fox " * 60_000 + "heron"])
    space.run("--format", format, "--eos", "none")
    shown = tokshard("show", space.out, "--row", 1, "--json").json
    assert shown["tokens"] == ["red", *["fox"] * 198, "heron"]
    assert shown["tokens_left_out"] == 60_002 - 200
    assert "60001" in tokshard("show", space.out, "--row", 1).stdout
    assert len(tokshard("show", space.out, "--row", 1, "--all", "--json").json["tokens"]) == 60_002


def test_byte_level_tokens_are_shown_as_their_text(space):
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(["Привет"] * 3, min_frequency=1, show_progress=False)
    tokenizer.save(str(space.tokenizer))
    space.add("a", texts=["Привет 東"])
    space.run()
    assert tokshard("show", space.out, "--json").json["texts"] == [
        "Привет",
        " ",
        "東…",
        "…東…",
        "…東",
    ]
