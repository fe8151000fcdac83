"""Cleaning in plain Python, written from docs/format.md, and texts to try it on."""

import random
from collections import defaultdict
from functools import cache
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
import regex
import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors, trainers

import tokshard
from tokshard.stages.mix import cleaning_plan
from tokshard.stages.mix import plan as mix_plan
from tokshard.stages.mix.cleaning import exchange

_SCRIPTS = "Han Hiragana Katakana Bopomofo Yi Thai Lao Khmer Myanmar Tai_Le New_Tai_Lue Tai_Tham"
_UNSPACED = "".join(rf"\p{{{name}}}" for name in f"{_SCRIPTS} Tai_Viet Javanese Balinese".split())
_IN_WORDS = r"[\p{L}\p{M}\p{N}]"
_WORD = regex.compile(rf"(?V1)[{_IN_WORDS}&&[{_UNSPACED}]]|[{_IN_WORDS}--[{_UNSPACED}]]+")
_GOLDEN_RATIO = 0x9E3779B97F4A7C15


def words_of(text):
    return _WORD.findall(text.replace("İ", "i").replace("ı", "i").casefold())


@cache
def runs_of(text, length=5):
    words = words_of(text)
    return frozenset(tuple(words[at : at + length]) for at in range(len(words) - length + 1))


def jaccard(one, other):
    return len(runs_of(one) & runs_of(other)) / max(len(runs_of(one) | runs_of(other)), 1)


def share_held(text, passage):
    if runs := runs_of(passage, 8):
        return len(runs & runs_of(text, 8)) / len(runs)
    return float(words_of(text) == words_of(passage) != [])


def _scrambled(value):
    value %= 2**64
    value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    value = (value ^ value >> 27) * 0x94D049BB133111EB % 2**64
    return value ^ value >> 31


def _polynomial(values, base, bits):
    total = 0
    for value in values:
        total = (total * base + value) % 2**bits
    return total


@cache
def _word_hash(word):
    return _polynomial((min(ord(c), ord(c.upper())) for c in word), 0x9E3779B1, 32)


@cache
def _sketch(text):
    runs = [_scrambled(_polynomial(map(_word_hash, r), _GOLDEN_RATIO, 64)) for r in runs_of(text)]
    bins, round = {}, 0
    while len(bins) < 128:
        for run in runs:
            thrown = _scrambled(run + round * _GOLDEN_RATIO) if round else run
            bins[thrown % 128] = min(bins.get(thrown % 128, (round + 1,)), (round, thrown >> 16))
        round += 1
    return [bins[at] for at in range(128)]


