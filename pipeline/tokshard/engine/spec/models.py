"""Reads the model, which is nearly all of a large file. Each field is decoded once, by type."""

import math
import operator
import re
from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from tokshard.base.logs import warn
from tokshard.engine.spec.components import BPE, Id, Model, Size, Unigram, WordLevel, WordPiece
from tokshard.engine.spec.scores import parse_score
from tokshard.engine.spec.values import Invalid, decode, decode_untyped, quote

EXACT_SCORES = "exact_scores"
"""Our own field, for a Unigram model that was saved from memory. The reference would read its
scores back a little changed, and then break some ties otherwise than that model did."""
_REQUIRED = object()
_SCORED_TOKENS = msgspec.json.Decoder(list[tuple[str, Any]], float_hook=parse_score)


class _Pair(msgspec.Struct, array_like=True, forbid_unknown_fields=True, gc=False):
    """Unlike a tuple, it is no work for the garbage collector."""

    left: str
    right: str


class _Fields:
    """The model's fields, still as JSON text."""

    def __init__(self, raw: msgspec.Raw) -> None:
        self.raw: dict[str, msgspec.Raw] = decode(raw, dict[str, msgspec.Raw], "model")
        for name in self.raw.keys() - {"vocab", "merges"}:
            decode_untyped(self.raw[name], "model", depth=2)

    def get(self, name: str, kind: Any, default: object = _REQUIRED) -> Any:
        if name in self.raw:
            return decode(self.raw[name], kind, f"model.{name}")
        if default is _REQUIRED:
            raise Invalid("model", f"object missing required field `{name}`")
        return default


def read_model(raw: msgspec.Raw, file_name: str) -> Model:
    fields = _Fields(raw)
    if "type" not in fields.raw:
        model = _read_untyped(fields, file_name)
    elif (kind := fields.get("type", str)) in _READERS:
        model = _READERS[kind](fields)
    else:
        raise Invalid(
            "model.type", f"unknown model {quote(kind)}", f"Use one of {', '.join(_READERS)}"
        )
    if isinstance(model, BPE) and fields.get("dropout", float | None, None):
        raise Invalid(
            "model.dropout",
            "BPE dropout makes the tokens random, so no run could be repeated",
            'Turn it off: set "dropout" to null in the file',
        )
    return model


def _read_untyped(fields: _Fields, file_name: str) -> Model:
    """Old files do not name their model: it is the first kind that fits."""
    errors: dict[str, Invalid] = {}
    for kind, read in _READERS.items():
        try:
            model = read(fields)
        except Invalid as error:
            errors[kind] = error
            continue
        if (meant := _apparent_kind(fields)) in errors:
            warn(
                f"{file_name}: the model has no type and is read as {kind}, as tokenizers reads "
                f"it. It is not a valid {meant} model: {errors[meant]}"
            )
        return model
    raise errors[_apparent_kind(fields)]


def _apparent_kind(fields: _Fields) -> str:
    if "merges" in fields.raw:
        return "BPE"
    if fields.raw.keys() & {"max_input_chars_per_word", "continuing_subword_prefix"}:
        return "WordPiece"
    return "WordLevel" if "unk_token" in fields.raw else "Unigram"


def _read_bpe(fields: _Fields) -> BPE:
    lefts, rights = _read_merges(fields)
    vocab = fields.get("vocab", dict[str, Id])
    prefix = fields.get("continuing_subword_prefix", str | None, None)
    if not 0 <= (fields.get("dropout", float | None, None) or 0) <= 1:
        raise Invalid("model.dropout", "expected null, or a number from 0 to 1")
    return BPE(
        vocab=vocab,
        merge_ids=_merge_ids(lefts, rights, vocab, prefix or ""),
        unk_token=fields.get("unk_token", str | None, None),
        continuing_subword_prefix=prefix,
        end_of_word_suffix=fields.get("end_of_word_suffix", str | None, None),
        fuse_unk=bool(fields.get("fuse_unk", bool | None, None)),
        byte_fallback=bool(fields.get("byte_fallback", bool | None, None)),
        ignore_merges=bool(fields.get("ignore_merges", bool | None, None)),
    )


