"""The page's figures are those that the tests work out from the inputs and the parts."""

import json
import os
import re
import shutil
from collections import Counter

import pyarrow.parquet as pq
import pytest

from support.chats import assistant, starter_model, user, write_lines
from support.command import WORDS, sentences, tokshard, write_tokenizer
from support.pages import Page, of_class, text_of, token_ids
from support.paths import ROOT
from support.sets import FORMATS, documents_in, read_rows

HOSTILE = "\"'><img/src=x/onerror=alert(1)><script>alert(1)</script>{{7*7}}\x1b\u202e"
SHOWN = HOSTILE.replace("\x1b", "\\x1b").replace("\u202e", "\\u202e")


@pytest.fixture(autouse=True)
def in_one_process(monkeypatch):
    monkeypatch.setattr("tokshard.runner.pool._can_fork", lambda: False)


def succeed(*arguments):
    result = tokshard(*arguments, "--workers", 1)
    assert result.code == 0, result.stderr


def source(space, name, texts, *flags, **columns):
    rows = [{"text": t} | {k: v[n] for k, v in columns.items()} for n, t in enumerate(texts)]
    input = write_lines(space.corpus / f"{name}.jsonl", rows)
    succeed("run", input, "-t", space.tokenizer, "-o", space.root / name, *flags)
    return space.root / name


def page_of(output):
    return Page(output, output.parent / "pages" / "report.html")


def test_a_plain_run(space):
    texts = sentences("plain", 40)
    langs = ["en", "cs", "cs", "xx"] * 10
    space.add("a", texts=texts[:24], lang=langs[:24], id=range(24))
    space.add("b", texts=texts[24:], lang=langs[24:], id=range(24, 40))
    flags = ["--keep", "lang,id", "--where", "lang != 'xx'", "--max-length", 15]
    assert space.run(*flags, "--padding", "max-length", "--pad-token", "</s>").code == 0
    page = page_of(space.out)

    rows = [(n, ids) for n, ids in enumerate(space.reference_ids(texts)) if langs[n] != "xx"]
    lengths = {n: min(len(ids), 15) for n, ids in rows}
    tokens = sum(lengths.values())
    assert page.totals() == {"tokens": tokens, "rows": 30, "padding": f"{100 - tokens / 4.5:.3g}%"}
    assert page.table("splits") == [["train", 30, tokens, "100%"]]

    def figures(numbers):
        own = [lengths[n] for n in lengths if n in numbers]
        return [len(own), sum(own), f"{100 * sum(own) / tokens:.3g}%"]

    by_input = [["a.parquet", *figures(range(24))], ["b.parquet", *figures(range(24, 40))]]
    assert page.table("inputs") == by_input
    by_lang = [[v, *figures([n for n in lengths if langs[n] == v])] for v in ("cs", "en")]
    assert page.table("kept-2") == by_lang
    assert "Too many different values for a table:\nid." in text_of(page.root)
    short = sum(length <= 8 for length in lengths.values())
    assert page.table("lengths") == [["5 to 8", short], ["9 to 16", 30 - short]]

    cut = {n: len(ids) - 15 for n, ids in rows if len(ids) > 15}
    losses = {what: rest for what, *rest in page.table("losses-1")}
    assert losses["rows filtered out"] == [10, "25%", "a.parquet (6), b.parquet (4)"]
    assert (losses["rows cut"][0], losses["tokens cut off"][0]) == (len(cut), sum(cut.values()))
    first = of_class(page.root, "sample")[0]
    assert token_ids(first) == rows[0][1][:15]
    assert str(space.root) not in page.source


def test_the_characters_that_the_tokenizer_lacks(space):
    texts = ["a café in Plzeň", "déjà vu <b>é"]
    input = write_lines(space.corpus / "a.jsonl", [{"text": text} for text in texts])
    ascii_only = ROOT / "configs/tokenizers/bpe-ascii-no-unk.json"
    succeed("run", input, "-t", ascii_only, "-o", space.out, "--max-unknown-rate", 1)
    page = page_of(space.out)
    lacking = [character for character in "".join(texts) if not character.isascii()]
    assert page.table("losses-1") == [["characters dropped", 5, "", "a.jsonl (5)"]]
    rows = page.table("characters-1")
    assert rows[0][:2] == ["é", "U+00E9 latin small letter e with acute"]
    assert {character for character, _, example in rows if character in example} == {*lacking}

    shutil.rmtree(space.out / ".state")
    assert page_of(space.out).table("losses-1") == page.table("losses-1")


