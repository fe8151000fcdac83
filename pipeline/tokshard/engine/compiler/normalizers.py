"""Lowers normalizers to the kernel's rewrites."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import assert_never

import numpy as np

from tokshard.engine import program, spec, unicode
from tokshard.engine.compiler.matching import compile_pattern
from tokshard.engine.compiler.tables import char_table, packed, strings
from tokshard.engine.unicode import CharSet, charset

# In the order of the bits in kernel/engine/operations/precompiled.cpp.
GRAPHEME_BITS: tuple[unicode.GraphemeClass, ...] = (
    "cr", "lf", "control", "prepend", "extend", "zwj", "spacing_mark", "l", "v", "t", "lv", "lvt",
    "pictographic", "conjunct_consonant", "conjunct_linker", "conjunct_extend",
)  # fmt: skip

_HANGUL_SYLLABLES = CharSet((0xAC00, 0xD7A4))
_HANGUL_VOWELS_AND_TRAILS = CharSet((0x1161, 0x1176, 0x11A8, 0x11C3))
_UNSTABLE, _DECOMPOSITION_SHIFT = 0x100, 9


def lower_normalizer(
    normalizer: spec.Normalizer, version: spec.Version
) -> Iterator[program.Rewrite]:
    """One rewrite for each pass that the reference makes, since each pass moves offsets its way."""
    match normalizer:
        case spec.NormalizerSequence(members):
            for member in members:
                yield from lower_normalizer(member, version)
        case spec.BertNormalizer():
            yield from _bert(normalizer, version)
        case spec.NFC() | spec.NFD() | spec.NFKC() | spec.NFKD():
            name = type(normalizer).__name__
            yield _normal_form(version, compatibility="K" in name, composed=name.endswith("C"))
        case spec.Lowercase():
            yield _lowercase(version)
        case spec.StripAccents():
            yield _set_to(charset("marks", version), "")
        case spec.Nmt():
            yield _set_to(charset("nmt_removed", version), "")
            yield _set_to(charset("nmt_spaced", version), " ")
        case spec.Strip(left, right):
            yield program.Strip(left, right)
        case spec.Prepend(prefix):
            yield program.Prepend(prefix)
        case spec.Replace(pattern, content):
            yield replace(pattern, content, disturbs=version == "1.0")
        case spec.Precompiled(charsmap):
            yield _precompiled(charsmap, version)
        case spec.ByteLevelNormalizer():
            yield program.ByteMap()
        case _:
            assert_never(normalizer)


def replace(pattern: spec.Pattern, content: str, *, disturbs: bool = True) -> program.Rewrite:
    if pattern.string is not None and len(pattern.string) == 1:
        return _char_map({ord(pattern.string): content}, transform=False)
    return program.Replace(compile_pattern(pattern), content, disturbs)


def _bert(bert: spec.BertNormalizer, version: spec.Version) -> Iterator[program.Rewrite]:
    if bert.clean_text:
        yield _set_to(charset("bert_removed", version), "")
        yield _set_to(charset("bert_spaced", version) - CharSet.of(" "), " ")
    if bert.handle_chinese_chars:
        yield _spaced_cjk(version)
    if bert.lowercase if bert.strip_accents is None else bert.strip_accents:
        yield _normal_form(version, compatibility=False, composed=False)
        yield _set_to(charset("bert_accents", version), "")
    if bert.lowercase:
        yield _lowercase(version)


def _char_map(replacements: Mapping[int, str], *, transform: bool = True) -> program.CharMap:
    table = char_table(points={code: i for i, code in enumerate(replacements, start=1)})
    return program.CharMap(table, strings(replacements.values()), transform)


def _set_to(chars: CharSet, replacement: str) -> program.CharMap:
    return program.CharMap(char_table([(chars, 1)]), strings([replacement]), transform=True)


@cache
def _spaced_cjk(version: spec.Version) -> program.CharMap:
    return _char_map({code: f" {chr(code)} " for code in charset("bert_cjk", version)})


@cache
def _lowercase(version: spec.Version) -> program.CharMap:
    return _char_map({code: _text(lower) for code, lower in unicode.lowercase(version).items()})


@cache
def _normal_form(
    version: spec.Version, *, compatibility: bool, composed: bool
) -> program.NormalForm:
    decompositions = unicode.decompositions(version, compatibility=compatibility)
    compositions = unicode.compositions(version) if composed else {}
    if composed:
        # The quick check fails for what may join the character before it, and for what comes
        # apart and is not put together again.
        canonical = unicode.decompositions(version, compatibility=False)
        restored = {c for c in compositions.values() if canonical[c] == decompositions[c]}
        seconds = {second for _, second in compositions}
        joining = seconds | {code for code in restored if canonical[code][0] in seconds}
        unstable = CharSet.of(joining) | _HANGUL_VOWELS_AND_TRAILS
        unstable |= CharSet.of(decompositions.keys() - restored)
    else:
        unstable = CharSet.of(decompositions) | _HANGUL_SYLLABLES
    values = dict(unicode.combining_order(version))
    for number, code in enumerate(decompositions, start=1):
        values[code] = values.get(code, 0) | number << _DECOMPOSITION_SHIFT
    return program.NormalForm(
        char_table([(unstable, _UNSTABLE)], values),
        strings(list(map(_text, decompositions.values()))),
        packed([(*pair, composite) for pair, composite in compositions.items()], np.uint32),
    )


def _precompiled(charsmap: bytes, version: spec.Version) -> program.Precompiled:
    trie_end = 4 + int.from_bytes(charsmap[:4], "little") // 4 * 4
    classes = unicode.grapheme_classes(version)
    return program.Precompiled(
        units=memoryview(charsmap[4:trie_end]),
        replacements=memoryview(charsmap[trie_end:]),
        graphemes=char_table((classes[name], 1 << bit) for bit, name in enumerate(GRAPHEME_BITS)),
    )


def _text(codes: tuple[int, ...]) -> str:
    return "".join(map(chr, codes))
