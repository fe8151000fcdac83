"""Random pipelines of all the components against the reference, with the fast layers on and off."""

import itertools
import json
import random

import pyarrow as pa
import pytest
import tokenizers
from tokenizers.models import WordLevel

from support.effort import seeds
from support.hard_text import HARD_STRINGS, random_text
from support.pipelines import is_panic, random_pipeline
from tokshard.engine.files import TokenizerFile
from tokshard.engine.tokenizer import Tokenizer
from tokshard.engine.tokens import Request
from tokshard.errors import TokenizerError, TokshardError

SWITCHES = [{}, {"cache": False}, {"vector": False}, {"cache": False, "cuts": False}]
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


def differences(config, texts, plain_special):
    """Each text on which we differ from the reference: with what, our result, and its result."""
    content = json.dumps(config)
    file = TokenizerFile.from_bytes("random.json", content.encode())
    reference = or_fails(tokenizers.Tokenizer.from_str, content)
    try:
        engines = [Tokenizer(file, **switches) for switches in SWITCHES]
    except TokenizerError as error:
        # With some added tokens the reference is random, or never ends.
        if reference is not FAILS and "added_tokens" not in str(error):
            yield "", "loading", str(error), "loads"
        return
    if reference is FAILS:
        yield "", "loading", "loads", FAILS
        return

    reference.encode_special_tokens = plain_special
    expected = [or_fails(expected_row, reference, text) for text in texts]
    for switches, engine in zip(SWITCHES, engines, strict=True):
        # The later requests meet a warm cache, and each takes its own path through the kernel.
        for width, offsets in ((3, "char"), (2, "char"), (1, None)):
            request = Request(offsets=offsets, word_ids=width == 3, plain_special=plain_special)
            for text, ours, row in zip(
                texts, our_rows(engine, texts, request), expected, strict=True
            ):
                if ours != (FAILS if row is FAILS else row[:width]):
                    yield text, (switches, request), ours, row
    for index, (text, row) in enumerate(zip(texts, expected, strict=True)):
        if row is not FAILS:
            skip = index % 2 == 0
            ours, theirs = (
                our_text(engines[0], row[0], skip),
                or_fails(reference.decode, row[0], skip),
            )
            if ours != theirs:
                yield text, "decoding", ours, theirs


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
        found = differences(json.loads(reference.to_str()), texts, plain_special)
        assert next(found, None) is None, flags

    reference.add_tokens(["ab"])
    with pytest.raises(TokenizerError, match=r"added_tokens.*normalized to nothing"):
        Tokenizer(TokenizerFile.from_bytes("t.json", reference.to_str().encode()))


@pytest.mark.parametrize("share", range(SHARES))
def test_random_pipelines(share):
    for seed in seeds(240)[share::SHARES]:
        assert next(differences(*random_case(seed)), None) is None, f"seed {seed}"
