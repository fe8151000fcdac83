"""Random tokenizers, built from every component and trained by the reference.

Each function takes a `random.Random` and returns a section of a tokenizer.json.
"""

import base64
import contextlib
import json
from collections import Counter

from tokenizers import Regex, Tokenizer, models, trainers

from support.charsmaps import charsmap
from support.hard_text import FRAGMENTS, random_text
from support.regexes import random_regex
from tokshard.engine.patterns import parse_regex
from tokshard.engine.patterns.tree import Choice, Repeat, holds, walk

# fmt: off
_REGEXES = [
    r"'s|'t|'re| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+",
    r"(?i:'s|'t|'ll)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+",
    r"\s+", " {2,}", r"\d{1,3}", r"\w+", r"\S", ".", "", "a*", "^", r"\s+$", r"^\s", r"\b", r"\A.",
    r"[\p{P}\p{S}]", r"\p{Han}+", r"\p{M}", r"\w+ \w+", r" ?[^ ]+ ?", "(?<=a).", r"(?<!\s)\s",
    r"(.)\1+", r"(?<=\w\w) ", r"\d(?=\d\d)", "(?m:<.*?>)",
]
_LITERALS = [" ", " ", "  ", "a", "ab", "a b", "-", "\n", "▁", "é", "\u0301", "中", ".", ""]
_CONTENTS = ["", " ", "▁", "▁", "x", "XY", " a ", "é", "中", "\u0301"]
_ADDED = [
    "<s>", "</s>", "<mask>", "[SEP]", "<|endoftext|>", "ab", "abc", "Hello", "a b", " the", "the ",
    "  ", "\n", "\n\n", "é", "中", "▁x", "12", "-", "ﬁ", "😀",
]
_RULES = {
    "\x01": "", "\t": " ", "\n": " ", "\r": " ", "\r\n": "\n", "\xa0": " ", "\u200b": "", "²": "2",
    "e\u0301": "é", "e\u0323": "ẹ", "\u0301": "", "ﬁ": "fi", "…": "...", "Ａ": "A", "a": "A",
    "\u1161": "v", "क": "k", "©": "(c)", "\u0600": "#", "😀": ":)", " ": "_", "\u3000": " ",
}
_BEHAVIORS = ["Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"]
# fmt: on


def _flags(rng, *names):
    return {name: rng.random() < 0.5 for name in names}


def _pattern(rng):
    kind = rng.random()
    if kind < 0.3:
        return {"String": rng.choice(_LITERALS)}
    if kind < 0.7:
        return {"Regex": rng.choice(_REGEXES)}
    while True:
        pattern = random_regex(rng, depth=1)
        with contextlib.suppress(Exception):  # draw again if either side cannot load it
            Regex(pattern)
            # On long text, an ambiguous repeat makes the reference backtrack until it gives up.
            repeats = (node for node in walk(parse_regex(pattern)) if isinstance(node, Repeat))
            if not any(holds(repeat.body, Repeat | Choice) for repeat in repeats):
                return {"Regex": pattern}


def _replace(rng):
    return {"pattern": _pattern(rng), "content": rng.choice(_CONTENTS)}


def _byte_level(rng):
    return _flags(rng, "add_prefix_space", "trim_offsets", "use_regex")


def _metaspace(rng):
    scheme = rng.choice(["always", "first", "never"])
    return {"replacement": rng.choice("▁▁▁_ "), "prepend_scheme": scheme, **_flags(rng, "split")}


def _stage(rng, key, one):
    """A component that `one` draws, or a Sequence of several under `key`."""
    if rng.random() < 0.35:
        return {"type": "Sequence", key: [one(rng) for _ in range(rng.choice([0, 2, 2, 3, 4]))]}
    return one(rng)


def _one_of(rng, kinds):
    kind = rng.choice(list(kinds))
    return {"type": kind, **kinds[kind]}


def random_charsmap(rng):
    return base64.b64encode(charsmap(dict(rng.sample(sorted(_RULES.items()), 12)))).decode()


def random_normalizer(rng):
    def one(rng):
        plain = ("NFC", "NFD", "NFKC", "NFKD", "Lowercase", "StripAccents", "Nmt", "ByteLevel")
        kinds = {name: {} for name in plain} | {
            "BertNormalizer": {
                **_flags(rng, "clean_text", "handle_chinese_chars", "lowercase"),
                "strip_accents": rng.choice([None, True, False]),
            },
            "Strip": _flags(rng, "strip_left", "strip_right"),
            "Replace": _replace(rng),
            "Prepend": {"prepend": rng.choice(_CONTENTS)},
            "Precompiled": {"precompiled_charsmap": random_charsmap(rng)},
        }
        return _one_of(rng, kinds)

    return _stage(rng, "normalizers", one)


