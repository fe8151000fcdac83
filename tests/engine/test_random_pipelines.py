"""Random pipelines of all the components against the reference, with the fast layers on and off."""

import itertools
import json
import random
from collections import Counter

import pyarrow as pa
import pytest
import tokenizers
from tokenizers.models import WordLevel

from support.effort import seeds
from support.hard_text import HARD_STRINGS, random_text
from support.pipelines import is_panic, random_pipeline
from tokshard.engine.compiler.swaps import is_swap
from tokshard.engine.files import TokenizerFile
from tokshard.engine.program_cache import load_program
from tokshard.engine.tokenizer import Tokenizer
from tokshard.engine.tokens import Request
from tokshard.errors import TokenizerError, TokshardError

SWITCHES = [
    {},
    {"cache": False},
    {"vector": False},
    {"cuts": False},
    {"cache": False, "cuts": False},
]
FAILS = "fails"
SHARES = 4


def or_fails(function, *arguments):
    """The reference's result. Where it raises an error or panics, we have to report one."""
    try:
        return function(*arguments)
    except BaseException as error:
        if type(error) is not Exception and not is_panic(error):
            raise
        return FAILS


def expected_row(reference, text):
    encoding = reference.encode(text, add_special_tokens=False)
    return encoding.ids, encoding.offsets, encoding.word_ids


def our_rows(tokenizer, texts, request):
    tokens = tokenizer.tokenize(pa.array(texts, pa.string()), request)
    columns = [tokens.ids.tolist()]
    if request.offsets:
        columns.append(list(map(tuple, tokens.offsets.tolist())))
    if request.word_ids:
        columns.append(tokens.word_ids.tolist())
    bounds = zip(tokens.starts[:-1], tokens.starts[1:], strict=True)
    return [
        FAILS if row in tokens.failures else tuple(column[start:stop] for column in columns)
        for row, (start, stop) in enumerate(bounds)
    ]


def our_text(tokenizer, ids, skip_special_tokens):
    try:
        return tokenizer.decode(ids, skip_special_tokens=skip_special_tokens)
    except TokshardError:
        return FAILS


def documented_refusal(config, reference):
    """Our message for the added tokens with which the reference is random, or never ends."""
    normalize = reference.normalizer.normalize_str if reference.normalizer else str
    forms = [normalize(token["content"]) for token in config["added_tokens"] if token["normalized"]]
    if len(set(forms)) < len(forms):
        return "are the same once normalized"
    return "is normalized to nothing" if "" in forms and len(forms) > 1 else None


def compare(config, texts, plain_special, switches=SWITCHES):
    """Asserts that we give what the reference gives. Returns whether the tokenizer could be run."""
    content = json.dumps(config)
    file = TokenizerFile.from_bytes("random.json", content.encode())
    reference = or_fails(tokenizers.Tokenizer.from_str, content)
    if reference is FAILS or (refusal := documented_refusal(config, reference)):
        with pytest.raises(TokenizerError, match=None if reference is FAILS else refusal):
            Tokenizer(file)
        return False

    engines = [Tokenizer(file, **each) for each in switches]
    reference.encode_special_tokens = plain_special
    expected = [or_fails(expected_row, reference, text) for text in texts]
    for each, engine in zip(switches, engines, strict=True):
        # Each request takes its own path through the kernel, and meets what the others have cached.
        for width, offsets in ((1, None), (3, "char"), (2, "char")):
            request = Request(offsets=offsets, word_ids=width == 3, plain_special=plain_special)
            for text, ours, row in zip(
                texts, our_rows(engine, texts, request), expected, strict=True
            ):
                assert ours == (FAILS if row is FAILS else row[:width]), (text, each, request)
    for index, row in enumerate(expected):
        if row is not FAILS:
            skip = index % 2 == 0
            assert our_text(engines[0], row[0], skip) == or_fails(reference.decode, row[0], skip)
    return True


def fast_layers(config):
    """The names of the proofs that hold for a tokenizer."""
    program = load_program(TokenizerFile.from_bytes("random.json", json.dumps(config).encode()))
    plan = program.shortcut
    bypassed = program.pre_tokenizer[plan.cut_level :]
    holds = {
        "cuts": any(plan.rules.values),
        "cuts before a swap": any(plan.rules.values) and any(map(is_swap, bypassed[:1])),
        "bare words": bypassed and not plan.special_bytes[ord("a")],
        "byte spelling": getattr(program.model, "byte_spelling", None),
    }
    return [name for name in holds if holds[name] and plan.cacheable]


def random_case(seed):
    rng = random.Random(seed)
    config, favourites = random_pipeline(rng)
    texts = [random_text(rng, favourites, longest) for longest in [4, 12] * 15 + [120] * 3]
    return config, texts + rng.sample(HARD_STRINGS, 8), rng.random() < 0.2


def test_an_added_token_that_is_normalized_away():
    rng = random.Random(0)
    texts = ["".join(rng.choices(["a", "b", "ab", " ", "-"], k=n % 6)) for n in range(60)] + ["aé"]
    for *flags, plain_special in itertools.product([False, True], repeat=5):
        reference = tokenizers.Tokenizer(WordLevel({"?": 0, "a": 1, "b": 2, " ": 3}, "?"))
        reference.normalizer = tokenizers.normalizers.Replace("x", "")
        flags = dict(zip(("single_word", "lstrip", "rstrip", "special"), flags, strict=True))
        reference.add_tokens([tokenizers.AddedToken("x", normalized=True, **flags)])
        assert compare(json.loads(reference.to_str()), texts, plain_special), flags

    reference.add_tokens(["ab"])
    with pytest.raises(TokenizerError, match=r"added_tokens.*normalized to nothing"):
        Tokenizer(TokenizerFile.from_bytes("t.json", reference.to_str().encode()))


@pytest.mark.parametrize("share", range(SHARES))
def test_random_pipelines(share):
    compared, layers = [], Counter()
    for seed in seeds(240)[share::SHARES]:
        print("seed", seed)  # A failure shows the last one.
        config, texts, plain_special = random_case(seed)
        compared.append(compare(config, texts, plain_special))
        layers.update(fast_layers(config) if compared[-1] else [])
    assert sum(compared) >= 0.9 * len(compared)
    assert layers.keys() == {"cuts", "cuts before a swap", "bare words", "byte spelling"}


def test_batches_of_several_tiles():
    """Short rows that share the fast layer's tiles, and long rows that are divided among them."""
    compared = []
    for seed in seeds(12):
        print("seed", seed)
        rng = random.Random(-seed)
        config, favourites = random_pipeline(rng)
        texts = [random_text(rng, favourites, 3) for _ in range(2500)]
        long = "".join(random_text(rng, favourites[:13]) for _ in range(1500))
        texts.insert(rng.randrange(len(texts)), long)
        compared.append(compare(config, texts, plain_special=False, switches=SWITCHES[:3:2]))
    assert sum(compared) >= 0.75 * len(compared)
