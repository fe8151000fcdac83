"""Writes a batch of conversations as texts: by splicing where it can, and else by the template."""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from tokshard.base.arrays import Integers, array_of, to_arrow, to_strings
from tokshard.base.chat_settings import ChatSettings
from tokshard.base.counts import Tally
from tokshard.base.rows import InputRows, Passage
from tokshard.engine.tokenizer import Tokenizer
from tokshard.errors import DataError, UsageError
from tokshard.examples.chat.control import ControlTokens
from tokshard.examples.chat.conversations import Conversation, check_answer, check_prompt
from tokshard.examples.chat.dropped import Dropped
from tokshard.examples.chat.limits import OverLimitError
from tokshard.examples.chat.simple import SimpleRows
from tokshard.examples.chat.splicing import Spliced, Splicer
from tokshard.examples.chat.template import ChatTemplate, Written
from tokshard.examples.chat.values import BadConversationError
from tokshard.options.job import RowOptions
from tokshard.shaping.kind import TooMuchTextError

SPLICES = True
"""Tests switch the fast layer off. That changes no token and no label."""
MOST_BYTES, MOST_BYTES_FOR_EACH_READ = 1 << 23, 4
"""The text that is made of one batch of rows."""
_RANGES = pa.list_(pa.int64())
_NOTHING = Written("", [], [])

Purpose = Literal["training", "ranking", "prompting"]
"""Only training has ranges with loss. Prompting needs no answer, and adds the generation prompt."""
ReadSome = Callable[[Integers], Sequence[Conversation | str]]
"""Gives the conversations at some indexes of a batch, or why they are bad rows."""


class WrittenBatch(NamedTuple):
    """The dictionaries are by a row's index."""

    passage: Passage
    faults: dict[int, str]
    dropped: dict[int, str]
    control_tokens: dict[int, str]

    def add_to_counts(self, rows: InputRows, tally: Tally) -> None:
        for name, found in (
            ("rows_with_dropped_content", self.dropped),
            ("rows_with_control_tokens", self.control_tokens),
        ):
            if indexes := sorted(found.keys() - self.faults.keys()):
                tally.count_rows(name, rows, indexes, found[indexes[0]])


