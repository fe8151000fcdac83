"""Gets ready what the workers need for a round of the cleaning."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from tokshard.engine.spelling import SPACE, spell_tokens
from tokshard.engine.tokenizer import Tokenizer
from tokshard.output.manifest import Part
from tokshard.output.output import Output
from tokshard.stages.mix.cleaning.rounds import positions_of
from tokshard.stages.mix.cleaning.rows import WindowShape
from tokshard.stages.mix.cleaning.signing import Passages, Wording
from tokshard.stages.mix.cleaning.verdicts import Context
from tokshard.stages.mix.cleaning.words import Speller, Texts
from tokshard.stages.mix.cleaning.work import Cleaner
from tokshard.stages.mix.documents import DocumentReader
from tokshard.stages.mix.plan import MixPlan
from tokshard.stages.mix.sources import Source
from tokshard.storage.folder import Folder


def cleaner_for(
    plan: MixPlan,
    folder: Folder,
    readers: list[DocumentReader],
    benchmarks: list[Source],
    tokenizer: Tokenizer,
) -> Cleaner:
    """`readers` are those of the sources."""
    assert plan.cleaning
    context = Context(folder, plan.cleaning, positions_of(plan))
    if [each.step for each in plan.cleaning.rounds[-1:]] != ["signed"]:
        return Cleaner(context, readers)

    spellings = spell_tokens(tokenizer)
    outputs = [reader.output for reader in readers] + [each.output for each in benchmarks]
    for settings in (plan.settings, *(output.manifest.settings for output in outputs)):
        for id in settings.token_ids.values():  # An EOS or a pad is no word, however it is spelled.
            if id < len(spellings):
                spellings[id] = SPACE
    wording = partial(_wording, tokenizer, spellings, Speller.of(spellings))
    passages = [
        (wording(each.output, None), partial(_ids, each.for_workers(), each.planned.parts))
        for each in benchmarks
    ]
    wordings = [wording(each.output, _window_shape(each)) for each in readers]
    return Cleaner(context, readers, wordings, Passages(passages) if passages else None)


def _wording(
    tokenizer: Tokenizer,
    spellings: list[bytes],
    speller: Speller,
    output: Output,
    windows: WindowShape | None,
) -> Wording:
    settings, divide_turns = output.manifest.settings, None
    if settings.chat and settings.chat.templates:
        from tokshard.stages.mix.cleaning.turns import Turns  # Jinja2 is slow to import.

        variables = settings.options.get("chat_variables")
        divide_turns = Turns.learn(tokenizer, spellings, settings.chat, variables).words_of
    return Wording(
        speller=speller, unknown_id=tokenizer.unk_id, windows=windows, divide_turns=divide_turns
    )


def _window_shape(reader: DocumentReader) -> WindowShape | None:
    if not reader.joins_windows:
        return None
    settings = reader.output.manifest.settings
    closing, eos = reader.contents.closing_ids, reader.recipe.compared_form.eos
    options = settings.resolved or settings.options
    opening = len(reader.contents.template_ids) - len(closing)
    gains_eos = eos is not None and closing[-1:] != [eos]
    return WindowShape(
        stride=options.get("stride") or 0,
        runs_backwards=options.get("truncation_side") == "left",
        template_tokens=None if options.get("pair_column") else (opening, len(closing) + gains_eos),
    )


def _ids(benchmark: Output, parts: list[Part]) -> Iterator[Texts]:
    for part in parts:
        benchmark.check_files(part.files)
        yield from map(Texts.of_lists, benchmark.read_ids(part, np.dtype(np.int32)))
