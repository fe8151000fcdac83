"""The cache of compiled tokenizers saves time, and can never change a result or be an error."""

import pytest
import tokenizers

from support.shaped import starter
from tokshard import Engine
from tokshard.engine import compiler, program_cache

PATH, OTHER = starter("bpe-chat-markers"), starter("wordlevel-chars")
TEXT = "a red fox"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKSHARD_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compiled(monkeypatch):
    """The files that have been compiled."""
    files, compile = [], compiler.compile_tokenizer
    monkeypatch.setattr(compiler, "compile_tokenizer", lambda f: files.append(f) or compile(f))
    return files


def assert_works(path=PATH):
    ids = Engine.load(path).encode_batch([TEXT])["input_ids"][0].as_py()
    assert ids == tokenizers.Tokenizer.from_file(str(path)).encode(TEXT).ids


def test_content_is_compiled_once_whatever_its_name(folder, compiled, tmp_path):
    copy = tmp_path / "copy.json"
    for path in (PATH, PATH, OTHER):
        copy.write_bytes(path.read_bytes())
        assert_works(path)
        assert_works(copy)
    assert len(compiled) == len(list(folder.iterdir())) == 2


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:10],
        lambda data: data[:-1],
        lambda data: data[:999] + bytes([data[999] ^ 1]) + data[1000:],
        lambda data: bytes(len(data)),
    ],
)
def test_a_damaged_file_is_replaced(folder, compiled, damage):
    assert_works()
    (path,) = folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert_works()
    assert_works()
    assert len(compiled) == 2


def test_another_tokenizers_file_is_not_taken(folder):
    assert_works()
    (path,) = folder.iterdir()
    assert_works(OTHER)
    (other,) = set(folder.iterdir()) - {path}
    other.replace(path)
    assert_works()


def test_another_release_compiles_again(folder, compiled, monkeypatch):
    assert_works()
    monkeypatch.setattr(program_cache, "_compiler_digest", lambda: "another")
    assert_works()
    assert len(compiled) == 2


def test_a_cache_that_cannot_be_written_is_no_error(folder):
    folder.write_text("a file, where a folder should be")
    assert_works()


def test_the_cache_is_bounded(folder, monkeypatch):
    monkeypatch.setattr(program_cache, "_MOST_FILES", 1)
    assert_works()
    assert_works(OTHER)
    assert len(list(folder.iterdir())) == 1
