"""`tokshard count` against the reference."""

import re

import tokenizers

from support.chats import assistant, run_chat, starter_model, user, write_lines
from support.command import files_in, tokshard
from support.shaped import starter


def test_each_tokenizer_by_a_column_with_no_truncation(space, monkeypatch):
    monkeypatch.chdir(space.root)
    texts = {
        "en": space.add("lang=en/a", shards=3),
        "de": space.add("lang=de/a", texts=["rot " * 900, None]),
    }
    names, before = ["./tokenizer.json", str(starter("bpe-fraktur-roberta"))], files_in(space.root)
    flags = ("corpus", "-t", names[0], "-t", names[1], "--by", "lang", "--shard-size", 1)
    found = tokshard("count", *flags, "--json").json["tokenizers"]
    assert list(found) == names and files_in(space.root) == before
    for name in names:
        reference = tokenizers.Tokenizer.from_file(name)
        reference.no_truncation()
        reference.no_padding()
        for lang, own in texts.items():
            ids = [id for text in own for id in reference.encode(text or "").ids]
            group, size = found[name]["by"][lang], sum(len((text or "").encode()) for text in own)
            assert (group["rows"], group["tokens"], group["bytes_per_token"]) == (
                len(own),
                len(ids),
                size / len(ids),
            )
            assert group["unknown_share"] == ids.count(reference.token_to_id("<unk>")) / len(ids)
        assert found[name]["tokens"] == sum(group["tokens"] for group in found[name]["by"].values())
    assert re.search(r"de +2 +900 +4.00 +100%", tokshard("count", *flags).stdout)


def test_filters_bad_rows_and_files(space):
    rows = [{"text": "red fox", "n": 1}, {"text": "a", "n": 0}, {"text": 5, "n": 1}, {"text": "a"}]
    path = write_lines(space.corpus / "a.jsonl", rows)
    flags = ("count", space.corpus, "-t", space.tokenizer, "--json")
    assert "a.jsonl, line 3" in tokshard(*flags).stderr
    flags += ("--on-bad-row", "skip")
    (found,) = tokshard(*flags, "--where", "n", "--by", "source_file").json["tokenizers"].values()
    assert (found["rows_filtered"], found["rows_skipped"], found["by"][str(path)]["tokens"]) == (
        2,
        1,
        2,
    )
    (found,) = tokshard(*flags, "--by", "n").json["tokenizers"].values()
    assert {value: group["tokens"] for value, group in found["by"].items()} == {
        "1": 2,
        "0": 1,
        "(null)": 1,
    }
    assert tokshard(*flags, "--by", "nope").code == tokshard("count", space.corpus).code == 2


def test_conversations_count_as_in_a_run(tmp_path):
    model = starter_model(tmp_path / "model")
    path = write_lines(tmp_path / "a.jsonl", [{"messages": [user("apa"), assistant("yang")]}])
    found = tokshard("count", path, "-t", model, "--chat", "messages", "--json").json
    assert (
        found["tokenizers"][str(model)]["tokens"]
        == run_chat(model, path, tmp_path / "out")[0].tokens
    )


def test_plan_needs_no_output(space):
    texts = space.add("a")
    found = tokshard("plan", space.corpus, "-t", space.tokenizer, "--json").json
    assert found["estimated_tokens"] == sum(map(len, space.reference_ids(texts)))
