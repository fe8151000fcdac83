"""Finds what the users, the assistant and the tools' results say in a tokenized conversation.

The ids do not show where a message begins. So made-up conversations are rendered with the source's
template, and the fixed text between their messages gives *marks*. A mark says what follows it:
text that counts, or a system prompt or list of tools, which does not.

Some templates put the system prompt inside the first user's turn, with only a blank line between
them. All before that turn's last blank line is then *doubtful*. Doubtful text can tell two
conversations apart, and never makes them alike.
"""

import contextlib
import json
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise, product
from typing import Any, Literal, NamedTuple

from tokshard.base.arrays import to_strings
from tokshard.base.chat_settings import ChatSettings
from tokshard.engine.tokenizer import Tokenizer
from tokshard.engine.tokens import Request
from tokshard.examples.chat.conversations import Conversation
from tokshard.examples.chat.messages import Message
from tokshard.examples.chat.renderer import Renderer, TemplateInput
from tokshard.examples.chat.values import BadConversationError
from tokshard.stages.mix.cleaning.words import Speller, Texts, byte_speller

# A made-up conversation has a letter for each message: system, user, assistant, an answer with
# reasoning, a call, or a tool's result.
_CONVERSATIONS = ("u", "ua", "uaua", "ur", "ucta", "uctaua")
_PROBE = re.compile(rb"probe([suarctd])text")
"""What each message says. The letter "d" is for a tool's definition."""
_HIDDEN_LETTERS = "sd"
_FIRST_PRIVATE_CHARACTER = 0xF0000
_IS_MARK = re.compile(rb"[A-Za-z\x80-\xff]")


class Follows(NamedTuple):
    """What follows a mark."""

    kind: Literal["counted", "hidden", "doubtful"]
    separator: bytes = b""
    """Doubtful text ends at the last of these before the next mark. What is left then counts."""


_COUNTED, _HIDDEN, _DOUBTFUL = Follows("counted"), Follows("hidden"), Follows("doubtful")


@dataclass(frozen=True)
class Turns:
    speller: Speller
    """It spells each of the template's tokens as a private character, which is in no word."""
    marks: dict[bytes, Follows | None]
    """None is for text of the template that changes nothing. The empty mark starts the text."""

    @classmethod
    def learn(
        cls, tokenizer: Tokenizer, spellings: list[bytes], chat: ChatSettings, variables: str | None
    ) -> "Turns":
        """`variables` are those of `--chat-variables`."""
        spellings, jinja = spellings.copy(), "".join(chat.templates.values())
        for number, (text, id) in enumerate(tokenizer.added_tokens.items()):
            if text in tokenizer.special_tokens or (text.strip() and text in jinja):
                spellings[id] = chr(_FIRST_PRIVATE_CHARACTER + number % 0xFFFE).encode()

        def spell(text: str) -> bytes:
            ids = tokenizer.tokenize(to_strings([text]), Request()).ids
            return b"".join(spellings[id] for id in ids.tolist())

        renderings = _renderings(chat, json.loads(variables or "{}"))
        return cls(Speller.of(spellings), _marks(map(spell, renderings)))

    def words_of(self, ids: Texts) -> tuple[Texts, Texts]:
        """The words that count in each conversation, and the doubtful words."""
        longest_first = sorted(filter(None, self.marks), key=len, reverse=True)
        pattern = re.compile(b"(%s)" % (b"|".join(map(re.escape, longest_first)) or b"(?!)"))
        spelled = self.speller.bytes_of(ids)
        data = spelled.values.tobytes()
        texts = (data[start:stop] for start, stop in pairwise(spelled.starts.tolist()))
        divided = [self._divide(pattern.split(text)) for text in texts]
        counted, doubtful = (Texts.of_bytes([each[at] for each in divided]) for at in (0, 1))
        return byte_speller().words_of(counted), byte_speller().words_of(doubtful)

    def _divide(self, texts_and_marks: list[bytes]) -> tuple[bytes, bytes]:
        counted, doubtful, follows = [], [], _DOUBTFUL
        for mark, text in zip([b"", *texts_and_marks[1::2]], texts_and_marks[::2], strict=True):
            follows = self.marks.get(mark) or follows
            if follows.kind == "counted":
                counted.append(text)
            elif follows.separator:
                before, _, after = text.rpartition(follows.separator)
                doubtful.append(before)
                counted.append(after)
            elif follows.kind == "doubtful":
                doubtful.append(text)
        return b" ".join(counted), b" ".join(doubtful)


