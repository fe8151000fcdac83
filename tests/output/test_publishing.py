"""What is published with an output holds nothing private, and its card stays true when edited."""

import gzip
import json

import datasets
import pyarrow.parquet as pq
import pytest
import yaml

from support.command import published, sentences, tokshard
from support.stops import write_model
from tokshard.output.private import public_names

SECRET = "hunter2"


def assert_nothing_is_private(root, output):
    assert tokshard("report", output, "-o", root / "page.html").code == 0
    for name, content in (published(output) | {"page": (root / "page.html").read_bytes()}).items():
        if name.endswith(".gz"):
            content = gzip.decompress(content)
        elif name.endswith(".parquet"):
            content += str(pq.read_table(output / name).to_pylist()).encode()
        for private in (root.name, SECRET):
            assert private.encode() not in content, f"{name} has {private}"


@pytest.mark.parametrize("format", ["parquet", "olmo"])
def test_a_run_publishes_no_path_filter_or_skipped_value(space, format):
    rows = [{"text": "red", "n": 1}] * 9 + [
        {"text": [SECRET], "n": 1},
        {SECRET: "red", "n": 1},
        {"text": "red", "n": SECRET},
        {"text": f"{SECRET}\ud800", "n": 1},
    ]
    (space.corpus / "a.jsonl").write_text("\n".join([*map(json.dumps, rows), f"{{{SECRET}"]))
    (space.corpus / "b.csv").write_text(f"n,text\n1,red\n1,fox\n1,{SECRET},{SECRET}\n")
    flags = ["--where", f"n > 0 or text == '{SECRET}'", "--on-bad-row", "skip", "--eos", "</s>"]
    result = space.run(*flags, "--format", format, "--shard-size", "1MB")
    assert (result.code, result.json["rows_skipped"]) == (0, 6), result.stderr
    assert_nothing_is_private(space.root, space.out)
    assert len((space.out / "skipped-rows.jsonl").read_text().splitlines()) == 6
    assert SECRET in (space.out / ".state/skipped-rows.jsonl").read_text()
    assert tokshard("verify", space.out, "--sample", 20, "--json").json["rows_compared"] == 11


def test_nor_does_a_mix_or_a_build(space):
    write_model(space.tokenizer)
    texts = [text.encode("ascii", "ignore").decode() for text in sentences("a", 20)]
    space.add("web", texts=texts + texts[:2])
    space.add("quiz", texts=texts[5:6])
    (space.root / "sets.toml").write_text(f"""
        tokenizer = "tokenizer.json"
        output = "sets"
        where = "text != '{SECRET}'"
        run.web.inputs = ["corpus/web.parquet"]
        run.quiz.inputs = ["corpus/quiz.parquet"]
        mix.main = {{ sources = ["web"], dedup = "exact", exclude = ["quiz"], max_tokens = 200 }}
        mix.next = {{ sources = ["web"], after = "main", max_tokens = 200 }}
    """)
    result = tokshard("build", space.root / "sets.toml", "--workers", 1)
    assert result.code == 0, result.stderr
    sets = space.root / "sets"
    flags = ("--dedup", "exact", "--exclude", sets / "quiz", "--workers", 1)
    assert tokshard("mix", sets / "web", "-o", sets / "alone", *flags).code == 0
    for name in ("web", "main", "next", "alone"):
        assert_nothing_is_private(space.root, sets / name)
    assert list(sets.glob("main/removed/*")) and list(sets.glob("alone/removed/*"))


@pytest.mark.parametrize(
    ("names", "public"),
    [
        ("/home/ann/c/en/a.txt /home/ann/c/de/b.txt", "en/a.txt de/b.txt"),
        ("/home/ann/a.txt /data/web/b.txt s3://b/c.txt", "a.txt b.txt s3://b/c.txt"),
        ("/home/ann/en/a.txt /data/de/a.txt /a.txt", "en/a.txt de/a.txt a.txt"),
    ],
)
def test_a_path_keeps_only_its_last_names(names, public):
    assert public_names(names.split()) == public.split()


class Indenting(yaml.SafeDumper):
    def increase_indent(self, flow=False, indentless=False):
        return super().increase_indent(flow, False)


def as_the_hub_saves_it(card):
    _, front, body = card.split("---\n", 2)
    front = yaml.dump(yaml.safe_load(front) | {"license": "mit"}, Dumper=Indenting, sort_keys=False)
    return f"---\n{front}---\n{body}"


def with_a_licence(card):
    return card.replace("\n---\n", "\n\n# ours\nlicense: mit\n---\n", 1)


EDITS = {
    "the Hub": lambda card: as_the_hub_saves_it(card).encode(),
    "by hand": lambda card: card.replace("\n---\n", "\n\nlicense: mit\n---\n", 1).encode(),
    "Notepad": lambda card: with_a_licence(card).replace("\n", "\r\n").encode("utf-8-sig"),
    "PowerShell": lambda card: with_a_licence(card).replace("\n", "\r\n").encode("utf-16"),
    "renamed": lambda card: (
        with_a_licence(card).replace(": default", ": main").replace("part-*.parquet", "*").encode()
    ),
    "no config": lambda card: f"---\nlicense: mit\n---\n{card.split('---', 2)[2]}".encode(),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_card_gives_todays_rows_and_keeps_the_users_text(space, edit):
    def loaded():
        splits = datasets.load_dataset(str(space.out), cache_dir=space.root / "cache")
        return {split: list(rows["input_ids"]) for split, rows in splits.items()}

    texts = {"train": space.add("train", shards=1)}
    space.run()
    card = space.out / "README.md"
    card.write_bytes(EDITS[edit](card.read_text() + "Gathered in Tromsø.\n"))
    for split in ("test", "train"):
        texts[split] = space.add(split, shards=1, seed=f"new {split}")
        assert space.run().json["warnings"] == []
        assert loaded() == {name: space.reference_ids(each) for name, each in texts.items()}
    text = card.read_text()
    assert yaml.safe_load(text.split("---\n")[1])["license"] == "mit"
    assert text.endswith("Gathered in Tromsø.\n")
    assert ("# ours" in text) == (edit in ("Notepad", "PowerShell", "renamed"))


def test_a_card_whose_top_is_json_is_left_alone(space):
    space.add("a")
    space.run()
    (card := space.out / "README.md").write_text(text := '---\n{"license": "mit"}\n---\nMine.\n')
    result = space.run()
    assert (result.code, card.read_text()) == (2, text)
    assert "Write it as YAML" in result.stderr
