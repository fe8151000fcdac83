import io
import struct

import numpy as np
import pyarrow as pa
import pytest
import tokenizers

import tokshard
from support.parts import read_back, written
from support.paths import ROOT
from support.shaped import starter
from tokshard.errors import TokenizerError
from tokshard.output.formats import Vocabulary, sink_for
from tokshard.output.formats.bare import megatron

TABLE = pa.table({"input_ids": pa.array([[1, 65_000, 3], [], [4]], pa.list_(pa.int32()))})


@pytest.mark.parametrize(("id_limit", "code", "letter"), [(65_499, 8, "H"), (65_500, 4, "i")])
def test_the_layout(id_limit, code, letter):
    sink = sink_for("megatron", Vocabulary(id_limit))
    data, index = written(sink, TABLE, cuts=[1])
    width = struct.calcsize(letter)
    assert data == struct.pack(f"<4{letter}", 1, 65_000, 3, 4)
    assert index == b"".join(
        [
            b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, code, 3, 4),
            struct.pack("<3i", 3, 0, 1),
            struct.pack("<3q", 0, 3 * width, 3 * width),
            struct.pack("<4q", 0, 1, 2, 3),
        ]
    )
    assert read_back(sink_for("megatron"), [data, index]).equals(TABLE)


def test_starts_beyond_4_gib():
    index = io.BytesIO()
    megatron.write_index(index, io.BytesIO(np.full(4, 2**31 - 1, np.int32).tobytes()), 4)
    starts = struct.unpack_from("<4q", index.getvalue(), 34 + 4 * 4)
    assert starts == tuple(row * 4 * (2**31 - 1) for row in range(4))


def test_an_id_outside_the_vocabulary_does_not_wrap_around():
    table = pa.table({"input_ids": pa.array([[70_000]], pa.list_(pa.int32()))})
    with pytest.raises(TokenizerError, match="70,000"):
        written(sink_for("megatron", Vocabulary(100)), table)


@pytest.mark.parametrize(("file", "size"), [(0, 7), (1, 5), (1, 40)])
def test_a_file_that_is_cut_short(file, size):
    sink = sink_for("megatron", Vocabulary(100))
    contents = written(sink, TABLE)
    contents[file] = contents[file][:size]
    with pytest.raises(ValueError, match=r"shorter|header"):
        read_back(sink, contents)


@pytest.mark.parametrize("large_vocabulary", [False, True])
def test_megatron_core_reads_the_reference_ids(tmp_path, large_vocabulary):
    indexed = pytest.importorskip("megatron.core.datasets.indexed_dataset")
    reference = tokenizers.Tokenizer.from_file(str(starter("bpe-chat-markers")))
    reference.add_tokens([f"<{number}>" for number in range(70_000 * large_vocabulary)])
    reference.save(str(tmp_path / "tokenizer.json"))
    texts = [*(ROOT / "README.md").read_text().splitlines(), "", "<69999>"] * 5
    tokshard.run(
        tokshard.Job(
            inputs=[write_texts(tmp_path / "texts.arrow", texts)],
            tokenizer=tmp_path / "tokenizer.json",
            output=tmp_path / "out",
            format="megatron",
            eos="[EOS]",
            shard_size=100,
            max_unknown_rate=1,
            special_text="match",
            workers=1,
        )
    )
    prefixes = (tmp_path / "out" / "prefixes.txt").read_text().split()
    parts = [indexed.IndexedDataset(prefix) for prefix in prefixes]
    rows = [part[row].tolist() for part in parts for row in range(len(part))]
    assert rows == [[*encoding.ids, 3] for encoding in reference.encode_batch(texts)]
    assert parts[0].document_indices.tolist() == list(range(len(parts[0]) + 1))


def write_texts(path, texts):
    table = pa.table({"text": texts})
    with pa.ipc.new_file(path, table.schema) as file:
        file.write_table(table, max_chunksize=10)
    return path