def random_pre_tokenizer(rng):
    def one(rng):
        behavior = {"behavior": rng.choice(_BEHAVIORS)}
        common = {
            "ByteLevel": _byte_level(rng),
            "Metaspace": _metaspace(rng),
            "Split": {"pattern": _pattern(rng), "invert": rng.random() < 0.3, **behavior},
        }
        plain = ("BertPreTokenizer", "Whitespace", "WhitespaceSplit", "UnicodeScripts")
        rare = {name: {} for name in plain} | {
            "CharDelimiterSplit": {"delimiter": rng.choice(" a-▁")},
            "Digits": _flags(rng, "individual_digits"),
            "FixedLength": {"length": rng.choice([1, 2, 5])},
            "Punctuation": behavior,
        }
        return _one_of(rng, rng.choice([common, rare]))

    return _stage(rng, "pretokenizers", one)


def random_post_processor(rng):
    def item(name):
        kind = "Sequence" if name in "AB" else "SpecialToken"
        return {kind: {"id": name, "type_id": rng.randrange(2)}}

    ends = {"cls": ["<s>", 0], "sep": ["</s>", 1]}
    kinds = {
        "BertProcessing": ends,
        "RobertaProcessing": ends | _flags(rng, "trim_offsets", "add_prefix_space"),
        "ByteLevel": _byte_level(rng),
        "TemplateProcessing": {
            "single": [item(name) for name in rng.choice(["A", "sA", "Ae", "sAe"])],
            "pair": [item(name) for name in "sAeBe"],
            "special_tokens": {
                "s": {"id": "s", "ids": [0], "tokens": ["<s>"]},
                "e": {"id": "e", "ids": [1, 0], "tokens": ["</s>", "<s>"]},
            },
        },
    }
    processor = _one_of(rng, kinds)
    if rng.random() < 0.25:
        trimmer = {"type": "ByteLevel", **_byte_level(rng)}
        return {"type": "Sequence", "processors": [trimmer, processor]}
    return processor


def random_decoder(rng):
    def one(rng):
        kinds = {
            "BPEDecoder": {"suffix": rng.choice(["</w>", "</w>", "a", ""])},
            "ByteFallback": {},
            "ByteLevel": _byte_level(rng),
            "CTC": {
                "pad_token": rng.choice(["<pad>", "a", ""]),
                "word_delimiter_token": rng.choice(["|", "▁", ""]),
                **_flags(rng, "cleanup"),
            },
            "Fuse": {},
            "Metaspace": _metaspace(rng),
            "Replace": _replace(rng),
            "Strip": {
                "content": rng.choice(" a▁"),
                "start": rng.randrange(3),
                "stop": rng.choice([0, 0, 0, 1, 2]),
            },
            "WordPiece": {"prefix": rng.choice(["##", "##", "▁", ""]), **_flags(rng, "cleanup")},
        }
        return _one_of(rng, kinds)

    return _stage(rng, "decoders", one)


def random_added_tokens(rng):
    def token(content):
        flags = ("single_word", "lstrip", "rstrip", "normalized", "special")
        return {"id": 0, "content": content, **{flag: rng.random() < 0.3 for flag in flags}}

    return [token(content) for content in rng.sample(_ADDED, rng.choice([0, 1, 3, 6]))]


def _learn_merges(rng, words, prefix="", suffix=""):
    """The vocabulary and merges of a BPE that the reference trains on `words`.

    Its trainer breaks ties by an order that varies between runs if there are affixes, so it trains
    without them, and each merge is then written once for every place in a word.
    """
    trainee = Tokenizer(models.BPE())
    size = len(set("".join(words))) + rng.choice([0, 20, 150])
    trainee.train_from_iterator(words, trainers.BpeTrainer(vocab_size=size, show_progress=False))
    trained = json.loads(trainee.to_str())["model"]
    places = list(
        dict.fromkeys((before, after) for before in ("", prefix) for after in ("", suffix))
    )
    tokens = [before + token + after for token in trained["vocab"] for before, after in places]
    merges = [
        [before + left, prefix + right + after]
        for left, right in trained["merges"]
        for before, after in places
    ]
    return tokens, merges


