"""Brings sources into line on how a document begins and ends, or refuses those that disagree."""

from itertools import pairwise

import numpy as np

from tokshard.base.arrays import flat_values
from tokshard.engine.tokenizer import Tokenizer
from tokshard.errors import UsageError
from tokshard.examples.conversation import ends_last_answer
from tokshard.options.job import RowOptions
from tokshard.options.mix import Mix
from tokshard.shaping.conflicts import refuse
from tokshard.shaping.special import configured_eos, find_eos
from tokshard.shaping.template import build_template
from tokshard.stages.mix.sources import Source

_PLACES = ("prompt_length", "start_positions")
"""Columns that point into a row's ids, which must therefore stay as they are."""


def refuse_disagreement(mix: Mix, sources: list[Source], tokenizer: Tokenizer) -> None:
    for source in sources:
        _refuse_unreadable(source)
        _refuse_cutting_pairs(mix, source)
    if fixed := _with_places(sources):
        _refuse_moving_tokens(mix, fixed, sources)
    _refuse_different_templates([each for each in sources if each.has_chat_template])
    _refuse_missing_bos(sources, tokenizer)


def shared_eos(mix: Mix, sources: list[Source], tokenizer: Tokenizer) -> int | None:
    """The token that ends the set's documents. None if that is left to the sources' templates."""
    if _with_places(sources):
        return None
    recorded = {each.settings.token_ids.get("eos_id") for each in sources}
    if mix.eos == "none" and mix.eos_id is None:
        return recorded.pop() if len(recorded) == 1 else None
    if (chosen := find_eos(tokenizer, mix)) is not None:
        return chosen
    by_ending = {_last_id(each): each.name for each in sources}
    by_ending.pop(None, None)
    if len(by_ending) > 1:
        told = " and ".join(
            f"{tokenizer.id_to_token(id or 0)!r} in {n}" for id, n in by_ending.items()
        )
        raise UsageError(
            f"documents end in {told}. Tokenize all with one --eos. Or pass --eos here, to add "
            "that token where it is missing, or --eos none to leave them as they are."
        )
    has_open_text = any(_is_open(each, mix, tokenizer) for each in sources)
    if by_ending:
        return next(iter(by_ending)) if has_open_text or recorded != {None} else None
    return configured_eos(tokenizer, mix.joined_by) if mix.joined_by and has_open_text else None


def _with_places(sources: list[Source]) -> Source | None:
    return next((s for s in sources if any(name in s.contents.columns for name in _PLACES)), None)


def _refuse_moving_tokens(mix: Mix, fixed: Source, sources: list[Source]) -> None:
    kind = fixed.contents.kind
    for each in sources:
        refuse(
            each.contents.kind != kind,
            f"the rows of {fixed.name} are of the kind {kind!r}, and those of {each.name} of the "
            f"kind {each.contents.kind!r}. No trainer takes both, so mix them apart.",
        )
        refuse(
            each.contents.padding == "left" and "start_positions" in each.contents.columns,
            f"{each.name} is padded on the left, and its answers' positions count that padding. "
            "Tokenize it with --padding none.",
        )
    flags = {
        mix.joined_by: True,
        "--max-length": mix.max_length,
        "--padding": mix.padding not in (None, "none"),
        "--eos": mix.eos not in (None, "none") or mix.eos_id is not None,
    }
    for flag, is_given in flags.items():
        refuse(
            bool(flag and is_given),
            f"{flag} cannot go with {fixed.name}, whose rows are of the kind {kind!r} and must "
            "stay as `run` has made them. Drop it.",
        )


def _refuse_cutting_pairs(mix: Mix, source: Source) -> None:
    """A mix cuts a row's end, where a pair would lose all of its second text."""
    if source.contents.kind == "pair" and mix.max_length and not mix.pack:
        cut_at = source.option("max_length")
        refuse(
            not cut_at or cut_at > mix.max_length,
            f"the rows of {source.name} are pairs of texts, and a mix cannot share a cut between "
            f"the two. Pass --max-length {mix.max_length} to its `run`.",
        )


def _last_id(source: Source) -> int | None:
    """The token that `run` has put at the end of each row."""
    return source.settings.token_ids.get("eos_id", [None, *source.contents.closing_ids][-1])


def _is_open(source: Source, mix: Mix, tokenizer: Tokenizer) -> bool:
    """Whether its rows lack an end. A conversation needs one only where rows are joined."""
    if _last_id(source) is not None:
        return False
    if not source.has_chat_template or not (chat := source.settings.chat):
        return True
    options = RowOptions(chat_variables=source.option("chat_variables"))
    return bool(mix.joined_by) and not ends_last_answer(chat, options, tokenizer)


def _refuse_unreadable(source: Source) -> None:
    lacks = None
    if source.contents.ids_column not in source.contents.columns:
        lacks = "input_ids"
    elif source.output.manifest.counts.padding_tokens and not source.contents.length_column:
        lacks = "attention_mask"
    if lacks:
        raise UsageError(
            f"{source.planned.location} has no {lacks}, without which its documents cannot be "
            "read. Make it again, with that among its --columns."
        )


def _refuse_different_templates(sources: list[Source]) -> None:
    chats = [(each.name, each.settings.chat) for each in sources if each.settings.chat]
    for (name, chat), (other_name, other) in pairwise(chats):
        names = chat.tokens.keys() & other.tokens.keys()
        tokens_differ = any(chat.tokens[each] != other.tokens[each] for each in names)
        if tokens_differ or chat.templates["default"] != other.templates["default"]:
            raise UsageError(
                f"{name} and {other_name} have different chat templates, or different tokens in "
                "them, so a model would learn two formats. Tokenize both with one --chat-template."
            )


def _refuse_missing_bos(sources: list[Source], tokenizer: Tokenizer) -> None:
    """A chat template may leave the BOS out, since that is then the model's own convention."""
    template = build_template(tokenizer.post_processor, pair=False, special_tokens=True)
    if len(template.ids) == len(template.closing_ids):
        return
    bos = template.ids[0]
    openers = {each.name: _begins_with(bos, each) for each in sources}
    having = [name for name, has_bos in openers.items() if has_bos]
    for each in sources:
        if having and openers[each.name] is False and not each.has_chat_template:
            raise UsageError(
                f"the documents of {having[0]} begin with {tokenizer.id_to_token(bos)!r}, and "
                f"those of {each.name} do not. Tokenize both with --no-special-tokens, or neither."
            )


def _begins_with(bos: int, source: Source) -> bool | None:
    """By the source's first rows, if the tokenizer has not put it there. None if it has no rows."""
    if source.contents.template_ids[:1] == [bos]:
        return True
    for part in source.planned.parts:
        source.output.check_files(part.files)
        for batch in source.output.read(part, [source.contents.ids_column]):
            return bool(np.count_nonzero(flat_values(batch[0]) == bos) >= len(batch))
    return None
