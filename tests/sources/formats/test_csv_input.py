import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.inputs import TEXTS, load, written
from tokshard.errors import UsageError
from tokshard.sources.formats import base

IDS = [f"{index:03}" for index in range(len(TEXTS))]


def table(rows=None, header=("id", "text"), **dialect):
    file = io.StringIO()
    rows = zip(IDS, TEXTS, strict=True) if rows is None else rows
    csv.writer(file, **dialect).writerows([header, *rows])
    return file.getvalue()


@pytest.mark.parametrize("name", ["a.csv", "a.TSV"])
@pytest.mark.parametrize(
    "content",
    [
        table(),
        table(lineterminator="\n").rstrip("\n"),
        table().replace("\r\n", "\r"),
        table(lineterminator="\r\r\n"),
        table(quoting=csv.QUOTE_ALL),
        *(table(delimiter=delimiter) for delimiter in ";\t|"),
        "sep=:\n" + table(delimiter=":"),
        "\ufeff" + table(quoting=csv.QUOTE_ALL),
        table(header=(" ID", "Text ")),
        "\n\n" + table(lineterminator="\r\n,\r\n \r\n\r\n"),
        "Export of the text, with ids\n\n" + table(delimiter=";"),
        '"Notes",\n# made by, some, tool\n,\n' + table(),
        table(lineterminator=",,\n"),
        table(quoting=csv.QUOTE_ALL).replace('","', '", "'),
        table().replace("005,", "\ufeffid,text\r\n005,"),
    ],
    ids=range(17),
)
def test_csv_as_people_save_it(tmp_path, name, content):
    loaded = load(written(tmp_path, name, content), keep="id")
    assert (loaded.texts, loaded.column("id"), loaded.bad) == (TEXTS, IDS, [])
    assert loaded.rows == list(range(len(TEXTS)))


@settings(max_examples=150)
@given(
    texts=st.lists(st.text(' ,;\t|"\r\n#aé', max_size=8), max_size=6),
    delimiter=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_whatever_the_csv_module_writes_is_read_back(tmp_path_factory, texts, delimiter, quoting):
    content = table(enumerate(texts), delimiter=delimiter, quoting=quoting)
    assert load(written(tmp_path_factory.mktemp("csv"), "a.csv", content)).texts == texts


def test_a_single_column_keeps_empty_text_and_its_own_name(tmp_path):
    texts = [*TEXTS, "text", " "]
    content = table([[text] for text in texts], header=["text"])
    assert load(written(tmp_path, "a.csv", content)).texts == texts


def test_spaces_after_the_delimiter_go_only_if_every_row_has_them(tmp_path):
    assert load(written(tmp_path, "a.csv", 'id, text\n1, a\n2," b"')).texts == ["a", " b"]
    assert load(written(tmp_path, "b.csv", "id, text\n1, a\n2,b")).texts == [" a", "b"]


def test_a_title_is_mentioned(tmp_path, caplog):
    assert load(written(tmp_path, "a.csv", "Title\n\nid,text\n1,a")).texts == ["a"]
    assert "the header is on line 3" in caplog.text


def test_data_that_spells_the_column_is_not_taken_for_the_header(tmp_path):
    path = written(tmp_path, "a.csv", "id,type,content\n1,text,hello\n2,image,there\n")
    with pytest.raises(UsageError, match="Its columns: 'id', 'type', 'content'"):
        load(path)


def test_a_wrong_column_lists_the_header_not_the_title(tmp_path):
    with pytest.raises(UsageError, match="Its columns: 'id', 'body'"):
        load(written(tmp_path, "a.csv", "Title\n\nid;body\n1;a\n"))


def test_tsv_whose_quotes_are_text(tmp_path):
    texts = ['"Hi" she said', '"open', 'a 5" nail', '"whole"']
    path = written(tmp_path, "a.tsv", "id\ttext\n" + "".join(f"1\t{text}\n" for text in texts))
    assert load(path).texts == texts


def test_the_dialect_can_be_given(tmp_path):
    path = written(tmp_path, "a.csv", 'id~text\n1~"a", b\n')
    assert load(path, delimiter="~", quoting="none").texts == ['"a", b']
    with pytest.raises(UsageError, match="one character"):
        load(path, delimiter="~~")


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (b"9,caf\xe9", "not valid UTF-8 (byte 0xe9 at position 3)"),
        (b"\xe9,fine", "the column 'id' is not valid UTF-8"),
        (b"9,\xed\xa0\x80", "lone surrogate (U+D800)"),
        (b"9,one, two", "3 fields where the header has 2"),
        (b"9", "1 field where the header has 2"),
        (b'9,"never closed', "quote"),
        (b'9,"a "b" c"', "not doubled"),
        (b"9," + b"x" * 2000, "the limit"),
    ],
    ids=range(8),
)
@pytest.mark.parametrize("last", [b"3,c", b'3,"c"'])
def test_only_the_bad_row_is_left_out(tmp_path, monkeypatch, line, reason, last):
    monkeypatch.setattr(base, "MAX_ROW_BYTES", 1000)
    monkeypatch.setattr("tokshard.sources.formats.streams._BLOCK_BYTES", 100)
    content = b"\n".join([b"id,text", b'1,"a\na"', line, b"2,b", last])
    loaded = load(written(tmp_path, "a.csv", content), keep="id")
    assert (loaded.texts, loaded.rows) == (["a\na", "b", "c"], [0, 2, 3])
    (bad,) = loaded.bad
    assert (bad.row, bad.line) == (1, 4)
    assert reason in bad.reason


def test_a_field_of_five_megabytes(tmp_path):
    texts = ["word, " * 900_000, "b"]
    assert load(written(tmp_path, "a.csv", table(enumerate(texts)))).texts == texts


@pytest.mark.parametrize("content", ["", "\n", "id,text\n"])
def test_a_file_with_no_rows_has_no_shards(tmp_path, content):
    assert load(written(tmp_path, "a.csv", content)).shards == []
