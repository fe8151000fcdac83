#!/usr/bin/env python3
"""Writes the engine's Unicode tables by asking tokenizers 0.23.3 about every code point.

python scripts/generate_unicode.py           # rewrite the tables
python scripts/generate_unicode.py --check   # exit 1 if the committed ones differ

With PYTHONPATH=build/tokenizers-1 it asks tokenizers 1.0.1 instead, for what files of version 2.0
have otherwise.
"""

import argparse
import json
import struct
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import cache, cmp_to_key
from itertools import groupby
from pathlib import Path

import numpy as np
import regex
import tokenizers
from tokenizers import Regex, decoders, models, normalizers, pre_tokenizers

from tokshard.engine.decoders import BYTE_OF_CHAR

REFERENCE, REFERENCE_OF_VERSION_2 = "0.23.3", "1.0.1"
TABLES = Path(__file__).resolve().parents[1] / "pipeline" / "tokshard" / "engine" / "unicode"
EVERYTHING = "".join(map(chr, [*range(0xD800), *range(0xE000, 0x110000)]))
HANGUL_SYLLABLES = range(0xAC00, 0xD7A4)

Tables = dict[str, object]


def revealing(**components: object) -> Callable[[str], list[str]]:
    """The pieces that tokenizers 1.0 gives its model, which it shows in no other way. Ids below 256
    are a piece's first byte, and those from 256 on its later bytes."""
    vocab = dict(BYTE_OF_CHAR)
    vocab |= {f"##{char}": 256 + byte for char, byte in BYTE_OF_CHAR.items()}
    model = models.BPE(vocab, [], continuing_subword_prefix="##", byte_level=True)
    tokenizer = tokenizers.Tokenizer(model)
    for name, component in components.items():
        setattr(tokenizer, name, component)
    encode = tokenizer.compile().encode
    spelled = [bytes([0xFF, id]) for id in range(256)] + [bytes([id]) for id in range(256)]
    return lambda text: [
        piece.decode()
        for piece in b"".join([spelled[id] for id in encode(text).ids]).split(b"\xff")[1:]
    ]


def normalizing(normalizer: normalizers.Normalizer) -> Callable[[str], str]:
    if tokenizers.__version__ == REFERENCE:
        return normalizer.normalize_str
    reveal = revealing(normalizer=normalizer)
    return lambda text: "".join(reveal(text))


@cache
def splitting(pre_tokenizer: pre_tokenizers.PreTokenizer) -> Callable[[str], list[str]]:
    if tokenizers.__version__ == REFERENCE:
        return lambda text: [piece for piece, _ in pre_tokenizer.pre_tokenize_str(text)]
    return revealing(pre_tokenizer=pre_tokenizer)


def steps(chars: Iterable[str]) -> list[int]:
    """A set as the differences between its bounds. Surrogates go with U+D7FF, to save a range."""
    text = chars if isinstance(chars, str) else "".join(chars)
    inside = np.zeros(0x110001, bool)
    inside[np.frombuffer(text.encode("utf-32-le"), np.uint32)] = True
    inside[0xD800:0xE000] = inside[0xD7FF]
    bounds = np.flatnonzero(np.diff(inside, prepend=False))
    return list(np.diff(bounds, prepend=0).tolist())


def rows(mapping: dict[str, str]) -> list[list[int]]:
    return [list(map(ord, char + result)) for char, result in sorted(mapping.items())]


def slices(chars: str) -> Iterator[str]:
    return (chars[start : start + 8192] for start in range(0, len(chars), 8192))


def changes(normalizer: normalizers.Normalizer) -> dict[str, str]:
    """What the normalizer makes of each character that it changes."""
    normalize = normalizing(normalizer)
    return {
        char: result
        for some in slices(EVERYTHING)
        if normalize(some) != some
        for char in some
        if (result := normalize(char)) != char
    }


def turned_into(result: str, changed: dict[str, str]) -> list[str]:
    return [char for char in changed if changed[char] == result]


