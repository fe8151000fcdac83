"""A small tokenizer of each family, trained by the reference, and ours made from it."""

import random
from functools import cache

import numpy as np
import pyarrow as pa
from tokenizers import Tokenizer as Reference
from tokenizers import models, normalizers, pre_tokenizers, trainers

from support.hard_text import random_text
from tokshard.engine.files import TokenizerFile
from tokshard.engine.tokenizer import Tokenizer
from tokshard.engine.tokens import Request

FAMILIES = {
    "byte-level": (models.BPE, None, pre_tokenizers.ByteLevel(add_prefix_space=False)),
    "unsplit": (lambda: models.BPE(unk_token="?"), normalizers.Replace(" ", "▁"), None),
    "bert": (
        lambda: models.WordPiece(unk_token="?"),
        normalizers.BertNormalizer(),
        pre_tokenizers.BertPreTokenizer(),
    ),
    "unigram": (
        models.Unigram,
        normalizers.NFKC(),
        pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]),
    ),
}


def trained(family):
    return Reference.from_str(_train(family))


@cache
def _train(family):
    model, normalizer, pre_tokenizer = FAMILIES[family]
    reference = Reference(model())
    reference.normalizer, reference.pre_tokenizer = normalizer, pre_tokenizer
    trainer = reference.model.get_trainer()
    if family == "unigram":
        trainer = trainers.UnigramTrainer(unk_token="?")
    trainer.vocab_size, trainer.special_tokens, trainer.show_progress = 700, ["?"], False
    rng = random.Random(0)
    reference.train_from_iterator([random_text(rng, longest=20) for _ in range(400)], trainer)
    return reference.to_str()


def ours(reference, **switches):
    return Tokenizer(TokenizerFile.from_bytes("t.json", reference.to_str().encode()), **switches)


def assert_equal(tokenizer, reference, texts):
    tokens = tokenizer.tokenize(pa.array(texts), Request())
    encodings = reference.encode_batch(texts, add_special_tokens=False)
    assert np.diff(tokens.starts).tolist() == list(map(len, encodings))
    assert tokens.ids.tolist() == [id for row in encodings for id in row.ids]
    offsets = [pair for row in encodings for pair in row.offsets]
    assert np.array_equal(tokens.offsets, np.reshape(offsets, (-1, 2)))
