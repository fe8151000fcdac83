"""The parser's cursor, and the escapes that mean the same inside and outside brackets."""

import re
from typing import NoReturn

from tokshard.engine import unicode
from tokshard.engine.patterns.tree import PatternError
from tokshard.engine.unicode import CharSet

MAX_LENGTH = 100_000
CONTROLS = {"a": 7, "b": 8, "t": 9, "n": 10, "v": 11, "f": 12, "r": 13, "e": 27}
_SHORTHANDS = {"w": "word", "d": "digit", "s": "space", "h": "xdigit"}
POSIX_NAMES = frozenset(
    ("alnum", "alpha", "ascii", "blank", "cntrl", "digit", "graph",
     "lower", "print", "punct", "space", "upper", "word", "xdigit")
)  # fmt: skip

# Besides (?P), which covers all POSIX names, these options keep a class to ASCII.
_ASCII_OPTIONS = {"word": "W", "digit": "D", "space": "S"}
ASCII = CharSet((0, 0x80))


class Cursor:
    """A place in a pattern, and the options in force there."""

    def __init__(self, pattern: str) -> None:
        if len(pattern) > MAX_LENGTH:
            raise PatternError(f"the pattern is longer than {MAX_LENGTH:,} characters")
        self.pattern = pattern
        self.at = 0
        self.options: frozenset[str] = frozenset()

    @property
    def done(self) -> bool:
        return self.at >= len(self.pattern)

    def sees(self, *texts: str) -> bool:
        return self.pattern.startswith(texts, self.at)

    def take(self, text: str) -> bool:
        found = self.sees(text)
        self.at += len(text) if found else 0
        return found

    def match(self, expression: str) -> re.Match[str] | None:
        """Moves past a match of the Python regex `expression`, if one starts here."""
        found = re.compile(expression, re.DOTALL).match(self.pattern, self.at)
        self.at = found.end() if found else self.at
        return found

    def next(self) -> str:
        if self.done:
            self.fail("the pattern ends early")
        self.at += 1
        return self.pattern[self.at - 1]

    def fail(self, problem: str) -> NoReturn:
        raise PatternError(f"{problem} (near position {self.at})")


def named_set(cursor: Cursor, name: str, *, bracketed: bool) -> CharSet:
    """A property's members. Outside brackets, Oniguruma counts ², ½ and the like as `word`."""
    members = unicode.regex_property("bare word" if name == "word" and not bracketed else name)
    if members is None:
        cursor.fail(f"unknown character property {name[:40]!r}")
    return ascii_if_asked(cursor, name, members)


def ascii_if_asked(cursor: Cursor, name: str, members: CharSet) -> CharSet:
    if name in POSIX_NAMES and cursor.options & {"P", _ASCII_OPTIONS.get(name)}:
        return members & ASCII
    return members


def read_set_escape(cursor: Cursor, *, bracketed: bool) -> CharSet | None:
    r"""After a backslash: \d, \p{L} and their kin. None if the escape is something else."""
    if found := cursor.match("[wdshWDSH]"):
        name, negated = _SHORTHANDS[found[0].lower()], found[0].isupper()
    elif found := cursor.match(r"([pP])\{(\^?)([^{}]*)\}"):
        name = re.sub("[ _-]", "", found[3])
        name = name.lower() if name.isascii() else name
        negated = (found[1] == "P") != bool(found[2])
    elif cursor.sees("p{", "P{"):  # without braces, \pL is just the letters pL
        cursor.fail("a property's name is not closed")
    else:
        return None
    members = named_set(cursor, name, bracketed=bracketed)
    return ~members if negated else members


def read_code_points(cursor: Cursor) -> list[int]:
    r"""After a backslash: an escaped character, or several in the case of \x{61 62}."""
    if found := cursor.match(r"x\{([0-9a-fA-F]{1,8}(?:[ \n]+[0-9a-fA-F]{1,8})*)\}"):
        return [int(digits, 16) for digits in found[1].split()]
    if found := cursor.match(r"o\{([0-7]{1,11}(?:[ \n]+[0-7]{1,11})*)\}"):
        return [int(digits, 8) for digits in found[1].split()]
    if found := cursor.match("u([0-9a-fA-F]{4})"):
        return [int(found[1], 16)]
    if cursor.sees("x{", "o{", "u") or cursor.pattern[cursor.at : cursor.at + 2] == "x":
        cursor.fail("an escape lacks its code point, or has a malformed one")
    if (byte := _read_byte(cursor)) is not None:
        return [_finish_utf8(cursor, byte)]
    return [_read_plain(cursor)]


def _read_byte(cursor: Cursor) -> int | None:
    found = cursor.match(r"x(?!\{)([0-9a-fA-F]{0,2})|([0-7]{1,3})")
    if not found:
        return None
    byte = int(found[2], 8) if found[2] else int(found[1] or "0", 16)
    if byte > 0xFF:
        cursor.fail("an octal escape is above 377")
    return byte


def _finish_utf8(cursor: Cursor, first: int) -> int:
    r"""\xHH is a byte, not a code point: é is \xC3\xA9."""
    data = [first]
    for _ in range((first >= 0xC0) + (first >= 0xE0) + (first >= 0xF0)):
        if cursor.take("\\") and (byte := _read_byte(cursor)) is not None:
            data.append(byte)
    try:
        return ord(bytes(data).decode())
    except UnicodeDecodeError:
        cursor.fail(r"byte escapes do not spell a UTF-8 character; write \x{HH} for a code point")


def _read_plain(cursor: Cursor) -> int:
    def operand() -> int:
        return _read_plain(cursor) if cursor.take("\\") else ord(cursor.next())

    if cursor.take("M-"):
        return operand() & 0xFF | 0x80
    if cursor.match("c|C-"):
        return 0x7F if cursor.take("?") else operand() & 0x9F
    if cursor.sees("M", "C"):
        cursor.fail(r"\M and \C need a hyphen and a character")
    letter = cursor.next()
    return CONTROLS.get(letter, ord(letter))