def _byte_tokens(rng):
    share = rng.choice([0, 0.9, 1, 1])
    return [f"<0x{byte:02X}>" for byte in range(256) if rng.random() < share]


def _numbered(*tokens):
    return {token: id for id, token in enumerate(dict.fromkeys(("<s>", "</s>", "<unk>", *tokens)))}


def _bpe(rng, words):
    prefix, suffix = rng.choice([None, None, None, "##"]), rng.choice([None, None, None, "</w>"])
    tokens, merges = _learn_merges(rng, words, prefix or "", suffix or "")
    if rng.random() < 0.2:  # trained merges come in an order that a fast path might lean on
        merges = rng.choices(merges, k=len(merges))
    return {
        "type": "BPE",
        "vocab": _numbered(*tokens, *_byte_tokens(rng), *words[::20]),
        "merges": merges,
        "unk_token": rng.choice(["<unk>", "<unk>", None]),
        "continuing_subword_prefix": prefix,
        "end_of_word_suffix": suffix,
        **_flags(rng, "fuse_unk", "byte_fallback", "ignore_merges"),
    }


def _unigram(rng, words):
    """The reference's Unigram trainer is not repeatable, so the tokens are those of a BPE."""
    tokens, _ = _learn_merges(rng, words)
    kept = [token for token in tokens if rng.random() < 0.95]
    score = rng.choice([lambda: -rng.randint(1, 4), lambda: -12 * rng.random()])
    return {
        "type": "Unigram",
        "vocab": [[token, score()] for token in _numbered(*kept, *_byte_tokens(rng))],
        "unk_id": rng.choice([2] * 9 + [None]),
        **_flags(rng, "byte_fallback"),
    }


def _word_piece(rng, words):
    prefix = rng.choice(["##", "##", "▁", ""])
    tokens, _ = _learn_merges(rng, words, prefix=prefix)
    return {
        "type": "WordPiece",
        "vocab": _numbered(*(token for token in tokens if rng.random() < 0.95)),
        "unk_token": "<unk>",
        "continuing_subword_prefix": prefix,
        "max_input_chars_per_word": rng.choice([100, 100, 4]),
    }


def _word_level(rng, words):
    common = [word for word, _ in Counter(words).most_common(200)]
    unknown = rng.choice(["<unk>"] * 9 + ["<absent>"])
    return {"type": "WordLevel", "vocab": _numbered(*common), "unk_token": unknown}


def _words(config, texts):
    """What the model of this pipeline would be given."""
    front = Tokenizer.from_str(json.dumps(config | {"model": {"vocab": {}, "merges": []}}))
    words = []
    for text in texts:
        try:
            text = front.normalizer.normalize_str(text) if front.normalizer else text
            split = front.pre_tokenizer.pre_tokenize_str(text) if front.pre_tokenizer else None
        except BaseException as error:
            if not is_panic(error):
                raise
        else:
            words += [text] if split is None else [word for word, _ in split]
    return [word for word in words if word]


def is_panic(error):
    """The reference's panics derive from BaseException, and their class cannot be imported."""
    return type(error).__name__ == "PanicException"


def _sentencepiece_front(rng):
    """Spaces become marks, as in SentencePiece's models. Other draws would seldom give that."""
    swap = {
        "type": "Replace",
        "pattern": {"String": rng.choice("  a")},
        "content": rng.choice("▁▁_b"),
    }
    steps = [{"type": "Prepend", "prepend": "▁"}] * rng.randrange(2) + [swap] * rng.randrange(3)
    metaspace = {"type": "Metaspace", **_metaspace(rng)}
    at_spaces = {"pattern": {"String": " "}, "behavior": rng.choice(_BEHAVIORS), "invert": False}
    stages = [
        [],
        [metaspace],
        [{"type": "WhitespaceSplit"}, metaspace],
        [{"type": "Split", **at_spaces}],
    ]
    return {
        "normalizer": {"type": "Sequence", "normalizers": steps},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": rng.choice(stages)},
    }