def test_a_chat_has_its_loss_marked(tmp_path):
    messages = [user("Is it raining?"), assistant("Yes.\nTake a coat."), user("Oh"), assistant("!")]
    chats = write_lines(tmp_path / "chats.jsonl", [{"messages": messages}])
    model = starter_model(tmp_path / "model")
    succeed("run", chats, "-t", model, "--chat", "messages", "-o", tmp_path / "out")
    page, (row,) = page_of(tmp_path / "out"), read_rows(tmp_path / "out")
    (sample,) = of_class(page.root, "sample")
    with_loss = [label for label in row["labels"] if label != -100]
    assert token_ids(sample) == row["input_ids"]
    assert [int(token.get("title")) for token in of_class(sample, "loss")] == with_loss
    assert page.totals()["with loss"] == f"{100 * len(with_loss) / len(row['labels']):.3g}%"
    assert "coat" in "".join(map(text_of, of_class(sample, "loss")))


def test_a_packed_mix(space):
    texts = {"web": sentences("web", 40), "code": sentences("code", 5)}
    sources = [f"{source(space, name, texts[name], '--min-tokens', 8)}=1" for name in texts]
    flags = [
        "--eos",
        "</s>",
        "--pack",
        "concat",
        "--max-length",
        "32",
        "--max-epochs",
        "3",
        "--holdout",
        "10%",
    ]
    succeed("mix", *sources, "-o", space.out, *flags)
    page = page_of(space.out)

    rows = {split: read_rows(space.out, split) for split in ("train", "validation")}
    ids = {split: [id for each in documents_in(rows[split]) for id in each] for split in rows}
    splits = [[split, len(rows[split]), len(ids[split])] for split in rows]
    assert [line[:3] for line in page.table("splits")] == splits
    trained, held = (
        [each.split() for each in " ".join(map(str, ids[split] + [""])).split(" 1 ")[:-1]]
        for split in rows
    )
    for name, documents, tokens, _, epochs in page.table("sources"):
        own = [list(map(str, ids)) for ids in space.reference_ids(texts[name]) if len(ids) >= 8]
        taken = [len(each) + 1 for each in trained if each in own]
        available = sum(len(each) + 1 for each in own if each not in held)
        assert (documents, tokens) == (len(taken), sum(taken))
        assert str(epochs) == f"{sum(taken) / available:.3g}"

    sequences = of_class(of_class(page.root, "sample")[1], "sequence")
    row = rows["train"][len(rows["train"]) // 4]
    assert list(map(token_ids, sequences)) == list(documents_in([row]))
    filtered = sum(len(text.split()) < 8 for text in texts["web"])
    assert page.table("losses-1")[0][:2] == ["rows filtered out", filtered]
    assert "In tokenizing web" in text_of(page.root)


def test_a_balanced_mix(space):
    texts, langs = sentences("web", 40), ["en", "en", "en", "cs"] * 10
    web = source(space, "web", texts, "--keep", "lang", lang=langs)
    succeed("mix", web, "--balance", "lang", "--max-tokens", 200, "-o", space.out)
    tokens = Counter()
    for row in read_rows(space.out):
        tokens[row["lang"]] += len(row["input_ids"])
    page = page_of(space.out)
    assert {line[0]: line[1] for line in page.table("balance-1")} == tokens
    assert {line[0]: line[2] for line in page.table("kept-1")} == tokens


@pytest.fixture
def cleaned(space):
    """Row 6 copies row 0, row 7 nearly copies row 1, and row 8 holds the question."""
    write_tokenizer(space.tokenizer, [*WORDS, HOSTILE])
    long = [" ".join(sentences(number, 12)) for number in range(6)]
    question = f"{HOSTILE} {sentences('question', 1)[0]} the grey fox"
    texts = [*long, long[0], f"{long[1]} heron", f"{' '.join(sentences(9, 30))} {question} a"]
    name, column = HOSTILE.replace("/", " ").replace("=", " "), "<b>lang"
    flags = ["--keep", column, "--where", f"text != {json.dumps(HOSTILE, ensure_ascii=False)}"]
    web = source(space, name, texts, *flags, **{column: [HOSTILE] * 9})
    exam = source(space, "exam", [question])
    succeed("mix", web, "--exclude", exam, "--dedup", "near", "--no-shuffle", "-o", space.out)
    return space.out


def test_a_deduplicated_mix(cleaned):
    page = page_of(cleaned)
    reasons = {"exact copy": 1, "near copy": 1, "test question": 1}
    assert {why: count for _, why, count in page.table("removals")} == reasons
    assert page.totals()["removed"] == pq.read_table(cleaned / "removed").num_rows == 3
    pairs = {text_of(pair[0]).split(",")[0]: pair for pair in of_class(page.root, "pair")}
    rows = {why: re.findall(r"row (\d+) of", text_of(pair)) for why, pair in pairs.items()}
    assert rows == {"Exact copy": ["6", "0"], "Near copy": ["7", "1"], "Test question": ["8", "0"]}

    # Each excerpt is of the telling place, though that lies at the end of a long text.
    near, _ = of_class(pairs["Near copy"], "text")
    assert near[-1].tail == "heron"
    holder, question = of_class(pairs["Test question"], "text")
    assert text_of(question).startswith(SHOWN)
    assert text_of(question) in text_of(holder)


def test_hostile_text_stays_text(cleaned, space):
    space.corpus.joinpath("<i>.jsonl").write_text('{"text": "red"}\n{"text": <img>\n')
    with space.corpus.joinpath("<i>.jsonl").open("a") as file:
        file.write((json.dumps({"text": HOSTILE}) + "\n") * 200)
    flags = ["-t", space.tokenizer, "--on-bad-row", "skip", "-o", space.root / "<u>"]
    succeed("run", space.corpus / "<i>.jsonl", *flags)
    for page in map(page_of, (cleaned, space.root / "<u>")):
        assert SHOWN in text_of(page.root)
        assert not {each.tag for each in page.root.iter()} & {"img", "script", "b", "u"}
        assert not re.search("[\x1b\u202e]|<i>[.]", page.source)
    assert "Skipped: <i>.jsonl, line 2" in text_of(page.root)
    assert page.table("inputs")[0][0] == "<i>.jsonl"


@pytest.mark.parametrize("format", FORMATS[1:3])
def test_a_large_output_is_sampled(space, monkeypatch, format):
    monkeypatch.setattr("tokshard.inspect.report.census.MOST_ROWS", 400)
    texts = {"a": sentences("a", 3000), "b": ["red fox"] * 1000}
    for name in texts:
        write_lines(space.corpus / f"{name}.jsonl", [{"text": text} for text in texts[name]])
    assert space.run("--shard-size", "50kB", "--format", format, "--eos", "none").code == 0
    page = page_of(space.out)
    assert "Estimated from 400 rows" in text_of(page.root)
    tokens = Counter({f"{name}.jsonl": len(" ".join(texts[name]).split()) for name in texts})
    assert page.totals() == {"tokens": tokens.total(), "rows": 4000}
    assert {line[0]: line[2] for line in page.table("inputs")} == pytest.approx(tokens, rel=0.1)


def test_a_published_set_without_its_state_sources_or_tokenizer(cleaned, space):
    for path in (cleaned / ".state", *(p for p in space.root.iterdir() if p != cleaned)):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    page = page_of(cleaned)
    assert page.totals()["removed"] == 3
    assert "That source is gone" in text_of(page.root)
    assert "Rows cannot be shown" in text_of(page.root)


def test_an_output_with_no_rows_yet(space):
    space.add("a")
    assert space.run("--time-limit", 0).code == 75
    assert "The output is incomplete" in text_of(page_of(space.out).root)


@pytest.mark.parametrize("path", ["out/manifest.json", "out/data/report.html"])
def test_the_page_cannot_spoil_the_output(space, path):
    space.add("a")
    space.run()
    assert tokshard("report", space.out, "-o", space.root / path).code == 2
    assert tokshard("verify", space.out).code == 0


_OFFLINE = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]
_BRIGHTNESS = """([selector, property]) => {
    const colour = getComputedStyle(document.querySelector(selector))[property];
    return colour.match(/\\d+/g).slice(0, 3).reduce((sum, part) => sum + part / 765, 0);
}"""


