"""The kernel at its edges: long rows, a full cache, bad bytes, limits and threads."""

import json
import random
import unicodedata
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest
from tokenizers import Regex, models, normalizers, pre_tokenizers
from tokenizers import Tokenizer as Reference

from support.charsmaps import charsmap
from support.effort import seeds
from support.hard_text import FRAGMENTS, random_text
from support.shaped import both
from support.trained import FAMILIES, assert_equal, ours, trained
from tokshard.engine.files import TokenizerFile
from tokshard.engine.program_cache import load_program
from tokshard.engine.tokenizer import Tokenizer
from tokshard.engine.tokens import Request
from tokshard.errors import TokenizerError


@pytest.mark.parametrize("family", FAMILIES)
def test_long_rows_and_long_words(family):
    rng, reference = random.Random(1), trained(family)
    texts = ["".join(rng.choices([*FRAGMENTS, *" " * 40], k=12_000))]
    texts += [
        unit * (33_000 // len(unit.encode())) for unit in ("a", " ", "1", "\u0301", "中", "ab ")
    ]
    # Around the sizes at which a word takes another way: a key, a record, a queue.
    sizes = [*range(12, 36), *range(250, 260)]
    texts += [" ".join(2 * ["".join(rng.choices("abé中", k=size))]) for size in sizes]
    texts += [" ".join(2 * ["".join(rng.choices("abc", k=size))]) for size in sizes]
    # A word that is too long for a record starts like one that has a record, from an earlier batch.
    alike = ["a" * size for size in range(250, 260)]
    for vector in (True, False):
        tokenizer = ours(reference, vector=vector)
        for batch in (alike, texts, alike):
            assert_equal(tokenizer, reference, batch)


@pytest.mark.parametrize("vector", [True, False])
def test_more_distinct_words_than_the_cache_holds(vector):
    """Enough for some hundred to meet another word's record, with which they share 33 bytes."""
    reference, rng = trained("byte-level"), np.random.default_rng(0)
    letters = rng.integers(ord("a"), ord("z") + 1, (200, 1000, 44), np.uint8)
    letters[:, :, :33] = np.frombuffer(b" " + b"a" * 32, np.uint8)
    letters[:, :, 38:] *= rng.random((200, 1000, 6)) < 0.8
    texts = pa.array(row[row > 0].tobytes().decode() for row in letters)
    # A word of 250 control characters has as many tokens, so these fill the cache's 128 MiB.
    controls = rng.integers(14, 28, (70, 1000, 250), np.uint8)
    controls[:, :, 0] = ord(" ")
    tokenizer = ours(reference, vector=vector)
    before = tokenizer.tokenize(texts, Request())
    for row in controls:
        tokenizer.tokenize(pa.array([row.tobytes().decode()]), Request(offsets=None))
    uncached = ours(reference, cache=False).tokenize(texts, Request())
    for cached in (before, tokenizer.tokenize(texts, Request())):
        assert np.array_equal(cached.ids, uncached.ids)
        assert np.array_equal(cached.offsets, uncached.offsets)
    assert_equal(tokenizer, reference, texts[::100].to_pylist())


def random_byte_level(rng, alphabet):
    """Merges that cross the borders of characters freely, and in no trained order."""
    split = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    merges = []
    for _ in range(rng.randint(1, 12)):
        tokens = list(split.pre_tokenize_str("".join(rng.choices(alphabet, k=3)))[0][0])
        for _ in range(rng.randrange(len(tokens))):
            at = rng.randrange(len(tokens) - 1)
            merges.append((tokens[at], tokens[at + 1]))
            tokens[at : at + 2] = ["".join(merges[-1])]
    if rng.random() < 0.5:
        rng.shuffle(merges)
    tokens = dict.fromkeys([*sorted(split.alphabet()), *map("".join, merges)])
    vocabulary = {token: id for id, token in enumerate(tokens)}
    reference = Reference(models.BPE(vocabulary, merges, ignore_merges=rng.random() < 0.3))
    reference.pre_tokenizer = split
    return reference


def test_joining_characters_ahead_changes_no_merge():
    for rng in map(random.Random, seeds(40)):
        alphabet = rng.sample("a éжзก丸中七😀", 4)
        texts = ["".join(rng.choices(alphabet, k=rng.randint(1, 8))) for _ in range(200)]
        reference = random_byte_level(rng, alphabet)
        assert_equal(ours(reference), reference, texts)


# The first three are like those of real tokenizers. The others treat a run of letters otherwise.
WORD_REGEXES = [
    r" ?\p{L}+| ?[^\s\p{L}]+|\s+(?!\S)|\s+",
    r"'a|[^\r\n\p{L}]?\p{L}+|\s+",
    r" ?[\p{Lu}\p{Lo}]*[\p{Ll}\p{Lo}]+| ?\p{Lu}+",
    r" ?\p{L}{1,3}",
    r" ?\p{L}{2,}",
    r" ?(?:\p{L}\p{L})+",
    r" ?\p{L}+'|\p{L}",
    r" ?\p{L}+(?!')",
    r"'\p{L}+ ?| ?\p{L}+",
    r"\p{Han}+",
    r"\s",
]


def test_cuts_inside_words_and_words_that_skip_the_regex():
    behaviors = ["isolated"] * 4 + ["removed", "contiguous", "merged_with_next"]
    layers = Counter()
    for rng in map(random.Random, seeds(80)):
        alphabet = [*rng.sample("ก丸中七丅", rng.choice([0, 3])), "a", *rng.sample("  Bé'。", 2)]
        reference = random_byte_level(rng, alphabet)
        splits = [
            pre_tokenizers.Split(Regex(regex), rng.choice(behaviors), rng.random() < 0.3)
            for regex in rng.sample(WORD_REGEXES, rng.randint(0, 2))
        ]
        reference.pre_tokenizer = pre_tokenizers.Sequence([*splits, reference.pre_tokenizer])
        texts = ["".join(rng.choices(alphabet, k=rng.randint(1, 8))) for _ in range(200)]
        tokenizer = ours(reference)
        assert_equal(tokenizer, reference, texts)
        plan = load_program(tokenizer.file).shortcut
        layers.update(inner=bool(plan.inner), bare=not plan.special_bytes[ord("a")])
    assert min(layers.values()) >= 10


@pytest.mark.parametrize(
    "steps",
    [
        [normalizers.BertNormalizer()],
        [normalizers.NFKD(), normalizers.StripAccents(), normalizers.Lowercase()],
        [normalizers.Lowercase(), normalizers.NFD(), normalizers.Replace("\u0301", "")],
    ],
)
def test_fused_normalizers_on_every_character(steps):
    reference, rng = trained("unsplit"), random.Random(5)
    reference.normalizer = normalizers.Sequence(steps)
    # Short texts, since one character that the fused map lacks sends its text the long way.
    chars = [chr(code) for code in range(0x10400) if not 0xD800 <= code < 0xE000]
    marks = [char for char in chars if unicodedata.combining(char)]
    texts = ["".join(chars[at : at + 4]) for at in range(0, len(chars), 4)]
    texts += ["".join(rng.choices([*marks, *"aÉệ한ﷺ" * 100], k=5)) for _ in range(3000)]
    assert_equal(ours(reference), reference, texts)


def test_unigram_ties_and_long_chains_of_suffixes():
    """With few letters and few scores, many tokens end at each character, and many paths tie."""
    for rng in map(random.Random, seeds(40)):
        letters = rng.sample("abé中😀", rng.randint(1, 3))
        tokens = {"".join(rng.choices(letters, k=rng.randint(1, 9))): 0 for _ in range(60)}
        score = rng.choice([lambda r: -r.randint(1, 3), lambda r: r.choice([-0.1, -0.2, -0.3, 20])])
        scored = [(token, float(score(rng))) for token in ["xx", *tokens]]
        model = models.Unigram(scored, rng.choice([0, 0, 1]), byte_fallback=False)
        reference = Reference(model)
        reference.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
        reference = Reference.from_str(reference.to_str())  # Loading can change a score's last bit.
        sizes = [rng.choice([5, 30, 400]) for _ in range(60)]
        texts = ["".join(rng.choices([*letters * 60, *"xxy "], k=size)) for size in sizes]
        assert_equal(ours(reference), reference, texts)


def test_a_charsmap_on_text_full_of_clusters():
    """The kernel skips text up to the next character that may change, and finds its cluster."""
    alphabet = [*"aae \t\r\n\x01²©क्ि中😀", *"\u0301\u0323\u200d\u0600\u1100\u1161", "some text"]
    reference = trained("unsplit")
    for rng in map(random.Random, seeds(20)):
        keys = [
            "".join(rng.choices(alphabet[:-1], k=rng.choice([1, 2, 2, 2, 3]))) for _ in range(40)
        ]
        rules = {
            key: rng.choice(["", " ", "b", "é", "ab"])
            for key in rng.sample(keys, rng.choice([8, 40]))
        }
        reference.normalizer = normalizers.Precompiled(charsmap(rules))
        texts = [
            "".join(rng.choices([*alphabet, *keys[:9]], k=rng.randint(1, 12))) for _ in range(300)
        ]
        assert_equal(ours(reference), reference, [*texts, "a\tb\n" * 1500])


def test_a_failed_row_leaves_its_neighbours_in_the_tile_alone():
    reference = Reference(models.WordLevel({"a": 0, "b": 1}, "absent"))
    reference.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    reference.add_special_tokens(["<s>"])
    good, bad = ["", "a", "b <s>a", "a b " * 9000], [b"a x b", b"<s>\xff", b"x " + b"a " * 40_000]
    rows = random.Random(0).choices([*good, *bad], weights=[50, 50, 50, 1, 20, 20, 1], k=1000)
    texts = pa.array(rows, pa.binary()).view(pa.string())
    tokens = ours(reference).tokenize(texts, Request(prefix=(7,), suffix=(8, 9)))
    assert list(tokens.failures) == [index for index, row in enumerate(rows) if row in bad]
    expected = [[7, *(reference.encode(row).ids if row in good else []), 8, 9] for row in rows]
    assert [ids.tolist() for ids in np.split(tokens.ids, tokens.starts[1:-1])] == expected


def test_byte_offsets_point_at_the_same_text():
    reference, rng = trained("bert"), random.Random(2)
    tokenizer = ours(reference)
    for text in (random_text(rng, longest=30) for _ in range(50)):
        tokens = tokenizer.tokenize(pa.array([text]), Request(offsets="byte"))
        spans = reference.encode(text).offsets
        assert tokens.offsets.tolist() == [[len(text[:at].encode()) for at in s] for s in spans]


def test_dropped_characters_are_counted_on_a_hit_too():
    tokenizer, reference = both("bpe-ascii-no-unk")
    assert reference.encode("東").ids == reference.encode("é").ids == []
    tokens = tokenizer.tokenize(pa.array(["a東é a東é a東é", "a", "a東é"]), Request())
    assert tokens.dropped.tolist() == [6, 0, 2]


@pytest.mark.parametrize("vector", [True, False])
def test_utf8_is_judged_as_python_judges_it(vector):
    reference, rng = trained("byte-level"), random.Random(3)
    edges = bytes.fromhex("007f808f909fa0bfc0c1c2dfe0e1ecedeeeff0f1f3f4f5ff")
    rows = [
        rng.choice(["a", "é", "中", "😀"]).encode() * rng.randrange(40)
        + bytes(rng.choices(edges, k=rng.randint(1, 4)))
        + b"b" * rng.choice([0, 0, 1, 40])
        for _ in range(20_000)
    ]
    expected = {}
    for index, row in enumerate(rows):
        try:
            row.decode()
        except UnicodeDecodeError as error:
            expected[index] = f"the text is not valid UTF-8 (at byte {error.start})"
    tokens = ours(reference, vector=vector).tokenize(pa.array(rows).view(pa.string()), Request())
    assert tokens.failures == expected


def test_a_row_past_the_size_limit_fails_alone():
    tokenizer, reference = both("bpe-chat-markers")
    size = (256 << 20) + 1
    data = pa.py_buffer(np.zeros(size + 1, np.uint8))
    bounds = pa.py_buffer(np.array([0, size, size + 1], np.int32))
    tokens = tokenizer.tokenize(pa.StringArray.from_buffers(2, bounds, data), Request())
    assert tokens.failures == {0: "the text is longer than 256 MiB, the limit"}
    assert tokens.ids.tolist() == reference.encode("\0", add_special_tokens=False).ids


def test_rules_that_multiply_text_are_stopped():
    reference = trained("unsplit")
    reference.normalizer = normalizers.Sequence([normalizers.Replace(Regex("x"), "xx")] * 60)
    tokens = ours(reference).tokenize(pa.array(["x", "ab"]), Request())
    assert list(tokens.failures) == [0]
    assert "64 times as long" in tokens.failures[0]
    assert tokens.ids.tolist() == reference.encode("ab").ids


def test_too_many_steps_are_refused():
    config = json.loads(trained("unsplit").to_str())
    config["normalizer"] = {"type": "Sequence", "normalizers": [{"type": "Lowercase"}] * 1001}
    with pytest.raises(TokenizerError, match=r"t\.json, .*normalizer.*more than 1,000 steps"):
        Tokenizer(TokenizerFile.from_bytes("t.json", json.dumps(config).encode()))


def test_threads_can_share_a_tokenizer():
    reference, rng = trained("byte-level"), random.Random(4)
    tokenizer = ours(reference)
    batches = [[random_text(rng, longest=200) for _ in range(20)] for _ in range(16)]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda texts: assert_equal(tokenizer, reference, texts), batches))