class Writer:
    def __init__(
        self, options: RowOptions, tokenizer: Tokenizer, settings: ChatSettings, purpose: Purpose
    ) -> None:
        self._options = options
        self._check = check_prompt if purpose == "prompting" else check_answer
        loss_on = options.loss_on if purpose == "training" else "none"
        self._templates: dict[str, ChatTemplate | str] = {}
        for name in settings.templates:
            try:
                self._templates[name] = ChatTemplate(
                    name, settings, options, tokenizer, loss_on, prompts=purpose == "prompting"
                )
            except UsageError as error:
                if name == "default":
                    raise
                self._templates[name] = f"the row has tools, and for those {error}"
        default = self._templates.get("default")
        self.template = default if isinstance(default, ChatTemplate) else None
        self._special_tokens = ControlTokens(tokenizer.special_tokens)
        self._closing = settings.tokens.get("eos_token", "") if purpose == "ranking" else ""
        self._splicer = None
        if SPLICES and self.template and not self.template.renderer.compares_prefixes:
            self._splicer = Splicer(self.template, self._check)

    def write(self, rows: InputRows, conversations: Sequence[Conversation | str]) -> WrittenBatch:
        simple = SimpleRows.of_conversations(conversations) if self._splicer else None
        return self.write_lazily(rows, simple, lambda some: [conversations[i] for i in some])

    def write_lazily(
        self, rows: InputRows, simple: SimpleRows | None, read: ReadSome
    ) -> WrittenBatch:
        """Reads only what cannot be spliced. Raises TooMuchTextError for too many rows at once."""
        most_bytes = MOST_BYTES + MOST_BYTES_FOR_EACH_READ * rows.size if len(rows) > 1 else 1 << 62
        spliced, left, conversations = self._splice(len(rows), simple, read, most_bytes)
        written, faults = dict.fromkeys(left.tolist(), _NOTHING), {}
        for index, result in self._each(rows, left, conversations, most_bytes):
            if isinstance(result, str):
                faults[index] = result
            else:
                written[index] = result

        groups = [*spliced]
        if written:
            texts = to_strings([each.text for each in written.values()])
            ranges = array_of([each.loss for each in written.values()], _RANGES)
            groups.append(Spliced(left, texts, ranges, {}))
        text, loss = _in_order(groups)
        notes = {"loss": loss}
        if any(each.plain for each in written.values()):
            plain = [written.get(index, _NOTHING).plain for index in range(len(rows))]
            notes["plain"] = array_of(plain, _RANGES)

        dropped = {index: each.dropped for index, each in written.items() if each.dropped}
        for group in spliced:
            dropped |= group.dropped
        faults |= {i: why for i, each in dropped.items() if (why := self._why_bad(each))}
        return WrittenBatch(
            Passage([text], notes),
            faults,
            {index: each.what for index, each in dropped.items()},
            {i: repr(each.control_token) for i, each in written.items() if each.control_token},
        )

    def write_one(self, conversation: Conversation) -> Written:
        """Raises BadConversationError and OverLimitError."""
        if not self.template or conversation.is_text:
            self._check(conversation.messages)
            return self._joined(conversation)
        name = "tool_use" if conversation.tools else "default"
        template = self._templates.get(name, self.template)
        if isinstance(template, str):
            raise BadConversationError(template)
        conversation = template.renderer.fitted(conversation)
        self._check(conversation.messages)
        written = template.write(conversation)
        try:
            written.text.encode()
        except UnicodeError:
            raise BadConversationError("the template writes a lone surrogate") from None
        return written

    def _splice(
        self, count: int, simple: SimpleRows | None, read: ReadSome, most_bytes: int
    ) -> tuple[list[Spliced], Integers, Sequence[Conversation | str]]:
        """Also gives the indexes of the rows that are left, and their conversations."""
        spliced, left, splicer = [], np.arange(count), self._splicer
        if splicer and simple and (first := splicer.splice_simple(simple, most_bytes)):
            spliced.append(first)
            left = np.delete(left, first.rows)
        conversations = read(left) if len(left) else []
        if splicer and "tool_use" in self._templates:
            others = [e if isinstance(e, str) or not e.tools else "" for e in conversations]
        else:
            others = [*conversations]
        if splicer and (second := splicer.splice_others(others, most_bytes)):
            dropped = {int(left[row]): what for row, what in second.dropped.items()}
            spliced.append(second._replace(rows=left[second.rows], dropped=dropped))
            rest = np.delete(np.arange(len(left)), second.rows)
            left, conversations = left[rest], [conversations[row] for row in rest.tolist()]
        return spliced, left, conversations

    def _each(
        self,
        rows: InputRows,
        indexes: Integers,
        conversations: Sequence[Conversation | str],
        most_bytes: int,
    ) -> Iterator[tuple[int, Written | str]]:
        size = 0
        for index, conversation in zip(indexes.tolist(), conversations, strict=True):
            try:
                if isinstance(conversation, str):
                    raise BadConversationError(conversation)
                written = self.write_one(conversation)
            except (BadConversationError, RecursionError) as error:
                yield index, str(error)
                continue
            except OverLimitError as error:  # Not a bad row, as the next row may take as long.
                place = rows.bad_row(index, f"the chat template {error}")
                raise DataError(f"{place}. Give another with --chat-template.") from None
            if (size := size + len(written.text)) > most_bytes:
                raise TooMuchTextError(index / len(rows))
            yield index, written

    def _why_bad(self, dropped: Dropped) -> str | None:
        if dropped.is_convention or self._options.dropped_content == "allow":
            return None
        return (
            f"the chat template leaves out {dropped.what}. To write the conversation without that, "
            "pass --dropped-content allow"
        )

    def _joined(self, conversation: Conversation) -> Written:
        """For `--chat-template none`, and for a preference pair of texts."""
        messages = conversation.messages
        roles = [each.role for each in messages if isinstance(each.content, str) and not each.calls]
        if len(roles) < len(messages) or roles not in (["user"], ["user", "assistant"]):
            raise BadConversationError(
                "without a template, a row can only be one text as a prompt and one as an answer: "
                "no system prompt, history or list of messages"
            )
        text = "".join(each.content for each in messages).removesuffix(self._closing)
        start = 0 if self._options.loss_on == "all" else len(messages[0].content)
        tokens, plain = self._special_tokens, list[int]()
        token = tokens.first_in_text(text)
        if token and self.template and self._options.special_text is None:
            raise BadConversationError(
                f"the text spells {token!r}, so a template may have written it already. If so, "
                "pass --special-text match, and else --special-text plain"
            )
        if token and self._options.special_text != "match":
            _, plain = tokens.restored(tokens.hidden_in_text(text))
        has_more = conversation.tools or any(each.reasoning for each in messages)
        dropped = Dropped("the tools or the reasoning") if has_more else None
        return Written(text + self._closing, [start, len(text)], plain, dropped, token)


def _in_order(groups: list[Spliced]) -> tuple[pa.Array, pa.Array]:
    """The texts and the ranges with loss of all the rows."""
    _, text, loss, _ = groups[0]
    if len(groups) > 1:
        text = pa.concat_arrays([each.text for each in groups])
        loss = pa.concat_arrays([each.loss for each in groups])
    order = np.concatenate([each.rows for each in groups])
    if (np.diff(order) < 0).any():
        places = to_arrow(order.argsort())
        text, loss = text.take(places), loss.take(places)
    return text, loss
