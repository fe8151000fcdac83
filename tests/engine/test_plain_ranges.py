"""Special tokens are ordinary text inside the given ranges, and special everywhere else."""

import json
import random

import pyarrow as pa
import pytest
from tokenizers import AddedToken, normalizers
from tokenizers import Tokenizer as Reference

from support.effort import seeds
from support.hard_text import random_text
from support.trained import FAMILIES, ours, trained
from tokshard.engine.tokens import Request

# The reference has no ranges. So its copy of the tokenizer knows each special token by another
# spelling of the same length, which its text has wherever the token is to be special.
RESPELLED = {"<user>": "<uƨer>", "<|end|>": "<|ɘnd|>", "[中]": "[ʭ]", "<tool>": "<ʈool>"}


def respelled(reference):
    config = json.loads(reference.to_str())
    for token in config["added_tokens"]:
        token["content"] = RESPELLED.get(token["content"], token["content"])
    return Reference.from_str(json.dumps(config))


def random_row(rng, row):
    """Our text, its ranges, and the reference's text."""
    fragments = [
        rng.choice(list(RESPELLED))
        if rng.random() < 0.5
        else "x" + random_text(rng, ["<"], 3).replace("?", "") + "x"
        for _ in range(rng.randrange(8))
    ]
    text = "".join(fragments)
    starts = [rng.randrange(len(text) + 2) for _ in range(rng.randrange(4))]
    ranges = [(row, start, start + rng.choice([0, 1, 2, 9, 10**12])) for start in starts]
    plain = {at for _, start, end in ranges for at in range(start, min(end, len(text)))}
    theirs = ""
    for fragment in fragments:
        is_plain = plain.intersection(range(len(theirs), len(theirs) + len(fragment)))
        theirs += fragment if is_plain else RESPELLED.get(fragment, fragment)
    return text, ranges, theirs


@pytest.mark.parametrize("normalized", [False, True])
@pytest.mark.parametrize("family", FAMILIES)
def test_against_a_copy_with_other_spellings(family, normalized):
    reference = trained(family)
    if family == "bert":  # Its spaces around 中 would be a part of the normalized token.
        reference.normalizer = normalizers.BertNormalizer(handle_chinese_chars=False)
    reference.add_special_tokens(
        [AddedToken(name, normalized=normalized) for name in [*RESPELLED][:-1]]
    )
    reference.add_tokens([AddedToken("<tool>", normalized=normalized)])
    tokenizer, copy = ours(reference), respelled(reference)
    for rng in map(random.Random, seeds(3)):
        texts, ranges, theirs = zip(*(random_row(rng, row) for row in range(100)), strict=True)
        ranges = [each for of_row in ranges for each in of_row]
        rng.shuffle(ranges)
        expected = copy.encode_batch(theirs)
        for request in (Request(), Request(word_ids=True)):
            tokens = tokenizer.tokenize(pa.array(texts), request, plain_ranges=ranges)
            assert tokens.ids.tolist() == [id for row in expected for id in row.ids]
            assert tokens.offsets.tolist() == [list(at) for row in expected for at in row.offsets]
        assert tokens.word_ids.tolist() == [word for row in expected for word in row.word_ids]


def test_whitespace_that_a_token_absorbs_does_not_count():
    reference = trained("byte-level")
    reference.add_special_tokens([AddedToken("<s>", lstrip=True, rstrip=True)])
    ranges = [(0, 0, 2), (0, 5, 7)]
    tokens = ours(reference).tokenize(pa.array(["a <s> b"]), Request(), plain_ranges=ranges)
    assert tokens.ids.tolist() == reference.encode("a <s> b").ids


@pytest.mark.parametrize("wrong", [(1, 0, 1), (-1, 0, 1), (0, -1, 1), (0, 2, 1)])
def test_a_wrong_range_is_refused(wrong):
    with pytest.raises(ValueError, match="plain range"):
        ours(trained("bert")).tokenize(pa.array(["a"]), Request(), plain_ranges=[wrong])
