import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.inputs import TEXTS, load, written
from tokshard.errors import DataError, UsageError
from tokshard.inputs.formats import base, csv_blocks, csv_rows, streams

IDS = [f"{index:03}" for index in range(len(TEXTS))]


@pytest.fixture(autouse=True, scope="module", params=[1, 10**9], ids=["blocks", "rows"])
def parser(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(csv_blocks, "FEWEST_BYTES", request.param)
        yield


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
    monkeypatch.setattr("tokshard.inputs.formats.streams._BLOCK_BYTES", 100)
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


PIECES = ["1,a\n", '2,"b\n,""c"\r\n', "é,\n", "text,id ", ",\n", "id,text\n", *',"\r\n x\ufeff\0']


@settings(max_examples=150)
@given(
    pieces=st.lists(st.sampled_from(PIECES), max_size=14),
    shard_size=st.sampled_from([1, 12, 1000]),
    block=st.sampled_from([5, 20, 1000]),
)
def test_any_text_reads_alike_however_it_is_divided(tmp_path_factory, pieces, shard_size, block):
    path = written(tmp_path_factory.mktemp("csv"), "a.csv", "".join(["id,text\n", *pieces]))

    def outcome(shard_size):
        try:
            loaded = load(path, keep="id", shard_size=shard_size)
        except DataError as error:
            return str(error)
        lines = [(bad.row, bad.line, bad.reason) for bad in loaded.bad]
        return loaded.texts, loaded.column("id"), loaded.rows, lines

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(base, "HEAD_BYTES", block)
        patch.setattr(streams, "_BLOCK_BYTES", block)
        patch.setattr(streams, "_encoding", lambda *_: "utf-8")
        divided = outcome(shard_size)
        patch.setattr(csv_blocks, "FEWEST_BYTES", 10**9)
        assert divided == outcome(10**9)


def test_a_large_file_is_divided_between_rows_and_not_lines(tmp_path):
    texts = [f'{index},"one"\n{index},two' for index in range(2000)]
    content = table(enumerate(texts)).encode().replace(b"1999,two", b"\xff")
    loaded = load(written(tmp_path, "a.csv", content), shard_size="10kB")
    assert len(loaded.shards) == len(content) // 10_000 + 1
    assert (loaded.texts, loaded.rows) == (texts[:-1], list(range(1999)))
    assert [(bad.row, bad.line) for bad in loaded.bad] == [(1999, 4000)]


@pytest.mark.parametrize(
    ("rest", "texts"),
    [
        ('2,"a "b" c\nmore\n5,inside\nend"\n3,c\n', ["a", "c"]),
        ('2,"one\n5,inside\n"two" three\nend"\n3,c\n', ["a", "c"]),
        ('2,"stray\n3,c\n4,"d\ne"\n', ["a", "c", "d\ne"]),
        ('2,"one\n5,inside\nthe file is\ncut sho', ["a"]),
    ],
)
def test_the_lines_of_a_bad_field_do_not_become_rows(tmp_path, rest, texts):
    loaded = load(written(tmp_path, "a.csv", "id,text\n1,a\n" + rest))
    assert (loaded.texts, [bad.line for bad in loaded.bad]) == (texts, [3])


@pytest.mark.parametrize("delimiter", ",\t")
def test_quotes_escaped_as_spark_does_are_named(tmp_path, delimiter):
    content = table([[1, 'say "hi" now']], delimiter=delimiter).replace('""', '\\"')
    loaded = load(written(tmp_path, "a.csv", content))
    assert loaded.texts == []
    assert "Spark" in loaded.bad[0].reason


def test_the_first_quote_of_a_tsv_file_may_come_late(tmp_path):
    texts = ["long " * 100] * 3000 + ['"open', "between", 'a 5"']
    path = written(tmp_path, "a.tsv", "id\ttext\n" + "".join(f"1\t{text}\n" for text in texts))
    assert load(path, shard_size="1MB").texts == texts


@pytest.mark.parametrize("delimiter", ",;\t")
def test_one_column_hides_its_delimiter(tmp_path, delimiter):
    texts = ["plain", "a, b", "c; d", "e\tf", 'a "quote"']
    content = table([[text] for text in texts], header=["text"], delimiter=delimiter)
    assert load(written(tmp_path, "a.csv", content)).texts == texts


@pytest.mark.parametrize("rows", ["1,a\n2,b\n", '"1","a"\nb\n'])
def test_a_header_that_lacks_a_name_is_not_one_column(tmp_path, rows):
    assert "2 fields" in load(written(tmp_path, "a.csv", "text\n" + rows)).bad[0].reason


def test_files_joined_with_their_columns_in_another_order_are_refused(tmp_path):
    with pytest.raises(DataError, match=r"a\.csv, line 3: the header comes again"):
        load(written(tmp_path, "a.csv", "id,text\n1,a\ntext,id\nb,2\n"))


OPEN_QUOTE = 'id\ttext\tvotes\n0\tOne.\t2\n1\t"Wait.\t2\n2\tTwo.\t2\n3\tThere."\t2\n4\tEnd.\t2\n'


@pytest.mark.parametrize("before", [0, 20_000])
def test_a_quote_that_a_later_row_closes_merges_no_rows_in_silence(tmp_path, before):
    header, rest = OPEN_QUOTE.split("\n", 1)
    path = written(tmp_path, "a.tsv", header + "\n" + '9\t"a whole quote"\t2\n' * before + rest)
    with pytest.raises(UsageError, match=rf"line {before + 3:,}: .*\n.*--quoting none"):
        load(path)
    assert len(load(path, quoting="none").texts) == before + 5
    assert len(load(path, quoting="csv").texts) == before + 3


@pytest.mark.parametrize(
    ("end", "reason"), [("", "never closed"), ('4,a 5" nail\n', "not doubled")]
)
def test_an_open_quote_does_not_take_the_rest_through_the_parser(
    tmp_path, monkeypatch, end, reason
):
    monkeypatch.setattr(csv_rows, "_LONG_ROW_BYTES", 100)
    longest = []
    pop = csv_rows.Cursor._pop
    monkeypatch.setattr(csv_rows.Cursor, "_pop", lambda c: longest.append(len(c._taken)) or pop(c))
    monkeypatch.setattr(csv_rows, "_LINES_IN_A_FIELD", 50)
    content = 'id,text\n1,ok\n2,"oops\n' + "3,a red fox\n" * 5000 + end
    loaded = load(written(tmp_path, "a.csv", content))
    assert len(loaded.texts) == 5001 + bool(end)
    assert [(bad.line, reason in bad.reason) for bad in loaded.bad] == [(3, True)]
    assert max(longest) < 100


def test_a_quote_that_stays_open_past_the_limit_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(base, "MAX_ROW_BYTES", 1000)
    loaded = load(written(tmp_path, "a.csv", 'id,text\n2,"oops\n' + "3,a red fox\n" * 500))
    assert len(loaded.texts) == 500
    assert "a quote is not closed" in loaded.bad[0].reason


@pytest.mark.parametrize("text", ['say "go", now', 'ends in "', '",', 'a "b\nc" \\', "a,\\\\b"])
def test_sparks_backslashes_are_read_with_the_option_that_the_error_names(tmp_path, text):
    quoted = text.replace("\\", "\\\\").replace('"', '\\"')
    path = written(tmp_path, "a.csv", "id,text\n" + f'1,"{quoted}"\n2,C:\\dir\n' * 2000)
    if '"' in text:
        assert "--quoting backslash" in load(path).bad[0].reason
    loaded = load(path, quoting="backslash", shard_size=20_000)
    assert (loaded.texts, loaded.bad) == ([text, "C:\\dir"] * 2000, [])
