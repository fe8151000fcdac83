"""The options of `tokshard mix`, but for those in `common.py`."""

import os
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from tokshard.options.common import FinishingOptions, OutputPath
from tokshard.options.declaring import CHOOSING, INPUT, LABELS, OUTPUT, Option, declared
from tokshard.options.values import location, share, token_count

Source = tuple[str, float | None]
"""An output of `run`, and its weight."""


def sources(value: Any) -> tuple[Source, ...]:
    """From a mapping to weights, or from one or more of `PATH`, `PATH=WEIGHT` and pairs."""
    if isinstance(value, Mapping):
        value = list(value.items())
    parsed = tuple(map(_source, value if isinstance(value, list | tuple) else [value]))
    if not parsed:
        raise ValueError("name at least one source")
    if len({weight is None for _, weight in parsed}) > 1:
        raise ValueError("give a weight to every source, or to none")
    return parsed


def locations(value: Any) -> tuple[str, ...]:
    several = value if isinstance(value, list | tuple) else [value]
    return tuple(dict.fromkeys(map(location, several)))


def _source(item: Any) -> Source:
    if isinstance(item, list | tuple) and len(item) == 2:
        return location(item[0]), None if item[1] is None else _weight(item[1])
    path, equals, weight = (whole := location(item)).rpartition("=")
    if equals and path and "/" not in weight and not os.path.exists(whole):
        return path, _weight(weight)
    return whole, None


def _weight(value: Any) -> float:
    try:
        weight = float(str(value).strip().removesuffix("%"))
    except ValueError:
        weight = 0
    if not 0 < weight < float("inf"):
        raise ValueError(f"a weight is a number above 0, and {value!r} is none")
    return weight


# fmt: off
class Mix(FinishingOptions, frozen=True, kw_only=True):
    """How to make a training set of tokenized outputs. The fields are the flags of `tokshard mix`.

        mix = tokshard.Mix(sources={"web": 60, "code": 40}, output="set", holdout="0.5%")
    """

    sources: Annotated[tuple[Source, ...], Option(INPUT,
        "Outputs of run, each as PATH or PATH=WEIGHT.", parse=sources)]
    max_tokens: Annotated[int | None, Option(INPUT,
        "The training split's size, such as 500M or 2B. Default: all that the sources allow.",
        shapes=True, parse=token_count, least=1)] = None
    max_epochs: Annotated[float, Option(INPUT,
        "How often a source may repeat.", shapes=True, metavar="X", least=1e-9, most=1e6)] = 1.0
    holdout: Annotated[float | None, Option(INPUT,
        "The share of the documents that become the split 'validation', such as 0.5%.",
        shapes=True, metavar="SHARE", parse=share, least=0, most=0.999999)] = None
    after: Annotated[str | None, Option(INPUT,
        "Take only what this set, and those that it came after, have left.",
        metavar="SET", parse=location)] = None
    balance: Annotated[str | None, Option(INPUT,
        "Divide each source's quota among the values of this kept column.",
        shapes=True, metavar="COLUMN")] = None
    balance_power: Annotated[float, Option(INPUT,
        "A value's share goes as its tokens to this power: 1 keeps the shares, 0 evens them.",
        shapes=True, metavar="P", least=0, most=1)] = 0.5
    shuffle: Annotated[bool, Option(INPUT,
        "Shuffle all documents, instead of keeping the sources' order.", shapes=True)] = True
    seed: Annotated[int, Option(INPUT,
        "Decides the order, and which documents a part of an epoch takes.",
        shapes=True, least=0, most=2**64 - 1)] = 0

    dedup: Annotated[Literal["exact", "near"] | None, Option(CHOOSING,
        "Remove the later copies of a document: those with equal ids, or also similar ones.",
        shapes=True)] = None
    similarity: Annotated[float, Option(CHOOSING,
        "For --dedup near: the share of their runs of five words that two copies both have.",
        shapes=True, metavar="S", parse=share, least=0.1, most=1)] = 0.8
    dedup_scope: Annotated[Literal["all", "source"], Option(CHOOSING,
        "Look for copies in all the sources, or within each.", shapes=True)] = "all"
    exclude: Annotated[tuple[str, ...], Option(CHOOSING,
        "Remove the training documents that hold a row of this output of run, such as a "
        "benchmark's questions. May be given several times.",
        metavar="OUTPUT", parse=locations)] = ()

    loss_on: Annotated[Literal["assistant", "last", "all"] | None, Option(LABELS,
        "'all' gives every token of a conversation loss. Default: as in the sources.",
        shapes=True)] = None

    output: OutputPath
    part_tokens: Annotated[int | None, Option(OUTPUT,
        "The size of a part. Default: a sixteenth of the split, from 4M to 256M; "
        "for megatron, the whole split.", shapes=True, parse=token_count, least=1)] = None

    # fmt: on

    def places_read(self) -> list[str]:
        return [*(path for path, _ in self.sources), *self.exclude, *filter(None, [self.after])]


MIX_FIELDS = declared(Mix)