def bands_of(text, threshold):
    width = max(w for w in range(1, 129) if (1 - threshold**w) ** (128 // w) <= 0.01)
    starts = range(0, 128 - width + 1, width) if runs_of(text) else ()
    return [(at, *_sketch(text)[at : at + width]) for at in starts]


class Document(NamedTuple):
    source: str
    row: int
    text: str
    ids: tuple
    side: str
    """Either "train", "held", or "own" for a source's other splits."""


def removals(documents, *, dedup=None, similarity=0.8, dedup_scope="all", benchmarks=()):
    """The rows of `removed/` as tuples. `benchmarks` has a name, a row and a text for each row."""
    gone = {}

    def scope(document):
        return document.source if dedup_scope == "source" else None

    other_splits = {d.ids: d for d in reversed(documents) if d.side != "train"}
    firsts, copies = {}, {}
    for document in documents:
        if document.side == "train" and document.ids in other_splits:
            gone[document] = ("held_out", *other_splits[document.ids][:2], 1.0)
        elif dedup and document.side != "own":
            first = firsts.setdefault((scope(document), document.ids), document)
            copies |= {document: first} if first is not document else {}

    left = [each for each in documents if each not in gone and each not in copies]
    for document in left if benchmarks else ():
        name, row, text = max(benchmarks, key=lambda each: share_held(document.text, each[2]))
        if document.side == "train" and (share := share_held(document.text, text)) >= 0.5:
            gone[document] = ("excluded", name, row, share)
    if dedup == "near":
        _remove_near([each for each in left if each not in gone], gone, similarity, scope)
    for copy, first in copies.items():
        gone[copy] = gone.get(first, ("exact", *first[:2], 1.0))
    return [(*document[:2], *gone[document]) for document in documents if document in gone]


def _remove_near(documents, gone, threshold, scope):
    documents = sorted(documents, key=lambda each: each.side != "own")
    has_sides = len({each.side for each in documents}) > 1
    groups, lost_to = defaultdict(list), {}

    def is_alike(one, other):
        may_match = scope(one) == scope(other) or one.side != other.side
        return may_match and jaccard(one.text, other.text) >= threshold

    for number, document in enumerate(documents):
        candidates = set()
        for band in bands_of(document.text, threshold):
            for within in {scope(document), *[None] * has_sides}:
                if within is None or document.side != "own":
                    group = groups[within, band]
                    candidates.update(group[:1], group[-2:])
                    group.append(number)
        for other in [documents[n] for n in sorted(candidates) if document.side != "own"]:
            kept = lost_to.get(other, other)
            if is_alike(document, other) and is_alike(document, kept):
                is_copy = kept.side != "own" and scope(kept) == scope(document)
                reason = "near" if is_copy else "held_out"
                gone[document] = (reason, *kept[:2], jaccard(document.text, kept.text))
                lost_to[document] = kept
                break


def read_removed(output):
    files = sorted(output.glob("removed/*"))
    return [tuple(row.values()) for file in files for row in pq.read_table(file).to_pylist()]


def use_small_tasks(monkeypatch):
    """A corpus far larger than memory differs only in having many stretches, shares and pages."""
    monkeypatch.setattr(mix_plan, "_LEAST_TASK_TOKENS", 1)
    monkeypatch.setattr(mix_plan, "_USUAL_TASKS", 5)
    monkeypatch.setattr(cleaning_plan, "_USUAL_SECTORS", 3)
    monkeypatch.setattr(cleaning_plan, "LEAST_SECTOR_KEYS", 1)
    monkeypatch.setattr(cleaning_plan, "PAGE_ROWS", 7)
    monkeypatch.setattr(cleaning_plan, "MOST_WAYS", 2)
    monkeypatch.setattr(exchange, "RECORDS_AT_ONCE", 50)


# Texts

_ALPHABETS = ["etaoinshrdlucmfwypvbgk"] * 4 + ["оеаинтсрвлкмдпуя", "0123456789"]
_HAN = [chr(0x4E00 + 7 * number) for number in range(150)]


@cache
def _lexicon():
    rng = random.Random(0)
    return ["".join(rng.choices(rng.choice(_ALPHABETS), k=rng.randint(1, 9))) for _ in range(1500)]


def prose(rng, words, *, unspaced=False):
    if unspaced:
        return "".join(char + "，" * (rng.random() < 0.1) for char in rng.choices(_HAN, k=words))
    endings = rng.choices([" ", ", ", ". ", "!\n"], [20, 2, 2, 1], k=words)
    return "".join(rng.choice(_lexicon()) + ending for ending in endings).strip()


def edited(rng, text, edits):
    """With so many words replaced."""
    for _ in range(edits):
        word = rng.choice(list(_WORD.finditer(text)))
        new = rng.choice(_HAN if word[0] in _HAN else _lexicon())
        text = text[: word.start()] + new + text[word.end() :]
    return text


def disguised(rng, text):
    """The same words, in another case or with other spacing and punctuation."""
    text = rng.choice([str.upper, str.title, str])(text)
    text = regex.sub(" ", lambda _: rng.choice([" ", " ", "\n", "\r\n", "  ", " - "]), text)
    return regex.sub("，", lambda _: rng.choice(["，", "\n", ""]), text)


TOKENIZERS = ["byte-level", "sentencepiece", "unigram", "wordpiece", "suffix"]


@cache
def trained_tokenizer(kind):
    """The JSON of a small tokenizer, which cuts most words into several tokens."""
    options = {
        "vocab_size": 700,
        "special_tokens": ["<unk>", "<s>", "</s>"],
        "show_progress": False,
    }
    if kind == "byte-level":
        tokenizer = tokenizers.Tokenizer(models.BPE())
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = decoders.ByteLevel()
        options["initial_alphabet"] = sorted(pre_tokenizers.ByteLevel.alphabet())
        trainer = trainers.BpeTrainer(**options)
    elif kind == "sentencepiece":
        tokenizer = tokenizers.Tokenizer(models.BPE(unk_token="<unk>", byte_fallback=True))
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
        options["special_tokens"] += [f"<0x{byte:02X}>" for byte in range(256)]
        trainer = trainers.BpeTrainer(limit_alphabet=40, **options)
    elif kind == "unigram":
        tokenizer = tokenizers.Tokenizer(models.Unigram())
        tokenizer.normalizer = normalizers.Replace(tokenizers.Regex(r"\s+"), " ")
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
        trainer = trainers.UnigramTrainer(unk_token="<unk>", **options)
    elif kind == "wordpiece":
        tokenizer = tokenizers.Tokenizer(models.WordPiece(unk_token="<unk>"))
        tokenizer.normalizer = normalizers.BertNormalizer(lowercase=False)
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        trainer = trainers.WordPieceTrainer(**options)
    else:
        tokenizer = tokenizers.Tokenizer(models.BPE(unk_token="<unk>"))
        tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
        trainer = trainers.BpeTrainer(end_of_word_suffix="</w>", **options)
    rng = random.Random(kind)
    texts = [" ".join(_lexicon()), " ".join(_HAN), "".join(_HAN), prose(rng, 300), "， - ， ,.!"]
    tokenizer.train_from_iterator([*texts, texts[0].upper(), texts[0].title()], trainer)
    if kind != "byte-level":
        tokenizer.post_processor = processors.TemplateProcessing(
            "<s> $A </s>", "<s> $A </s> $B </s>", [("<s>", 1), ("</s>", 2)]
        )
    # The trainer makes the byte tokens special, which they are not in a SentencePiece model.
    return regex.sub(r'\{"id":\d+,"content":"<0x..>"[^}]*\},?', "", tokenizer.to_str()).replace(
        '},],"normalizer"', '}],"normalizer"'
    )


def text_source(
    root, name, texts, *, kind="byte-level", other_splits=None, columns=None, **options
):
    """An output of `run` with several parts. Its splits are in the order of their names."""
    (inputs := root / f"{name}-inputs").mkdir(parents=True)
    (root / f"{kind}.json").write_text(trained_tokenizer(kind))
    for split, rows in {**(other_splits or {}), "train": texts}.items():
        table = pa.table({"text": pa.array(rows, pa.string()), **(columns or {})})
        pq.write_table(table, inputs / f"{split}.parquet", row_group_size=len(rows) // 4 + 1)
    options = {"shard_size": 1, "workers": 1, "quiet": True, "eos": "none"} | options
    options |= {"keep_splits": True} if other_splits else {}
    job = tokshard.Job(
        inputs=inputs, tokenizer=root / f"{kind}.json", output=root / name, **options
    )
    tokshard.run(job)
    return root / name