def pieces(pre_tokenizer: pre_tokenizers.PreTokenizer, text: str) -> list[str]:
    return splitting(pre_tokenizer)(text)


def runs(pre_tokenizer: pre_tokenizers.PreTokenizer) -> list[str]:
    return [piece for some in slices(EVERYTHING) for piece in pieces(pre_tokenizer, some)]


def dropped_by(pre_tokenizer: pre_tokenizers.PreTokenizer) -> set[str]:
    return set(EVERYTHING).difference(*runs(pre_tokenizer))


def kept_with(char: str, pre_tokenizer: pre_tokenizers.PreTokenizer) -> str:
    """All characters that the pre-tokenizer puts in one piece with `char`."""
    joined = (run for run in runs(pre_tokenizer) if len(pieces(pre_tokenizer, char + run[0])) == 1)
    return "".join(joined)


def character_sets() -> Tables:
    def bert(step: str) -> dict[str, str]:
        off = dict.fromkeys(("clean_text", "handle_chinese_chars", "strip_accents"), False)
        return changes(normalizers.BertNormalizer(lowercase=False, **off | {step: True}))

    cleaned, nmt = bert("clean_text"), changes(normalizers.Nmt())
    sets: dict[str, Iterable[str]] = {
        "whitespace": dropped_by(pre_tokenizers.WhitespaceSplit()),
        "rust_word": kept_with("a", pre_tokenizers.Whitespace()),
        "rust_space": dropped_by(pre_tokenizers.Whitespace()),
        "numeric": kept_with("1", pre_tokenizers.Digits()),
        "punctuation": dropped_by(pre_tokenizers.Punctuation("removed")),
        "bert_removed": turned_into("", cleaned),
        "bert_spaced": [" ", *turned_into(" ", cleaned)],
        "bert_cjk": bert("handle_chinese_chars"),
        "bert_accents": turned_into("", bert("strip_accents")),
        "marks": changes(normalizers.StripAccents()),
        "nmt_removed": turned_into("", nmt),
        "nmt_spaced": turned_into(" ", nmt),
    }
    return {name: steps(chars) for name, chars in sets.items()}


def normal_forms() -> Tables:
    nfd, nfc = normalizing(normalizers.NFD()), normalizing(normalizers.NFC())
    decomposed = changes(normalizers.NFD())
    canonical = {
        c: decomposition
        for c, decomposition in decomposed.items()
        if ord(c) not in HANGUL_SYLLABLES
    }
    compatibility = dict(changes(normalizers.NFKD()).items() - decomposed.items())

    def compare(a: str, b: str) -> int:
        return int(nfd(a + b) != a + b) - int(nfd(b + a) != b + a)

    # A non-starter moves past a mark of the highest class, or lets one of the lowest pass.
    framed = {c: f"\u0345{c}\u0334" for c in EVERYTHING if c not in decomposed}
    marks = [c for c, text in framed.items() if nfd(text) != text]
    by_class = cmp_to_key(compare)
    return {
        "canonical": rows(canonical),
        "compatibility": rows(compatibility),
        "combining_classes": [
            steps(members) for _, members in groupby(sorted(marks, key=by_class), by_class)
        ],
        "compositions": rows(
            {
                c: nfc(decomposition[:-1]) + decomposition[-1]
                for c, decomposition in canonical.items()
                if nfc(decomposition) == c
            }
        ),
    }


def charsmap(key: str) -> bytes:
    """A double-array trie with the single rule `key` -> "x". Each node has a block of its own."""
    data = key.encode()
    units = [0] * (256 * (len(data) + 2))
    position = 0
    for depth, byte in enumerate(data, start=1):
        units[position] |= (position ^ 256 * depth) << 10
        position = 256 * depth ^ byte
        units[position] = byte
    leaf = 256 * (len(data) + 1)
    units[position] |= (position ^ leaf) << 10 | 1 << 8
    units[leaf] = 1 << 31
    return struct.pack(f"<{1 + len(units)}I", 4 * len(units), *units) + b"x\0"


