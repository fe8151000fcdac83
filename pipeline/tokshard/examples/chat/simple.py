"""Picks out the conversations that may be spliced: messages of a role and a text, and no tools."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from itertools import chain, pairwise
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokshard.base.arrays import Integers, lengths_of, starts_of, to_numpy, to_strings, valid_rows
from tokshard.examples.chat.conversations import SHAREGPT_ROLES, Conversation
from tokshard.inputs.wanted import JSON_TEXT

ROLES = ("system", "user", "assistant")
_OTHER = len(ROLES)
_CODES = {role: code for code, role in enumerate(ROLES)}
_SHAREGPT_CODES = {
    name: _CODES[role]
    for name, role in SHAREGPT_ROLES.items()
    if role in ROLES and name != "function_call"
}
_FORMS = {("role", "content"): _CODES, ("from", "value"): _SHAREGPT_CODES}


class Shape(NamedTuple):
    """All that a template can know of a simple conversation, besides its contents."""

    roles: bytes
    """Indexes into `ROLES`."""
    prompt_messages: int


class SimpleRows(NamedTuple):
    shapes: list[Shape | None]
    """For each row of a batch. None if it is not simple."""
    starts: Integers
    """Where each row's messages start among the contents."""
    contents: pa.Array

    @classmethod
    def of_conversations(cls, conversations: Sequence[Conversation | str]) -> "SimpleRows":
        shapes: list[Shape | None] = []
        contents: list[str] = []
        starts = [0]
        for each in conversations:
            shapes.append(None)
            if isinstance(each, Conversation) and each.tools is None:
                roles = bytes(map(_code_of, each.messages))
                if _OTHER not in roles:
                    shapes[-1] = Shape(roles, each.prompt_messages)
                    contents += [message["content"] for message in each.messages]
            starts.append(len(contents))
        return cls(shapes, np.array(starts), to_strings(contents))

    @classmethod
    def of_arrow(cls, lists: pa.Array, tools: pa.Array) -> "SimpleRows | None":
        """Without making a `Conversation` of each row. None if the column has no usual form."""
        if lists.null_count or tools.null_count < len(tools):
            return None
        if lists.type == JSON_TEXT:
            return cls._of_json(lists.flatten()[0].view(pa.binary()).to_pylist())
        is_list = isinstance(lists, pa.ListArray | pa.LargeListArray)
        if not is_list or not pa.types.is_struct(lists.type.value_type):
            return None
        messages = lists.flatten()
        fields = dict(zip(messages.type.names, messages.flatten(), strict=True))
        texts = {n for n, each in fields.items() if each.type in (pa.string(), pa.large_string())}
        form = next((form for form in _FORMS if texts.issuperset(form)), None)
        if form is None:
            return None
        role, contents = (fields.pop(name).cast(pa.large_string()) for name in form)
        found = pc.index_in(role, to_strings(list(_FORMS[form])))
        is_simple = valid_rows(found) & valid_rows(contents)
        for other in fields.values():
            is_simple &= ~valid_rows(other)
        codes = np.array(list(_FORMS[form].values()), np.uint8).take(to_numpy(found), mode="clip")
        roles = np.where(is_simple, codes, np.uint8(_OTHER)).tobytes()
        return cls._of_messages(roles, starts_of(lengths_of(lists)), contents)

    @classmethod
    def _of_json(cls, spelled: list[bytes]) -> "SimpleRows | None":
        for form, codes in _FORMS.items():
            with contextlib.suppress(msgspec.DecodeError, UnicodeError):
                rows = list(map(_decoder(form), spelled))
                messages = list(chain.from_iterable(rows))
                roles = bytes([codes[message.role] for message in messages])
                starts = starts_of(np.fromiter(map(len, rows), np.int64, len(rows)))
                return cls._of_messages(roles, starts, to_strings([m.content for m in messages]))
        return None

    @classmethod
    def _of_messages(cls, roles: bytes, starts: Integers, contents: pa.Array) -> "SimpleRows":
        """`roles` has a code for each message of the batch."""
        each_row = [roles[start:stop] for start, stop in pairwise(starts.tolist())]
        shapes = {
            row: Shape(row, 0) if row and _OTHER not in row else None for row in set(each_row)
        }
        return cls(list(map(shapes.__getitem__, each_row)), starts, contents)


@functools.cache
def _decoder(form: tuple[str, str]) -> Callable[[bytes], Any]:
    """Decodes a list of messages, and refuses one that has more than a usual role and a text."""
    fields: Any = {"role": Literal[tuple(_FORMS[form])], "content": str}
    names = dict(zip(fields, form, strict=True))
    message = msgspec.defstruct(
        "Message", fields.items(), rename=names, forbid_unknown_fields=True, gc=False
    )
    return msgspec.json.Decoder(list[message]).decode  # type: ignore[valid-type]


def _code_of(message: dict[str, object]) -> int:
    is_simple = len(message) == 2 and type(message.get("content")) is str
    return _CODES.get(str(message["role"]), _OTHER) if is_simple else _OTHER