def random_pipeline(rng):
    """A whole tokenizer.json, and the fragments of text that it knows best."""

    def maybe(share, draw):
        return draw(rng) if rng.random() < share else None

    config = {
        "normalizer": maybe(0.65, random_normalizer),
        "pre_tokenizer": maybe(0.85, random_pre_tokenizer),
    }
    if (kind := rng.random()) < 0.2:
        config = _sentencepiece_front(rng)
    elif kind < 0.35:  # A last ByteLevel is as usual in real tokenizers as it is rare in these.
        stages = filter(None, [config["pre_tokenizer"], {"type": "ByteLevel", **_byte_level(rng)}])
        config["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": list(stages)}
    added = random_added_tokens(rng)
    favourites = [*rng.sample(FRAGMENTS, 10), "a", "b", "the", *(t["content"] for t in added)]
    words = _words(config, [random_text(rng, favourites) for _ in range(40)])
    config |= {
        "model": rng.choice([_bpe, _bpe, _bpe, _unigram, _unigram, _word_piece, _word_level])(
            rng, words
        ),
        "added_tokens": added,
        "post_processor": maybe(0.6, random_post_processor),
        "decoder": maybe(0.8, random_decoder),
    }
    return config, favourites


def random_pipeline_of_version_2(rng):
    """A tokenizer.json with what only tokenizers 1.0 has, and the text that it knows best."""

    def with_syntax(value):
        if isinstance(value, list):
            return list(map(with_syntax, value))
        if not isinstance(value, dict):
            return value
        if "Regex" in value:
            syntax = rng.choice(["oniguruma", "fancy_regex"])
            return {"Regex": {"pattern": value["Regex"], "syntax": syntax}}
        return {key: with_syntax(each) for key, each in value.items()}

    def piece(name):
        content = {"seq": name} if name in "AB" else {"ids": rng.choice([[0], [1, 0], []])}
        return content | rng.choice([{}, {"type_id": 1}])

    drawn = [random_pre_tokenizer(rng) for _ in range(rng.randrange(3))]
    steps = [step for each in drawn for step in each.get("pretokenizers", [each])]
    steps = [step for step in steps if step["type"] not in ("Metaspace", "ByteLevel")]
    mark = rng.choice("▁▁▁_ ")
    metaspace = {
        "type": "Metaspace",
        "replacement": mark,
        "prepend": rng.choice(["always", "first", "never"]),
        "whitespace_match": rng.choice(["only_space", "any_unicode"]),
    }
    piece_normalizer = rng.choice([None, metaspace, metaspace, {"type": "PrefixSpace"}])
    if piece_normalizer is metaspace and rng.random() < 0.6:
        steps.insert(
            0, {"type": "Split", "pattern": {"String": mark}, "behavior": "MergedWithNext"}
        )
    added = [token | _flags(rng, "control") for token in random_added_tokens(rng)]
    favourites = [*rng.sample(FRAGMENTS, 10), "a", "b", "the", *(t["content"] for t in added)]
    normalizer = random_normalizer(rng) if rng.random() < 0.65 else None

    # The model is trained by 0.23.3, on words that are like those that it will meet.
    is_byte_level = rng.random() < 0.3
    front = [{"type": "Metaspace", "replacement": mark}] * (piece_normalizer is metaspace)
    front += [{"type": "ByteLevel", **_byte_level(rng)}] * is_byte_level
    alike = {
        "normalizer": normalizer,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": front},
    }
    words = _words(alike, [random_text(rng, favourites) for _ in range(40)])
    model = (_bpe if is_byte_level else rng.choice([_bpe, _unigram, _word_piece, _word_level]))(
        rng, words
    )
    if model["type"] == "BPE":
        model["byte_level"] = is_byte_level
    if model["type"] == "WordPiece" and rng.random() < 0.3:
        model["max_input_chars_per_word"] = None
    template = {
        "type": "TemplateProcessing",
        "single": list(map(piece, rng.choice(["A", "sA", "Ass", "sAs"]))),
        "pair": list(map(piece, rng.choice(["AB", "sAsBs"]))),
    }
    truncation = {"max_length": rng.randrange(6, 12), "strategy": "LongestFirst", "stride": 0}
    config = {
        "version": "2.0",
        "added_tokens": added,
        "normalizer": with_syntax(normalizer),
        "piece_normalizer": piece_normalizer,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": with_syntax(steps)},
        "model": model,
        "post_processor": rng.choice([None, template]),
        "decoder": with_syntax(rng.choice([None, random_decoder(rng)])),
        "truncation": truncation if rng.random() < 0.1 else None,
    }
    return config, favourites