def shrinking(key: str, template: str, chars: Iterable[str]) -> set[str]:
    """The characters with which `template` has a short cluster that starts with `key` and goes on.

    Precompiled replaces all of a cluster under six bytes if its start has a rule, so such a text
    gets shorter. That is the only trace that grapheme clusters leave.
    """
    normalize = normalizing(normalizers.Precompiled(charsmap(key)))
    found: set[str] = set()
    for some in slices("".join(sorted(chars))):
        text = "\n".join(map(template.format, some))
        if len(normalize(text)) < len(text):
            lines = normalize(text).split("\n")
            size = len(template.format("x"))
            found.update(c for c, line in zip(some, lines, strict=True) if len(line) < size)
    return found


def grapheme_classes() -> Tables:
    def joins(before: str, after: str, chars: set[str]) -> set[str]:
        """The characters that leave no break ahead of the last character of `after`."""
        return chars - shrinking(after[-1], f"{before}{{}}{after}\u0302", chars)

    def follows(jamo: str, chars: set[str]) -> set[str]:
        """The characters that join the jamo, which with a prepended sign takes five bytes."""
        return chars - shrinking("\u0600", f"\u0600{jamo}{{}}", chars)

    rest = set(EVERYTHING) - set("\r\n")
    control = shrinking("\u0301", "{}\u0301\u0302", rest)
    prepend = joins("", "a", rest)
    marks = shrinking("a", "a{}", rest)
    rest -= control | prepend | marks
    zwj = joins("©", "©", marks)
    extend = joins("©", "\u200d©", marks - zwj)
    linker = joins("क", "क", marks)

    jamo_l, jamo_v, jamo_t = "\u1100\u1161\u11a8"
    after_l, after_v = follows(jamo_l, rest), follows(jamo_v, rest)
    before_v = joins("", jamo_v, after_l)
    leading = joins("", jamo_l, after_l)
    classes = {
        "cr": {"\r"},
        "lf": {"\n"},
        "control": control,
        "prepend": prepend,
        "extend": extend,
        "zwj": zwj,
        "spacing_mark": marks - extend - zwj,
        "l": leading,
        "v": after_l & after_v,
        "t": follows(jamo_t, after_v),
        "lv": before_v - leading - after_v,
        "lvt": after_l - before_v,
        "pictographic": joins("", "\u200d©", rest),
        "conjunct_consonant": joins("", "\u094dक", rest),
        "conjunct_linker": linker,
        "conjunct_extend": joins("क\u094d", "क", marks - linker),
    }
    return {name: steps(chars) for name, chars in classes.items()}


def scripts() -> list[list[int]]:
    splitter = pre_tokenizers.UnicodeScripts()

    def with_script(some: str) -> str:
        """A character that goes with any script gives no piece on its own."""
        return "".join(c for c in some if pieces(splitter, c)) if pieces(splitter, some) else ""

    by_first_char: dict[str, str] = {}
    for run in pieces(splitter, "".join(map(with_script, slices(EVERYTHING)))):
        first = next((c for c in by_first_char if len(pieces(splitter, c + run[0])) == 1), run[0])
        by_first_char[first] = by_first_char.get(first, "") + run
    return [steps(chars) for chars in by_first_char.values()]


def remover(pattern: str) -> Callable[[str], str]:
    """Deletes the matches. A decoder tracks no offsets, which makes it the quickest way."""
    decoder = decoders.Replace(Regex(pattern), "")
    return lambda text: decoder.decode([text])


def property_names() -> list[str]:
    """Names to try: all that the `regex` package knows, and Oniguruma's own."""
    known = regex._regex.get_properties()
    names = {*known, *known["GC"][1], *known["SC"][1], *(f"IN{b}" for b in known["BLK"][1])}
    names |= {"ASCII", "ANY", "ASSIGNED", "NEWLINE", "POSIXPUNCT", "XPOSIXPUNCT"}
    return sorted((name.lower() for name in names if name.isalnum()), key=lambda n: (len(n), n))


