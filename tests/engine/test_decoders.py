"""Every decoder against the reference."""

import random

import msgspec
import pytest
from tokenizers import decoders

from support.effort import seeds
from support.hard_text import random_text
from support.pipelines import random_decoder
from tokshard.engine import spec
from tokshard.engine.decoders import decode
from tokshard.errors import DataError

# fmt: off
TOKENS = [
    "", "a", "a", "##b", "##", "a</w>", "</w>", "▁", "▁a▁", "Ġa", "Ã", "©", "ðŁ", "Ġ中", "<0xC3>",
    "<0xa9>", "<0x41>", "<0xED>", "<0x+A>", "<0x4>", "<pad>", "|", ".", "' ", "n't", "do not",
    "'ve",
]
# fmt: on


def test_random_decoders():
    for seed in seeds(600):
        rng = random.Random(seed)
        config = msgspec.json.encode(random_decoder(rng))
        reference = decoders.Fuse()
        reference.__setstate__(config)
        decoder = msgspec.json.decode(config, type=spec.Decoder)
        for _ in range(10):
            tokens = [*rng.choices(TOKENS, k=rng.randrange(7)), random_text(rng, longest=3)]
            rng.shuffle(tokens)
            try:
                expected = reference.decode(tokens)
            except BaseException:  # a panic
                with pytest.raises(DataError, match="Strip"):
                    decode(decoder, tokens)
            else:
                assert decode(decoder, tokens) == expected, (config, tokens)


def test_no_decoder_joins_with_spaces():
    assert decode(None, ["a", "##b"]) == "a ##b"


def test_no_tokens():
    assert decode(spec.BPEDecoder("</w>"), []) == decoders.BPEDecoder().decode([])
