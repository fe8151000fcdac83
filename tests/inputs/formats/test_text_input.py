import bz2
import gzip
import lzma
import pickle

import pyarrow as pa
import pytest

from support.inputs import load, written
from tokshard.errors import DataError, UsageError
from tokshard.inputs.formats import base, streams

LINES = ["  first ", "naïve 日本語 🙂", "a\x0bb\x0cc\u2028d\x85e", "last"]
TEXT = "\n".join(LINES) + "\n"
COMPRESSORS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
    "lz4": lambda data: pa.compress(data, "lz4", asbytes=True),
}


def test_a_file_is_a_document(tmp_path):
    written(tmp_path, "a.txt", "\ufeff" + TEXT)
    written(tmp_path, "b.txt", "")
    assert load(tmp_path).texts == [TEXT, ""]


def test_a_document_keeps_its_line_endings_with_one_warning(tmp_path, caplog):
    for name in ("a.txt", "b.txt"):
        written(tmp_path, name, "a\r\nb")
    assert load(tmp_path, output=tmp_path / "out").texts == ["a\r\nb"] * 2
    assert caplog.text.count("CRLF") == 1


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r", "\n\n \n"])
@pytest.mark.parametrize("block", [1, 7, 1000])
@pytest.mark.parametrize("shard_size", [1, 1000])
def test_a_line_is_a_document(tmp_path, monkeypatch, ending, block, shard_size):
    monkeypatch.setattr(streams, "_BLOCK_BYTES", block)
    path = written(tmp_path, "a.txt", ending.join(LINES))
    loaded = load(path, input_format="lines", shard_size=shard_size)
    assert (loaded.texts, loaded.rows) == (LINES, [0, 1, 2, 3])


def test_a_stray_carriage_return_ends_no_line(tmp_path):
    assert load(written(tmp_path, "a.txt", "a\rb\nc\n"), input_format="lines").texts == [
        "a\rb",
        "c",
    ]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-8-sig"])
def test_unicode_encodings_are_recognised(tmp_path, encoding):
    path = written(tmp_path, "a.txt", TEXT.encode(encoding))
    assert load(path, input_format="lines", shard_size=1).texts == LINES


def test_other_encodings_must_be_named(tmp_path):
    path = written(tmp_path, "a.txt", "fine\ncafé €".encode("cp1252"))
    assert load(path, encoding="cp1252").texts == ["fine\ncafé €"]
    (bad,) = load(path, input_format="lines").bad
    assert (bad.line, bad.reason) == (
        2,
        "the text is not valid UTF-8 (byte 0xe9 at position 3); "
        "if the file has another encoding, name it with --encoding",
    )
    with pytest.raises(UsageError, match="unknown"):
        load(path, encoding="klingon")


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_compression_is_told_by_content_and_may_be_in_pieces(tmp_path, suffix):
    content = COMPRESSORS[suffix](TEXT.encode()) * 2
    for name in (f"a.txt.{suffix.upper()}", "unmarked.txt"):
        assert load(written(tmp_path, name, content)).texts == [TEXT * 2]


@pytest.mark.parametrize("suffix", COMPRESSORS)
@pytest.mark.parametrize("kept", [-2, -100, 20, 2, 0])
def test_a_compressed_file_that_is_cut_short_is_refused(tmp_path, suffix, kept):
    content = COMPRESSORS[suffix]("\n".join(map(str, range(20_000))).encode())
    with pytest.raises(DataError, match=rf"a\.txt\.{suffix} is (damaged or cut short|empty)"):
        load(written(tmp_path, f"a.txt.{suffix}", content[:kept]), input_format="lines")


def test_an_oversized_document_is_a_bad_row(tmp_path, monkeypatch):
    monkeypatch.setattr(base, "MAX_ROW_BYTES", 10)
    loaded = load(written(tmp_path, "a.txt", TEXT))
    assert loaded.texts == []
    assert "--input-format lines" in loaded.bad[0].reason


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.parquet", "version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("a.jsonl", "<!DOCTYPE html><p>Sign in", "HTML"),
        ("a.csv", "```csv\ntext\na\n```", "code fence"),
        ("a.csv", b"PK\x03\x04\x14\x00", "workbook"),
        ("a.parquet", "id,text\n", "not parquet"),
        ("a.parquet", "", "empty"),
        ("a.jsonl.gz", gzip.compress(gzip.compress(b"{}", mtime=0), mtime=0), "compressed twice"),
        ("a.feather", b"FEA1\0\0", "version 1"),
        ("a.pkl", pickle.dumps(LINES, 5), "pickle"),
        ("a.txt", r"{\rtf1\ansi Hello}", "RTF"),
    ],
)
def test_a_file_that_is_something_else_is_named_for_what_it_is(tmp_path, name, content, message):
    with pytest.raises(DataError, match=message):
        load(written(tmp_path, name, content))


def test_an_unknown_format_must_be_named(tmp_path):
    path = written(tmp_path, "a.md", "PAR1 is a gene")
    assert load(path, input_format="text").texts == ["PAR1 is a gene"]
    with pytest.raises(UsageError, match="--input-format"):
        load(path)


def test_a_compression_with_no_signature_is_not_taken_for_text(tmp_path):
    written(tmp_path, "a.txt.snappy", pa.compress(b"hello hello\n", "snappy", asbytes=True))
    with pytest.raises(UsageError, match="compression that tokshard cannot read"):
        load(tmp_path)


def test_a_name_that_says_gzip_may_hold_text_but_not_a_damaged_header(tmp_path):
    assert load(written(tmp_path, "a.txt.gz", TEXT)).texts == [TEXT]
    with pytest.raises(DataError, match="damaged"):
        load(written(tmp_path, "b.txt.gz", b"?" + gzip.compress(TEXT.encode())[1:]))


def test_zstd_with_the_longest_window(tmp_path):
    options = {streams.zstd.CompressionParameter.window_log: 31}
    compressor = streams.zstd.ZstdCompressor(options=options)
    content = compressor.compress(TEXT.encode()) + compressor.flush()
    assert content[5] >> 3 == 31 - 10  # The frame's header asks for a window of 2 GiB.
    assert load(written(tmp_path, "a.txt.zst", content)).texts == [TEXT]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_unmarked_utf_16_that_begins_outside_ascii_is_named(tmp_path, encoding):
    text = "Привет, рыжая лиса и серая цапля. " * 3
    path = written(tmp_path, "a.txt", text.encode(encoding))
    with pytest.raises(DataError, match="UTF-16 with no mark"):
        load(path)
    assert load(path, encoding=encoding).texts == [text]
