r"""Translates the dialect of the fancy-regex crate, which tiktoken and tokenizers 1.0 use, to ours.

There `x{1,3}+` is possessive, `$` is `\z`, `[[:alpha:]]` is ASCII, and `(?i)ss` does not match ß.
The crate also has an *Oniguruma mode*, which imitates our dialect in some of these. Both sides have
Unicode 16. Text that means the same in both is kept, and what we are not sure of is refused.
"""

import operator
import re
from contextlib import suppress
from typing import NamedTuple, NoReturn

from tokshard.engine import unicode
from tokshard.engine.patterns.escapes import ASCII, CONTROLS, MAX_LENGTH, POSIX_NAMES, Cursor
from tokshard.engine.patterns.folding import in_any_case
from tokshard.engine.patterns.parser import MAX_NESTING, parse_regex
from tokshard.engine.patterns.tree import Chars, PatternError
from tokshard.engine.unicode import CODE_POINTS, CharSet

_SHORTHANDS = {"d": "digit", "s": "space", "h": "xdigit"}
_OPERATIONS = {
    "&&": operator.and_,
    "--": operator.sub,
    "~~": lambda left, right: (left - right) | (right - left),
}
_MOST_LARGE_SETS = 500
"""Such as \\w or \\p{L}. Each takes a millisecond or more to combine with others."""
_SURROGATES = CharSet((0xD800, 0xE000))
# Such as the contractions of the published patterns. No run of these letters folds to one letter.
_PLAIN_CASELESS = r"\(\?i:(?:(?!s[st]|f[fil])[a-z'|]|\[[a-z]+\](?=[|)]))*\)"


class _Part(NamedTuple):
    text: str
    may_be_empty: bool


def from_fancy_regex(pattern: str, *, oniguruma_mode: bool = False) -> str:
    """The same pattern in Oniguruma's dialect. Raises PatternError."""
    return _Translator(pattern, oniguruma_mode).translate()


