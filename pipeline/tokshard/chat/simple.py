"""Picks out the conversations that may be spliced: messages of a role and a text, and no tools."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokshard.chat.conversations import SHAREGPT_ROLES, Conversation
from tokshard.tables.arrays import Integers, lengths_of, starts_of, to_numpy, to_strings, valid_rows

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
        """Without a Python object for each message. None if the column has no usual type."""
        is_list = isinstance(lists, pa.ListArray | pa.LargeListArray)
        if not is_list or lists.null_count or not pa.types.is_struct(lists.type.value_type):
            return None
        if tools.null_count < len(tools):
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
        roles, starts = (
            np.where(is_simple, codes, np.uint8(_OTHER)).tobytes(),
            starts_of(lengths_of(lists)),
        )
        each_row = list(
            map(roles.__getitem__, map(slice, starts[:-1].tolist(), starts[1:].tolist()))
        )
        shapes = {
            row: Shape(row, 0) if row and _OTHER not in row else None for row in set(each_row)
        }
        return cls(list(map(shapes.__getitem__, each_row)), starts, contents)


def _code_of(message: dict[str, object]) -> int:
    is_simple = len(message) == 2 and type(message.get("content")) is str
    return _CODES.get(str(message["role"]), _OTHER) if is_simple else _OTHER
