"""`tokshard decode`: an output's documents as text again."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, takewhile

from tokshard.base.logs import warn
from tokshard.base.wording import some
from tokshard.engine.tokenizer import Tokenizer
from tokshard.errors import UsageError
from tokshard.examples import KINDS
from tokshard.inspect.unpacking import unpack
from tokshard.inspect.unpadded import checked_rows
from tokshard.output.manifest import Part
from tokshard.output.output import Output
from tokshard.shaping.kind import Kind
from tokshard.shaping.template import build_template


@dataclass(frozen=True)
class AddedTokens:
    """The ids that tokshard has put around each text of an output."""

    opening: list[int]
    between: list[int]
    """Those that divide the two texts of a pair."""
    closing: list[int]
    eos: list[int]
    """The EOS that follows the `closing` ids, or an empty list."""

    @classmethod
    def of(cls, output: Output, tokenizer: Tokenizer) -> "AddedTokens":
        settings = output.manifest.settings
        kind = next((each for each in KINDS if each.name == output.contents.kind), Kind)
        eos = [settings.token_ids["eos_id"]] if "eos_id" in settings.token_ids else []
        # A mix does not record whether its sources have the template's tokens.
        has_template = settings.options.get("special_tokens", True)
        if settings.chat.templates if settings.chat else kind.is_rendered:
            has_template = False  # The chat template has written them, as a part of the text.
            eos = eos if settings.chat and not _ends_turns(output, tokenizer, eos) else []
        template = build_template(
            tokenizer.post_processor, pair=kind.is_pair, special_tokens=has_template
        )
        opening = [slot.id for slot in takewhile(lambda slot: slot.text is None, template.slots)]
        closing = [*template.closing_ids]
        between = [*template.ids[len(opening) : len(template.ids) - len(closing)]]
        return cls(opening, between, closing, [] if closing[-1:] == eos else eos)

    @property
    def ending(self) -> list[int]:
        return self.closing + self.eos

    def removed_from(self, ids: list[int]) -> list[int]:
        """The same tokens elsewhere in a document stood in its text, and stay."""
        if ids[: len(self.opening)] == self.opening:
            ids = ids[len(self.opening) :]
        for last in filter(None, (self.eos, self.closing)):
            if ids[-len(last) :] == last:
                ids = ids[: -len(last)]
        for at in range(len(ids) if self.between else 0):
            if ids[at : at + len(self.between)] == self.between:
                return ids[:at] + ids[at + len(self.between) :]
        return ids


def _ends_turns(output: Output, tokenizer: Tokenizer, eos: list[int]) -> bool:
    """Whether the output's chat template writes this EOS itself."""
    chat = output.manifest.settings.chat
    assert chat
    spellings = ["eos_token", *filter(None, map(tokenizer.id_to_token, eos))]
    return any(each in template for template in chat.templates.values() for each in spellings)


def decode_documents(
    location: str, split: str | None = None, tokenizer_name: str | None = None
) -> Iterator[dict[str, str]]:
    """Each document's `text` and further passages, with its `source` and `split` if it has any."""
    output = Output.open(location)
    splits = list(dict.fromkeys(part.split for part in output.manifest.parts)) or ["train"]
    if split is not None and split not in splits:
        raise UsageError(
            f"{output.folder.location} has no split {split!r}. Choose from {some(splits, 10)}."
        )
    if not output.complete:
        warn(f"{output.folder.location} is incomplete, so these are only its documents so far.")
    if not output.parts():
        return
    if (file := output.find_tokenizer(tokenizer_name)) is None:
        raise UsageError(
            f"{output.folder.location} has no copy of its tokenizer. Pass it with -t, or copy the "
            "output's .state folder too."
        )
    tokenizer = Tokenizer(file)
    added = AddedTokens.of(output, tokenizer)

    def text_of(ids: list[int]) -> str:
        return tokenizer.decode(added.removed_from(ids), skip_special_tokens=False)

    for name, parts in groupby(output.parts(), lambda part: part.split):
        if split not in (None, name):
            continue
        for passages, source in _documents(output, list(parts), added):
            texts = {_key_of(column): text_of(ids) for column, ids in passages.items()}
            document = {"text": next(iter(texts.values()))} | texts
            document |= {} if source is None else {"source": source}
            yield document | ({"split": name} if len(splits) > 1 else {})


def _documents(
    output: Output, parts: list[Part], added: AddedTokens
) -> Iterator[tuple[dict[str, list[int]], str | None]]:
    """Each document's ids by their column, and the name of its source."""
    if not output.contents.packed:
        for part in parts:
            yield from ((row.passages, row.source) for row in checked_rows(output, part))
        return
    sources = dict(enumerate(output.manifest.sources))
    for document in unpack(output, parts, added.ending):
        yield {"input_ids": document.ids}, document.origin and sources.get(document.origin[0])


def _key_of(column: str) -> str:
    return {"input_ids": "text", "labels": "target"}.get(column, column.removesuffix("_ids"))
