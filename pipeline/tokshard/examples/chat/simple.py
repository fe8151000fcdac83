"""Picks out the conversations that are quickest to splice: each message is a role and a text."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tokshard.base.arrays import (
    Integers,
    lengths_of,
    starts_of,
    to_arrow,
    to_numpy,
    to_strings,
    valid_rows,
)
from tokshard.examples.chat.conversations import Conversation
from tokshard.examples.chat.messages import ROLES, Message
from tokshard.inputs.wanted import JSON_TEXT

SPEAKERS = (("system", True), ("user", True), ("assistant", True), ("assistant", False))
"""By a simple message's code: its role, and whether the data allows loss on it."""
_OTHER = len(SPEAKERS)
_CODES = {speaker: code for code, speaker in enumerate(SPEAKERS)}
_CODES_BY_SPELLING = {name: _CODES[role, True] for name, role in ROLES.items() if role != "tool"}
_FORMS = (("role", "content"), ("from", "value"))
_PLAIN_KEYS = {"role", "content"}


class SimpleRows(NamedTuple):
    """A batch of conversations. A row with no message, or with the code `_OTHER`, is not simple."""

    codes: NDArray[np.uint8]
    """For each message of the batch."""
    starts: Integers
    """Where each row's messages start."""
    contents: pa.Array

    @classmethod
    def of_conversations(cls, conversations: Sequence[Conversation | str]) -> "SimpleRows":
        rows = [
            each.messages if isinstance(each, Conversation) and not any(each[1:]) else []
            for each in conversations
        ]
        messages = list(chain.from_iterable(rows))
        codes = bytes(map(_code_of, messages))
        contents = [each.content if type(each.content) is str else "" for each in messages]
        return cls._of_lists(rows, codes, contents)

    @classmethod
    def of_exchanges(cls, prompts: list[pa.Array], completions: pa.Array) -> "SimpleRows":
        """A row with anything but texts gets a blank one, and so is not spliced."""
        contents = [""] * (2 * len(completions))
        parts = zip(*map(_texts_of, prompts), strict=True)
        contents[::2] = ["" if None in each else "\n".join(filter(None, each)) for each in parts]
        contents[1::2] = [each or "" for each in _texts_of(completions)]
        exchange = np.array([_CODES["user", True], _CODES["assistant", True]], np.uint8)
        starts = np.arange(0, len(contents) + 1, 2)
        return cls(np.tile(exchange, len(completions)), starts, to_strings(contents))

    @classmethod
    def of_arrow(cls, lists: pa.Array) -> "SimpleRows | None":
        """Without making a `Conversation` of each row. None if the column has no usual form."""
        if lists.type == JSON_TEXT:
            return cls._of_json(lists.flatten()[0].view(pa.binary()).to_pylist())
        is_list = isinstance(lists, pa.ListArray | pa.LargeListArray)
        if lists.null_count or not is_list or not pa.types.is_struct(lists.type.value_type):
            return None
        messages = lists.flatten()
        fields = dict(zip(messages.type.names, messages.flatten(), strict=True))
        texts = {n for n, each in fields.items() if each.type in (pa.string(), pa.large_string())}
        form = next((form for form in _FORMS if texts.issuperset(form)), None)
        if form is None:
            return None
        role, contents = (fields.pop(name).cast(pa.large_string()) for name in form)
        found = pc.index_in(role, to_strings(list(_CODES_BY_SPELLING)))
        is_simple = valid_rows(found) & valid_rows(contents)
        for other in fields.values():
            is_simple &= ~valid_rows(other)
        known = np.array([*_CODES_BY_SPELLING.values()], np.uint8)
        codes = np.where(is_simple, known.take(to_numpy(found), mode="clip"), np.uint8(_OTHER))
        return cls(codes, starts_of(lengths_of(lists)), contents)

    @classmethod
    def _of_json(cls, spelled: list[bytes | None]) -> "SimpleRows":
        is_sharegpt = b'"from"' in (spelled[0] or b"")[:20]
        rows = _decoded(spelled, _FORMS[is_sharegpt])
        if not any(rows):
            rows = _decoded(spelled, _FORMS[not is_sharegpt])
        messages = list(chain.from_iterable(rows))
        codes = bytes([_CODES_BY_SPELLING[message.role] for message in messages])
        return cls._of_lists(rows, codes, [each.content for each in messages])

    @classmethod
    def _of_lists(cls, rows: list[list[Any]], codes: bytes, contents: list[str]) -> "SimpleRows":
        starts = starts_of(np.fromiter(map(len, rows), np.int64, len(rows)))
        return cls(np.frombuffer(codes, np.uint8), starts, to_strings(contents))

    def without(self, is_left_out: NDArray[np.bool_]) -> "SimpleRows":
        is_other = np.repeat(is_left_out, np.diff(self.starts))
        return self._replace(codes=np.where(is_other, np.uint8(_OTHER), self.codes))

    def with_system(self, column: pa.Array) -> "SimpleRows":
        """Puts each row's system prompt first. A row that has one already is not simple then."""
        texts = _texts_of(column)
        is_given = np.array([each != "" for each in texts]) & (np.diff(self.starts) > 0)
        rows = np.flatnonzero(is_given)
        firsts, system = self.starts[rows], _CODES["system", True]
        inserted = np.where(self.codes[firsts] == system, _OTHER, system)
        codes = np.insert(self.codes, firsts, inserted)
        order = np.insert(np.arange(len(self.codes)), firsts, len(self.codes) + rows)
        contents = pa.concat_arrays([self.contents, to_strings([each or "" for each in texts])])
        return SimpleRows(codes, self.starts + starts_of(is_given), contents.take(to_arrow(order)))

    def by_shape(self) -> Iterator[tuple[bytes, Integers]]:
        """The simple rows, by their messages' codes."""
        buffers = [None, pa.py_buffer(self.starts.astype(np.int64)), pa.py_buffer(self.codes)]
        shapes = pa.Array.from_buffers(pa.large_binary(), len(self.starts) - 1, buffers)
        numbered = shapes.dictionary_encode()
        numbers = to_numpy(numbered.indices)
        groups = np.split(numbers.argsort(kind="stable"), np.bincount(numbers).cumsum()[:-1])
        for shape, rows in zip(numbered.dictionary.to_pylist(), groups, strict=True):
            if shape and _OTHER not in shape:
                yield shape, rows