@pytest.fixture
def browser():
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on the PATH")
    with (
        pytest.importorskip("playwright.sync_api").sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=chromium, args=_OFFLINE) as browser,
    ):
        yield browser


def test_in_a_browser(cleaned, browser):
    address, tab, events = page_of(cleaned).path.as_uri(), browser.new_page(), []
    tab.on("request", lambda request: events.append(request.url))
    for event in ("dialog", "console", "pageerror"):
        tab.on(event, lambda what: events.append(what))
    tab.goto(address)

    for width, are_side_by_side in ((360, False), (1200, True)):
        tab.set_viewport_size({"width": width, "height": 700})
        assert tab.evaluate("document.documentElement.scrollWidth") <= width
        assert 280 < tab.locator("svg").bounding_box()["width"] < width
        one, other = (tab.locator(".sides > div").nth(n).bounding_box() for n in (0, 1))
        assert (one["y"] == other["y"]) == are_side_by_side
    for scheme in ("light", "dark"):
        tab.emulate_media(color_scheme=scheme)
        paper = tab.evaluate(_BRIGHTNESS, ["body", "backgroundColor"])
        assert (paper < 0.5) == (scheme == "dark")
        for ink in (["body", "color"], ["svg text", "fill"], [".tokens span", "color"]):
            assert abs(tab.evaluate(_BRIGHTNESS, ink) - paper) > 0.5
    assert SHOWN in tab.inner_text("body")
    assert events == [address]