class _Translator(Cursor):
    def __init__(self, pattern: str, oniguruma_mode: bool) -> None:
        super().__init__(pattern)
        self.oniguruma_mode = oniguruma_mode
        self.options = frozenset("m" if oniguruma_mode else "")
        self.depth = 0
        self.written = self.large_sets = 0
        self.is_behind = False

    def translate(self) -> str:
        whole = self._alternatives()
        if not self.done:
            self.fail("a closing parenthesis has no opening one")
        return whole.text

    def _refuse(self, start: int) -> NoReturn:
        construct = self.pattern[start:][:12]
        raise PatternError(f"tokshard cannot be sure what {construct!r} means to fancy-regex")

    def _alternatives(self) -> _Part:
        branches = [self._sequence()]
        while self.take("|"):
            branches.append(self._sequence())
        return _Part("|".join(b.text for b in branches), any(b.may_be_empty for b in branches))

    def _sequence(self) -> _Part:
        items = []
        while not self.done and not self.sees("|", ")"):
            start = self.at
            items.append(self._repeated(self._atom(), start))
        return _Part("".join(item.text for item in items), all(i.may_be_empty for i in items))

    def _repeated(self, part: _Part, start: int) -> _Part:
        is_repeat = False
        while found := self.match(r"([?*+]|\{(?=[\d,])([0-9]{0,6})(,?)([0-9]{0,6})\})(\??)"):
            count, low, comma, high, lazy = found.groups()
            is_counted = low is not None
            # Engines disagree on when a repeat of something that may be empty ends.
            if (part.may_be_empty and count != "?") or not part.text:
                self._refuse(start)
            if (is_repeat and not self.oniguruma_mode) or (high and int(high) < int(low or 0)):
                self._refuse(start)
            if self.is_behind and (comma or not is_counted):
                self._refuse(start)
            if is_counted:
                count, lazy = f"{{{low or 0}{comma}{high}}}", lazy if comma else ""
            text = (f"(?:{part.text})" if is_repeat else part.text) + count + lazy
            if not (is_counted and self.oniguruma_mode) and self.take("+"):
                text = f"(?>{text})" if is_counted or lazy else f"{text}+"
            is_optional = not int(low or 0) if is_counted else count != "+"
            part, is_repeat = _Part(text, is_optional), True
        return part

    def _atom(self) -> _Part:
        start = self.at
        if found := self.match(_PLAIN_CASELESS):
            return _Part(found[0], bool(re.search(r"[:|][|)]", found[0])))
        if self.take("("):
            return self._group(start)
        if anchor := self._anchor():
            return _Part(anchor, may_be_empty=True)
        if found := self.match(r"\\[1-9](?![0-9])"):
            if "i" in self.options:
                self._refuse(start)
            return _Part(f"(?:{found[0]})", may_be_empty=False)
        if self.sees("*", "+", "?") or re.match(r"\{[\d,]", self.pattern[start : start + 2]):
            self._refuse(start)
        members = self._set()
        return _Part(self._spelled(members, self.pattern[start : self.at]), may_be_empty=False)

    def _group(self, start: int) -> _Part:
        outer, was_behind = self.options, self.is_behind
        if found := self.match(r"\?([ims]*)(?:-([ims]+))?([:)])"):
            self.options = (outer | set(found[1])) - set(found[2] or "")
            if found[3] == ")":
                if self.depth:  # The crate lets such an option outlive some kinds of group.
                    self._refuse(start)
                return _Part("", may_be_empty=True)
            opening = "?:"
        elif found := self.match(r"\?(?:>|<?[=!])"):
            opening = found[0]
            self.is_behind |= opening.startswith("?<")
        elif self.match(r"\?P?<\w+>") or not self.sees("?", "*"):
            opening = ""
        else:
            self._refuse(start)
        self._descend()
        body = self._alternatives()
        if not self.take(")"):
            self.fail("a group is not closed")
        self.options, self.is_behind, self.depth = outer, was_behind, self.depth - 1
        return _Part(f"({opening}{body.text})", body.may_be_empty or opening.endswith(("=", "!")))

    def _descend(self) -> None:
        self.depth += 1
        if self.depth > MAX_NESTING:
            self.fail("the pattern is nested too deeply")

    def _anchor(self) -> str | None:
        found = self.match(r"[$^]|\\[AzZ]|\\[bB](?!\{)")
        if found is None:
            return None
        if found[0] in "^$" and "m" not in self.options:
            return r"\A" if found[0] == "^" else r"\z"
        if found[0] == r"\Z":
            return r"(?=\n*\z)"
        if found[0] == "^" and not self.oniguruma_mode:
            return r"(?<![^\n])"
        if found[0] not in (r"\b", r"\B") or self.oniguruma_mode:
            return found[0]
        word = self._spelled(self._word(bracketed=False), "")
        after_word, after_other = ("!", "=") if found[0] == r"\b" else ("=", "!")
        return f"(?:(?<={word})(?{after_word}{word})|(?<!{word})(?{after_other}{word}))"

    # Sets of characters

    def _set(self) -> CharSet:
        """An atom that matches one character."""
        if found := self.match(r"\.|\\[NO]"):
            takes_newline = found[0] == r"\O" or (found[0] == "." and "s" in self.options)
            return ~CharSet.of("" if takes_newline else "\n")
        if self.take("["):
            return self._class()
        item = self._item(bracketed=False)
        return self._cased(CharSet.of([item])) if isinstance(item, int) else item

    def _class(self) -> CharSet:
        """After an opening bracket. The cases are added before a set is negated or combined."""
        self._descend()
        negated = self.take("^")
        if self.oniguruma_mode and self.sees("]"):  # The mode takes it for the class's end.
            self._refuse(self.at - 1)
        leading = self.match(r"-+|\]")
        members = self._union(CharSet.of(leading[0] if leading else ""))
        while found := self.match("&&|--|~~"):
            members = _OPERATIONS[found[0]](members, self._union(CharSet()))
        self.next()
        self.depth -= 1
        return ~members if negated else members

    def _union(self, members: CharSet) -> CharSet:
        ranges = []
        while not self.sees("]", *_OPERATIONS):
            start = self.at
            if found := self.match(rf"\[:(\^?)({'|'.join(POSIX_NAMES)}):\]"):
                named = self._cased(_ascii_class(found[2]))
                members |= ~named if found[1] else named
            elif self.take("["):
                members |= self._class()
            elif isinstance(first := self._item(bracketed=True), CharSet):
                members |= first
            else:
                last = self._item(bracketed=True) if self.match(r"-(?![-\]])") else first
                if not isinstance(last, int) or last < first:
                    self._refuse(start)
                ranges.append((first, last + 1))
        return self._cased(members | CharSet.from_ranges(ranges))

    def _item(self, *, bracketed: bool) -> CharSet | int:
        """A character, or the set that an escape names."""
        start = self.at
        if not self.take("\\"):
            return ord(self.next())
        self.large_sets += self.sees("w", "W", "d", "D", "p", "P")
        if self.large_sets > _MOST_LARGE_SETS:
            self.fail("the pattern has too many large classes")
        if found := self.match("[wdshWDSH]"):
            name = _SHORTHANDS.get(found[0].lower())
            members = _property(name) if name else self._word(bracketed=bracketed)
            return ~members if found[0].isupper() else members
        if found := self.match(r"([pP])(?:\{(\^?)(?:(?i:sc|script|gc)=)?([\w -]+)\}|([A-Z]))"):
            name = re.sub("[ _-]", "", found[3] or found[4]).lower()
            if name in ("graph", "print", "alnum", "blank", "cntrl"):
                self._refuse(start)
            members = _rust_word() if name == "word" else self._cased(_property(name))
            return ~members if (found[1] == "P") != bool(found[2]) else members
        digit = "[0-9a-fA-F]"
        if found := self.match(rf"[xuU]\{{{digit}{{1,8}}\}}|x{digit}{{2}}|u{digit}{{4}}"):
            if (point := int(found[0][1:].strip("{}"), 16)) >= CODE_POINTS:
                self._refuse(start)
            return point
        letter = self.next()
        if letter in CONTROLS and (bracketed or letter != "b"):
            return CONTROLS[letter]
        is_word_edge = letter in "<>" and not (bracketed or self.oniguruma_mode)
        if is_word_edge or (letter.isascii() and letter.isalnum()):
            self._refuse(start)
        return ord(letter)

    def _word(self, *, bracketed: bool) -> CharSet:
        if self.oniguruma_mode:
            return _property("word" if bracketed else "bare word")
        return _rust_word()

    def _cased(self, members: CharSet) -> CharSet:
        return in_any_case(members) if "i" in self.options else members

    def _spelled(self, members: CharSet, original: str) -> str:
        """`original` if that means these characters in our dialect too, and else their ranges."""
        with suppress(PatternError):
            if original != "{" and parse_regex(original) == Chars(members):
                return original
        ranges = (members - _SURROGATES).ranges()
        text = "".join(f"{_in_class(start)}-{_in_class(stop - 1)}" for start, stop in ranges)
        self.written += len(text)
        if self.written > MAX_LENGTH:
            self.fail("the pattern has too many large classes")
        return f"[{text}]" if ranges else r"[^\s\S]"


def _property(name: str) -> CharSet:
    members = unicode.regex_property(name)
    if members is None:
        raise PatternError(f"unknown character property {name[:40]!r}")
    return members


def _rust_word() -> CharSet:
    return _property("word") | CharSet.of("\u200c\u200d")


def _ascii_class(name: str) -> CharSet:
    return _property("bracket punct" if name == "punct" else name) & ASCII


def _in_class(point: int) -> str:
    return rf"\x{{{point:x}}}" if point < 0x80 else chr(point)