def _renderings(chat: ChatSettings, variables: dict[str, Any]) -> Iterator[str]:
    """Of the made-up conversations that the templates accept."""
    for jinja in chat.templates.values():
        try:
            renderer = Renderer(jinja, chat.tokens | variables, chat.date)
        except BadConversationError:  # A template for tools that no row has needed.
            continue
        for system, letters, tools in product(("", "s"), _CONVERSATIONS, (None, [_tool()])):
            conversation = Conversation(list(map(_message, system + letters)), tools)
            with contextlib.suppress(BadConversationError):
                yield renderer.render(TemplateInput.of(renderer.fitted(conversation)))[1].text


def _message(letter: str) -> Message:
    text = f"probe{letter}text"
    if letter == "c":
        function = {"name": text, "arguments": {text: text}}
        call = {"id": "call00001", "type": "function", "function": function}
        return Message("assistant", "", calls=[call])
    if letter == "t":
        return Message("tool", text, given={"tool_call_id": "call00001", "name": "probectext"})
    if letter == "r":
        return Message("assistant", text, reasoning=text)
    return Message({"s": "system", "u": "user", "a": "assistant"}[letter], text)


def _tool() -> dict[str, Any]:
    text = "probedtext"
    properties = {text: {"type": "string", "description": text}}
    parameters = {"type": "object", "properties": properties, "required": [text]}
    function = {"name": text, "description": text, "parameters": parameters}
    return {"type": "function", "function": function}


def _marks(renderings: Iterable[bytes]) -> dict[bytes, Follows | None]:
    found: dict[bytes, set[Follows]] = {}
    after_turns: dict[str, list[bytes]] = {"u": [], "a": []}
    for rendering in renderings:
        gaps, letters = _gaps_and_letters(rendering)
        for at, (gap, letter) in enumerate(zip(gaps, [*letters, ""], strict=True)):
            if _IS_MARK.search(gap) or at == 0:
                kinds = found.setdefault(gap.strip(), set())
                kinds.update(_what_follows(gaps[at + 1 :], letters[at:]))
                if letter in after_turns and not set(letters[:at]) & set(_HIDDEN_LETTERS):
                    after_turns[letter].append(gap.strip())
    # A real conversation may have other text before a role's header than any made-up one has.
    for gaps in after_turns.values():
        header = _common_end(gaps).decode(errors="ignore").strip().encode()
        if _IS_MARK.search(header):
            found.setdefault(header, {_COUNTED})
    return {mark: _safest(kinds) for mark, kinds in found.items()}


def _gaps_and_letters(rendering: bytes) -> tuple[list[bytes], list[str]]:
    """The template's text before each message, and after the last; and each message's letter."""
    pieces = _PROBE.split(rendering)
    gaps, letters = [pieces[0]], list[str]()
    for letter, gap in zip(map(bytes.decode, pieces[1::2]), pieces[2::2], strict=True):
        if letter != "d":
            letters.append(letter)
            gaps.append(gap)
            continue
        # The JSON of a definition differs from tool to tool, so it is in no mark.
        if letters[-1:] != ["d"]:
            gaps[-1] = gaps[-1].partition(b"{")[0]
            letters.append(letter)
            gaps.append(b"")
        _, brace, after = gap.rpartition(b"}")
        gaps[-1] = after if _IS_MARK.search(after) else brace + after
    return gaps, letters


def _what_follows(later_gaps: list[bytes], letters: list[str]) -> Iterator[Follows]:
    """For the gap before the first of these `letters`. It gives one answer or none."""
    if letters[:1] in (["u"], ["a"]):
        yield _COUNTED
    for gap, letter, next_letter in zip(later_gaps, letters, [*letters[1:], "d"], strict=False):
        if letter not in _HIDDEN_LETTERS:
            return
        if _IS_MARK.search(gap):
            yield _HIDDEN
            return
        if next_letter not in _HIDDEN_LETTERS:
            yield Follows("doubtful", gap)
            return


def _safest(kinds: set[Follows]) -> Follows | None:
    """What follows a mark that the made-up conversations have shown before all these."""
    separators = [each.separator for each in kinds if each.kind == "doubtful"]
    if separators:
        return Follows("doubtful", _common_end(separators))
    return _DOUBTFUL if len(kinds) > 1 else next(iter(kinds), None)


def _common_end(texts: list[bytes]) -> bytes:
    return (os.path.commonprefix([text[::-1] for text in texts]) or b"")[::-1]
