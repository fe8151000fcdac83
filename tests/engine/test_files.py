"""Tokenizer files as people save and name them."""

import gzip
import json
import pickle

import pytest

from support.paths import SHARED, STARTERS, needs_shared
from tokshard.engine import files, spec
from tokshard.engine.files import read_tokenizer
from tokshard.errors import TokenizerError

CONTENT = {
    "normalizer": {"type": "Replace", "pattern": {"Regex": r"a\|b|c"}, "content": "|"},
    "model": {"type": "WordLevel", "vocab": {"|": 0, "é": 1, "```": 2}, "unk_token": "|"},
}
TEXT = json.dumps(CONTENT, indent=2, ensure_ascii=False)


def table(text):
    return "\n".join(f"| {line} |" for line in text.split("\n"))


def read(tmp_path, content):
    path = tmp_path / "saved.json"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_tokenizer(path)


SAME_BYTES = {
    "bom": TEXT.encode("utf-8-sig"),
    "utf-16": TEXT.encode("utf-16"),
    "utf-16 without bom": TEXT.encode("utf-16-be"),
    "utf-32": TEXT.encode("utf-32"),
    "crlf": TEXT.replace("\n", "\r\n"),
    "blank lines": f"\n\n{TEXT}\n\n",
    "gzip": gzip.compress(TEXT.encode()),
    "all at once": gzip.compress(TEXT.replace("\n", "\r\n").encode("utf-16")),
}
PASTED = {
    "title": (f"tokenizer.json {{v2}}\n\n{TEXT}", "title"),
    "fence": (f"```json\n{TEXT}\n```\n", "fence"),
    "fence in prose": (f"Here it is:\n~~~\n{TEXT}\n~~~\nEnjoy {{it}}", "fence"),
    "table": (table(TEXT), "bars"),
    "markdown table": ("| file |\n|:---|\n" + table(TEXT.replace("|", r"\|")), "bars"),
    "table with an empty column": (table(TEXT).replace("\n|", "\n|  |"), "bars"),
}
REFUSED = {
    "empty": (" \n", "empty"),
    "lfs": ("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS"),
    "html": (f"<!DOCTYPE html>\n<html><script>\n{TEXT}\n</script></html>", "HTML page"),
    "config": ('{"tokenizer_class": "GPT2Tokenizer"}', "this is a tokenizer_config.json"),
    "model config": ('{"model_type": "gpt2"}', "config.json"),
    "vocab.json": ('{"a": 0, "model": 1}', "this is a vocab.json"),
    "vocab.txt": ("[PAD]\n[UNK]\n!\n{\n|\n}\nthe\n", "not a tokenizer.json"),
    "merges.txt": ('#version: 0.2\nt h\n{ "\n', "not a tokenizer.json"),
    "array": ("[1, 2]", "not a tokenizer.json"),
    "sentencepiece": (b"\n\x0e\n\x05<unk>\x15\0\0\0\0\x18\x02", "SentencePiece"),
    "latin-1": (TEXT.encode("latin-1"), r"line 13: .*not valid UTF-8 \(byte 0xe9"),
    "stray comma": ("title\n" + TEXT.replace('"```": 2', '"```": 2,'), "line 16: .*not valid JSON"),
    "two objects": (TEXT + TEXT, "not valid JSON"),
    "short gzip": (gzip.compress(TEXT.encode())[:-20], "ends early"),
    "damaged gzip": (gzip.compress(TEXT.encode())[:-8] + bytes(8), "damaged"),
    "short utf-16": (TEXT.encode("utf-16")[:-1], "cut off"),
    "deep": ('{"model": {}, "decoder": ' + "[" * 200 + "]" * 200 + "}", "nested"),
    "very deep": ('{"model": ' + "[" * 10**6 + "]" * 10**6 + "}", "nested"),
}


@pytest.mark.parametrize("case", SAME_BYTES)
def test_encodings_give_the_clean_file_silently(case, tmp_path, caplog):
    file = read(tmp_path, SAME_BYTES[case])
    assert file.data == TEXT.encode()
    assert file.digest == read(tmp_path, TEXT).digest
    assert not caplog.records


@pytest.mark.parametrize("case", PASTED)
def test_pasted_files_load_with_a_warning(case, tmp_path, caplog):
    content, warning = PASTED[case]
    assert json.loads(read(tmp_path, content).data) == CONTENT
    assert warning in caplog.text


@pytest.mark.parametrize("case", REFUSED)
def test_other_files_are_refused_as_what_they_are(case, tmp_path):
    content, message = REFUSED[case]
    with pytest.raises(TokenizerError, match=f"saved.json.*{message}"):
        spec.parse(read(tmp_path, content))


def test_a_file_cut_off_anywhere_is_said_to_end_early(tmp_path):
    whole = json.dumps({"a": [None, True, -1.5e-7, "\U0001f600"], **CONTENT}, indent=1).encode()
    whole = whole.replace(rb"\u00e9", "é".encode())
    for size in range(1, len(whole)):
        line = whole[:size].rstrip().count(b"\n") + 1
        with pytest.raises(TokenizerError, match=f"line {line}: the file ends early"):
            spec.parse(read(tmp_path, whole[:size]))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_size_limit(pack, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 1 << 20)
    with pytest.raises(TokenizerError, match="larger than 1 MiB"):
        read(tmp_path, pack(TEXT.encode() + b" " * (1 << 20)))


def test_model_folder_and_its_config(tmp_path):
    with pytest.raises(TokenizerError, match=r"has no tokenizer\.json"):
        read_tokenizer(tmp_path)
    (tmp_path / "tokenizer.json").write_text(TEXT, encoding="utf-8")
    file = pickle.loads(pickle.dumps(read_tokenizer(tmp_path)))
    assert (file.data, file.beside("tokenizer_config.json")) == (TEXT.encode(), None)
    (tmp_path / "tokenizer_config.json").write_text("{}", encoding="utf-8-sig")
    assert file.beside("tokenizer_config.json") == b"{}"


@pytest.mark.parametrize("name", ["missing.json", "./gpt2", "/no/such", "a/b/c", "models/gpt2"])
def test_a_missing_path_is_not_looked_up_on_the_hub(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delattr(files, "HubModel")
    (tmp_path / "models").mkdir()
    with pytest.raises(TokenizerError, match="no such file or folder"):
        read_tokenizer(name)


@needs_shared
def test_starters_as_they_were_received():
    received = SHARED / "tokenizers" / "starter" / "as-received"
    clean = {path.stem: json.loads(path.read_bytes()) for path in STARTERS}
    for name in ("wordlevel-chars", "bpe-fraktur-roberta"):
        assert json.loads(read_tokenizer(received / f"{name}.txt").data) == clean[name]
    with pytest.raises(TokenizerError, match="line 333: the file ends early"):
        spec.parse(read_tokenizer(received / "bpe-chat-markers.txt"))
