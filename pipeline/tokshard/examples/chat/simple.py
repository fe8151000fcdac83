"""Picks out the conversations that are quickest to splice: each message is a role and a text."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from itertools import chain, pairwise
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tokshard.base.arrays import Integers, lengths_of, starts_of, to_numpy, to_strings, valid_rows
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
    shapes: list[bytes | None]
    """For each row of a batch, a code for each message. None if it is not simple."""
    starts: Integers
    """Where each row's messages start among the contents."""
    contents: pa.Array

    @classmethod
    def of_conversations(cls, conversations: Sequence[Conversation | str]) -> "SimpleRows":
        shapes: list[bytes | None] = []
        contents: list[str] = []
        starts = [0]
        for each in conversations:
            shapes.append(None)
            if isinstance(each, Conversation) and not any(each[1:]):  # It has only messages.
                codes = bytes(map(_code_of, each.messages))
                if _OTHER not in codes:
                    shapes[-1] = codes
                    contents += [message.content for message in each.messages]
            starts.append(len(contents))
        return cls(shapes, np.array(starts), to_strings(contents))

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
        codes = np.array([*_CODES_BY_SPELLING.values()], np.uint8).take(
            to_numpy(found), mode="clip"
        )
        codes = np.where(is_simple, codes, np.uint8(_OTHER))
        return cls._of_messages(codes.tobytes(), starts_of(lengths_of(lists)), contents)

    @classmethod
    def _of_json(cls, spelled: list[bytes | None]) -> "SimpleRows":
        is_sharegpt = b'"from"' in (spelled[0] or b"")[:20]
        rows = _decoded(spelled, _FORMS[is_sharegpt])
        if not any(rows):
            rows = _decoded(spelled, _FORMS[not is_sharegpt])
        messages = list(chain.from_iterable(rows))
        codes = bytes([_CODES_BY_SPELLING[message.role] for message in messages])
        starts = starts_of(np.fromiter(map(len, rows), np.int64, len(rows)))
        return cls._of_messages(codes, starts, to_strings([each.content for each in messages]))

    @classmethod
    def _of_messages(cls, codes: bytes, starts: Integers, contents: pa.Array) -> "SimpleRows":
        """`codes` has one for each message of the batch."""
        each_row = [codes[start:stop] for start, stop in pairwise(starts.tolist())]
        shapes = {row: row if row and _OTHER not in row else None for row in set(each_row)}
        return cls(list(map(shapes.__getitem__, each_row)), starts, contents)

    def without(self, is_left_out: NDArray[np.bool_]) -> "SimpleRows":
        shapes = list(self.shapes)
        for row in np.flatnonzero(is_left_out).tolist():
            shapes[row] = None
        return self._replace(shapes=shapes)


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