def regex_properties() -> Tables:
    """Each property's set, or the name of an earlier one with the same set."""
    patterns = {name: rf"\P{{{name}}}+" for name in property_names()}
    patterns |= {"word": r"[^\w]+", "bare word": r"\W+", "bracket punct": "[^[:punct:]]+"}
    first_names: dict[tuple[int, ...], str] = {}
    table: Tables = {}
    for name, pattern in patterns.items():
        try:
            keep_members = remover(pattern)
        except Exception:  # the reference raises nothing narrower for a name that it lacks
            continue
        members = steps(keep_members(EVERYTHING))
        first = first_names.setdefault(tuple(members), name)
        table[name] = members if first == name else first
    return table


def case_folds() -> Tables:
    cased = remover(r"[^\p{Cased}\p{CWCM}\p{CWCF}]+")(EVERYTHING)
    spaced = " ".join(cased)
    classes = {
        tuple(map(ord, sorted(set(cased) - set(remover(f"(?i:{char})")(spaced))))) for char in cased
    }
    # Folds to several characters are older than any Python we run on, so Python can propose them.
    long_folds = {
        char: char.casefold()
        for char in cased
        if len(char.casefold()) > 1 and not remover(f"(?i:{char})")(char.casefold())
    }
    return {
        "case classes": sorted(members for members in classes if len(members) > 1),
        "long case folds": rows(long_folds),
    }


def component_tables() -> Tables:
    return {
        **character_sets(),
        "lowercase": rows(changes(normalizers.Lowercase())),
        **normal_forms(),
        "graphemes": grapheme_classes(),
        "scripts": scripts(),
    }


def version_2_tables() -> Tables:
    """The component tables that differ. Of a table of rows, only the new rows: none is lost."""
    old, tables = json.loads((TABLES / "components.json").read_text()), {}
    for name, table in component_tables().items():
        if name in ("lowercase", "canonical", "compatibility", "compositions"):
            known = set(map(tuple, old[name]))
            assert known <= set(map(tuple, table))
            tables[name] = [row for row in table if tuple(row) not in known]
        elif table != old[name]:
            tables[name] = table

    # Two sets that 0.23.3 shares with other components.
    merging = pre_tokenizers.Punctuation("merged_with_next")
    punctuation = (piece[0] for piece in pieces(merging, EVERYTHING)[1:])
    tokenizer = tokenizers.Tokenizer(models.WordLevel({"?": 0}, "?"))
    tokenizer.add_tokens([tokenizers.AddedToken("<>", single_word=True)])
    encode = tokenizer.compile().encode
    words = (char for char in EVERYTHING if 1 not in encode(f"<>{char}").ids)
    return tables | {"merging_punctuation": steps(punctuation), "single_word": steps(words)}


def oniguruma_tables() -> Tables:
    return case_folds() | regex_properties()


def render(tables: Tables) -> str:
    """JSON with one table on each line."""
    header = {
        "generated by": f"scripts/generate_unicode.py, from tokenizers {tokenizers.__version__}"
    }
    lines = (json.dumps(dict([item]), separators=(",", ":")) for item in (header | tables).items())
    return "{\n" + ",\n".join(line[1:-1] for line in lines) + "\n}\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--check", action="store_true", help="compare, and write nothing")
    check = parser.parse_args().check
    probes = {
        REFERENCE: {"components": component_tables, "oniguruma": oniguruma_tables},
        REFERENCE_OF_VERSION_2: {"version_2": version_2_tables},
    }
    if tokenizers.__version__ not in probes:
        sys.exit(f"error: this needs tokenizers=={REFERENCE}, not {tokenizers.__version__}")
    for name, probe in probes[tokenizers.__version__].items():
        path, content = TABLES / f"{name}.json", render(probe())
        if not check:
            path.write_text(content)
        elif path.read_text() != content:
            sys.exit(f"error: {path} differs from the reference")
        print(f"{path.name}: {len(content):,} bytes", flush=True)


if __name__ == "__main__":
    main()
