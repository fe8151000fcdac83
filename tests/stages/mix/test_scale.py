"""With the sizes scaled down, a small corpus is sorted as one of many terabytes is."""

import random

import pytest
import tokenizers

import tokshard
from support.command import published
from support.sets import EOS, FIRST_WORD, WORDS, make_source, read_rows
from tokshard.runner import pool
from tokshard.stages.mix import buckets, layout, passes
from tokshard.storage.folder import Folder
from tokshard.storage.local import LocalStore


def source_of(root, count):
    rng = random.Random(0)
    documents = [rng.choices(range(FIRST_WORD, WORDS), k=rng.randint(1, 30)) for _ in range(count)]
    return make_source(root, "web", documents)


def scale_down(monkeypatch, bucket_bytes=1 << 10, section_bytes=1 << 11, most_ways=16):
    """A document takes about 128 bytes."""
    monkeypatch.setattr(layout, "BUCKET_BYTES", bucket_bytes)
    monkeypatch.setattr(passes, "SECTION_BYTES", section_bytes)
    monkeypatch.setattr(passes, "LEAST_READ_BYTES", section_bytes // most_ways)
    monkeypatch.setattr(pool, "_can_fork", lambda: False)


def mix(source, output, **options):
    options = {"eos": "none", "workers": 1, "quiet": True} | options
    return tokshard.mix(tokshard.Mix(sources=source, output=output, **options))


def test_reads_grow_as_the_corpus_does(tmp_path, monkeypatch):
    """The smallest set is about the largest that takes one pass, as one of 8 GB is."""
    source, reads = source_of(tmp_path, 400), []
    scale_down(monkeypatch, bucket_bytes=1 << 11, section_bytes=1 << 14, most_ways=32)
    monkeypatch.setattr(passes, "BUCKETS_A_TASK", 64)

    def counting(function):
        def counted(*arguments):
            reads[-1] += 1
            return function(*arguments)

        return counted

    # On an object store, opening a file is a request, and so is reading a table or a batch of it.
    monkeypatch.setattr(Folder, "open", counting(Folder.open))
    monkeypatch.setattr(buckets, "_to_block", counting(buckets._to_block))
    for epochs in (1, 10, 100):
        reads.append(0)
        mix(source, tmp_path / f"set-{epochs}", max_epochs=epochs, format="llmc")
    assert reads[1] <= 15 * reads[0]
    assert reads[2] <= 200 * reads[0]


@pytest.mark.parametrize("source_format", ["parquet", "arrow"])
def test_every_token_column_comes_through_several_passes(tmp_path, monkeypatch, source_format):
    rng = random.Random(0)
    words = range(FIRST_WORD, WORDS)
    documents = [rng.choices(words, k=rng.choice([0, 1, 9, 64, 65, 200])) for _ in range(120)]
    columns = ["input_ids", "offset_mapping", "word_ids", "token_type_ids", "source_row"]
    source = make_source(tmp_path, "web", documents, format=source_format, made=columns)
    scale_down(monkeypatch, most_ways=8)
    mix(source, tmp_path / "set", eos="</s>")

    reference = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    rows = read_rows(tmp_path / "set")
    assert sorted(row["source_row"] for row in rows) == list(range(120))
    for row in rows:
        expected = reference.encode(" ".join(map(str, documents[row["source_row"]])))
        assert row["input_ids"] == [*expected.ids, EOS]
        assert row["offset_mapping"] == [*map(list, expected.offsets), [0, 0]]
        assert row["word_ids"] == [*expected.word_ids, None]
        assert row["token_type_ids"] == [*expected.type_ids, 0]


@pytest.mark.parametrize("count", [1, 256, 257, 16_384, 160_000, 600_000])
def test_a_section_takes_at_most_256_reads_in_all_passes(count):
    sizes = passes.group_sizes(count)
    ways = [-(-larger // size) for larger, size in zip([count, *sizes], sizes, strict=False)]
    assert (sum(ways) <= 256, sizes[-1]) == (True, 1)
    assert len(sizes) == 1 + (count > 256) + (count > 16_384)


@pytest.mark.parametrize("shuffle", [True, False])
def test_ranks_share_the_work_on_one_megatron_file(tmp_path, monkeypatch, shuffle):
    source = source_of(tmp_path, 200)
    options = {"format": "megatron", "holdout": 0.1, "shuffle": shuffle}
    mix(source, tmp_path / "whole", **options)
    scale_down(monkeypatch)
    mix(source, tmp_path / "set", rank=1, world_size=2, **options)
    assert len(list(tmp_path.glob("set/.state/sidecars/piece-000000-*.bin.tmp"))) > 8
    # A file that is lost is written again, from the pass before it.
    min(tmp_path.glob("set/.state/sidecars/piece-*.bin.tmp")).unlink()
    mix(source, tmp_path / "set", rank=0, world_size=2, **options)
    whole, joined = published(tmp_path / "whole"), published(tmp_path / "set")
    assert {n: v for n, v in joined.items() if "prefixes" not in n} == {
        n: v for n, v in whole.items() if "prefixes" not in n
    }
    for name in ("part-000000-000000.origins", "part-000001-000000.origins"):
        ours, theirs = (tmp_path / each / ".state/sidecars" / name for each in ("set", "whole"))
        assert ours.read_bytes() == theirs.read_bytes()
    assert not list(tmp_path.glob("set/.state/sidecars/*.tmp"))


def test_a_temporary_file_that_a_power_cut_has_damaged_is_written_again(tmp_path, monkeypatch):
    source, options = source_of(tmp_path, 50), {"part_tokens": 200}
    mix(source, tmp_path / "whole", **options)
    mix(source, tmp_path / "set", rank=1, world_size=2, **options)
    (path,) = tmp_path.glob("set/.state/sidecars/grouped-*")
    stamp = Folder(str(tmp_path / "set")).listing(".state/sidecars")[path.name].stamp
    content = path.read_bytes()
    path.write_bytes(bytes(1000) + content[1000:])
    # The file's times would not show it.
    real = LocalStore.part_stamp
    monkeypatch.setattr(
        LocalStore, "part_stamp", lambda self, f: stamp if f.name == str(path) else real(self, f)
    )
    with pytest.raises(tokshard.DataError, match="as by a power cut"):
        mix(source, tmp_path / "set", **options)
    mix(source, tmp_path / "set", **options)
    assert published(tmp_path / "set") == published(tmp_path / "whole")
