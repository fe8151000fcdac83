"""`--separator` against `str.split`."""

import gzip
import random

import pytest

from support.effort import seeds
from support.inputs import load, written
from tokshard.inputs.formats import base, streams


@pytest.mark.parametrize("seed", seeds(12))
def test_the_pieces_of_split_whatever_the_blocks_and_shards(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    separator = ["\n\n", "<|end|>", "aa", "\n-\n"][seed % 4]
    pieces = [separator, separator[:-1], "\n", " ", "\u3000", "a", "é", "word " * 30]
    text = "".join(rng.choices(pieces, k=4000))
    expected = [piece for piece in text.split(separator) if piece.strip()]
    monkeypatch.setattr(base, "HEAD_BYTES", 64)
    monkeypatch.setattr(streams, "_BLOCK_BYTES", rng.choice([67, 5000]))
    has_crlf = seed % 3 == 0
    data = text.replace("\n", "\r\n" if has_crlf else "\n").encode(
        rng.choice(["utf-8", "utf-8-sig"])
    )
    for name, content in {"a.txt": data, "a.txt.gz": gzip.compress(data)}.items():
        path = written(tmp_path, name, content)
        loaded = load(path, separator=separator.replace("\n", "\\n"), shard_size=9000)
        assert len(loaded.shards) > 5
        assert [each.replace("\r", "") for each in loaded.texts] == expected
        assert loaded.rows == list(range(len(expected)))


def test_only_a_piece_over_the_limit_is_a_bad_row(tmp_path, monkeypatch):
    monkeypatch.setattr(base, "MAX_ROW_BYTES", 100_000)
    path = written(tmp_path, "corpus.dump", "\n\n".join(["a"] * 50_000 + ["b" * 300_000, "c"]))
    loaded = load(path, separator="\n\n")
    assert (loaded.texts[-2:], [bad.row for bad in loaded.bad]) == (["a", "c"], [50_000])


def test_a_separator_with_no_text_file_gets_a_warning(space):
    space.add("a")
    assert "--separator has no effect" in space.run("--separator", "x").json["warnings"][0]
