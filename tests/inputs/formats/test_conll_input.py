import gzip

import pytest

from support.inputs import load, written
from tokshard.errors import UsageError

WORDS = [["Mira", "left", "Oslo"], ["#", "1", "#café"]]
TAGS = [["B-PER", "O", "B-LOC"], ["O", "O", "B-TAG"]]


def spelled(line, before="", between="\n"):
    sentences = (
        before + "".join(map(line.format, words, tags))
        for words, tags in zip(WORDS, TAGS, strict=True)
    )
    return between.join(sentences)


def read(path, **options):
    return load(path, words_column="words", keep="tags", **options)


@pytest.mark.parametrize(
    "content",
    [
        spelled("{}\t{}\n"),
        "-DOCSTART- O\n\n" + spelled("{}\t{}\n"),
        "-DOCSTART- -X- -X- O\n\n" + spelled("{} NN  B-NP {}\n") + "\n\n",
        "\ufeff" + spelled("{}\t{}\r\n", between="\t\r\n\r\n").rstrip(),
        spelled("{}\t{}\n", before="# sent_id = 1\n# a remark\n"),
        spelled("{} _ _ {}\n", before="# id 0d88e010-c6e8\tdomain=en\n"),
        gzip.compress(spelled("{} {}\n").encode()),
        spelled("{} {}\n").encode("utf-16"),
    ],
    ids=range(8),
)
def test_conll_as_people_save_it(tmp_path, content):
    written(tmp_path, "a.CoNLL", content)
    loaded = read(tmp_path)
    assert (loaded.texts, loaded.column("tags"), loaded.bad) == (WORDS, TAGS, [])


def test_a_word_may_hold_a_space_where_tabs_divide(tmp_path):
    written(tmp_path, "a.txt", "New York\tB-LOC\n")
    assert read(tmp_path, input_format="conll").texts == [["New York"]]


@pytest.mark.parametrize(
    ("line", "reason"), [(b"a NN", "line 6 has 2 fields where most have 3"), (b"\xff N O", "UTF-8")]
)
def test_a_bad_line_spoils_only_its_sentence(tmp_path, line, reason):
    loaded = read(written(tmp_path, "a.iob", b"a N O\nb N O\n\n\nc N O\n%b\n\nd N O" % line))
    assert (loaded.texts, loaded.rows) == ([["a", "b"], ["d"]], [0, 2])
    (bad,) = loaded.bad
    assert (bad.line, reason in bad.reason) == (5, True)


def test_shards_divide_between_sentences(tmp_path):
    content = "".join(f"w{n}\tO\nx\tO\n\n" for n in range(3000))
    loaded = read(written(tmp_path, "a.conll", content), shard_size=1)
    assert len(loaded.shards) > 1
    assert loaded.texts == [[f"w{n}", "x"] for n in range(3000)]


def test_numbers_are_not_taken_for_words(tmp_path):
    with pytest.raises(UsageError, match="begin with a number"):
        read(written(tmp_path, "a.conll", "1\tMira\tB-PER\n2\tleft\tO\n3\tOslo\tB-LOC\n"))