def _read_merges(fields: _Fields) -> tuple[list[str], list[str]]:
    """The left and the right tokens. Merges are either all pairs, or all lines of a merges.txt."""
    if not re.match(rb'\[\s*"', fields.raw.get("merges", b"")):
        pairs = fields.get("merges", list[_Pair])
        return [pair.left for pair in pairs], [pair.right for pair in pairs]
    lines = fields.get("merges", list[str])
    merges = [line for line in lines if not line.startswith("#version")]
    tokens = " ".join(merges).split(" ") if merges else []
    if len(tokens) != 2 * len(merges) or not all(" " in line for line in merges):
        wrong = next(line for line in merges if line.count(" ") != 1)
        raise Invalid(
            f"model.merges[{lines.index(wrong)}]", f"{quote(wrong)} is not two tokens and a space"
        )
    return tokens[::2], tokens[1::2]


def _merge_ids(
    lefts: list[str], rights: list[str], vocab: dict[str, int], prefix: str
) -> NDArray[np.uint32]:
    tails = rights
    if prefix:
        # The prefix's length in bytes is cut off, whether or not the token starts with it.
        cut = len(prefix.encode())
        tails = [right.encode()[cut:].decode(errors="surrogateescape") for right in rights]
        for index, right in enumerate(rights):
            if len(right.encode()) < cut:
                raise Invalid(f"model.merges[{index}]", f"{quote(right)} lacks the subword prefix")
    ids = np.empty((len(lefts), 3), np.uint32)
    for column, tokens in enumerate((lefts, rights, list(map(operator.add, lefts, tails)))):
        try:
            ids[:, column] = np.fromiter(map(vocab.__getitem__, tokens), np.uint32, len(tokens))
        except KeyError as error:
            token = error.args[0]
            raise Invalid(
                f"model.merges[{tokens.index(token)}]",
                f"the merge needs the token {quote(token)}, which is not in the vocabulary",
            ) from None
    return ids


def _read_word_piece(fields: _Fields) -> WordPiece:
    return WordPiece(
        unk_token=fields.get("unk_token", str),
        continuing_subword_prefix=fields.get("continuing_subword_prefix", str),
        max_input_chars_per_word=fields.get("max_input_chars_per_word", Size),
        vocab=fields.get("vocab", dict[str, Id]),
    )


def _read_word_level(fields: _Fields) -> WordLevel:
    return WordLevel(
        unk_token=fields.get("unk_token", str), vocab=fields.get("vocab", dict[str, Id])
    )


def _read_unigram(fields: _Fields) -> Unigram:
    vocab = fields.get("vocab", list[tuple[str, float]])  # It names a wrong entry, if any.
    if not fields.get(EXACT_SCORES, bool, False):
        vocab = _SCORED_TOKENS.decode(fields.raw["vocab"])
    for index, (token, score) in enumerate(vocab):
        if isinstance(score, int):
            score = parse_score(str(score))
            vocab[index] = (token, score)
        if math.isinf(score):
            raise Invalid(f"model.vocab[{index}]", "the score is out of range")
    unk_id = fields.get("unk_id", Size | None, None)
    if unk_id is not None and unk_id >= len(vocab):
        raise Invalid("model.unk_id", f"{unk_id} is not among the {len(vocab)} tokens' ids")
    return Unigram(vocab, unk_id, byte_fallback=fields.get("byte_fallback", bool, False))


_READERS: dict[str, Callable[[_Fields], Model]] = {
    "BPE": _read_bpe,
    "WordPiece": _read_word_piece,
    "WordLevel": _read_word_level,
    "Unigram": _read_unigram,
}