def are_filled(column: pa.Array) -> NDArray[np.bool_]:
    """Which rows have more than a null, an empty text or an empty list."""
    values = column.flatten()[0] if column.type == JSON_TEXT else column
    is_filled = valid_rows(values)
    if isinstance(values, pa.ListArray | pa.LargeListArray):
        is_filled = is_filled & (lengths_of(values) > 0)
    elif values.type in (pa.string(), pa.large_string()):
        empty = to_strings(["", "[]"] if values is column else ["null", "[]", '""', '"[]"'])
        is_filled = is_filled & ~valid_rows(pc.index_in(values.cast(pa.large_string()), empty))
    return is_filled


def _texts_of(column: pa.Array) -> list[str | None]:
    """An empty text for a null, and None for what is no text or may spell messages."""
    if column.type == JSON_TEXT:
        spelled = [each or b"null" for each in column.flatten()[0].view(pa.binary()).to_pylist()]
        with contextlib.suppress(msgspec.DecodeError, UnicodeError, RecursionError):
            values = msgspec.json.decode(b"[%s]" % b",".join(spelled))
            return [each if type(each) is str else "" if each is None else None for each in values]
    elif column.type in (pa.string(), pa.large_string()):
        texts = (each or "" for each in column.to_pylist())
        return [None if each.startswith(("[", "{")) else each for each in texts]
    return [None if is_valid else "" for is_valid in valid_rows(column)]


def _decoded(spelled: list[bytes | None], form: tuple[str, str]) -> list[list[Any]]:
    """No messages for a row that is not simple."""
    decode = _decoder(form)
    with contextlib.suppress(msgspec.DecodeError, UnicodeError, TypeError):
        return list(map(decode, spelled))  # type: ignore[arg-type]
    rows = []
    for row in spelled:
        try:
            rows.append(decode(row or b""))
        except (msgspec.DecodeError, UnicodeError):
            rows.append([])
    return rows


@functools.cache
def _decoder(form: tuple[str, str]) -> Callable[[bytes], Any]:
    """Decodes a list of messages, and refuses one that has more than a usual role and a text."""
    fields: Any = {"role": Literal[tuple(_CODES_BY_SPELLING)], "content": str}
    names = dict(zip(fields, form, strict=True))
    message = msgspec.defstruct(
        "Message", fields.items(), rename=names, forbid_unknown_fields=True, gc=False
    )
    return msgspec.json.Decoder(list[message]).decode  # type: ignore[valid-type]


def _code_of(message: Message) -> int:
    is_simple = type(message.content) is str and message.given.keys() <= _PLAIN_KEYS
    if not is_simple or message.calls or message.reasoning is not None:
        return _OTHER
    return _CODES.get((message.role, message.has_loss or message.role != "assistant"), _OTHER)
