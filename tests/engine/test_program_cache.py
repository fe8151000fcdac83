"""The cache of compiled tokenizers saves time, and can never change a result or be an error."""

import os
import subprocess
import sys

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


def test_only_our_own_files_are_removed(folder, monkeypatch, tmp_path):
    monkeypatch.setattr(program_cache, "_MOST_FILES", 1)
    assert_works()
    (ours,) = folder.iterdir()
    unfinished = folder / f"{ours.name}.x1y2z3.tokshard"
    unfinished.write_bytes(b"left by a process that was killed")
    lookalike, link = (folder / f"{digit * 32}-{digit * 16}.program" for digit in "01")
    strangers = {folder / "concert.program", folder / "tmpab12cd34.program", lookalike}
    for path in strangers:
        path.write_text("someone else's")
    link.symlink_to(lookalike)
    for path in folder.iterdir():
        os.utime(path, (0, 0), follow_symlinks=False)

    assert_works(OTHER)
    (newest,) = set(folder.iterdir()) - strangers - {link}
    assert newest not in (ours, unfinished)
    assert {path.read_text() for path in (*strangers, link)} == {"someone else's"}


def test_a_file_cut_short_under_a_live_engine_has_no_effect(folder):
    """In a process of its own, since the fault would be a signal."""
    assert_works()
    (path,) = folder.iterdir()
    script = (
        "import os, sys, tokshard\n"
        "engine = tokshard.Engine.load(sys.argv[1])\n"
        "os.truncate(sys.argv[2], 0)\n"
        "print(engine.decode(engine.encode_batch([sys.argv[3]])['input_ids'][0]), end='')"
    )
    text = subprocess.check_output([sys.executable, "-c", script, PATH, path, TEXT], text=True)
    reference = tokenizers.Tokenizer.from_file(str(PATH))
    assert text == reference.decode(reference.encode(TEXT).ids)
