"""The options of `tokshard mix`. Those that it shares with `run` are declared in `job.py`."""

import os
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec

from tokshard.options.declaring import Checked, Option, declared
from tokshard.options.job import FIELDS, INPUT, OUTPUT, TOKENS, check_ranks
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


def _as_in_run(name: str) -> Option:
    return FIELDS[name].option


# fmt: off
class Mix(msgspec.Struct, frozen=True, kw_only=True, metaclass=Checked):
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
    shuffle: Annotated[bool, Option(INPUT,
        "Shuffle all documents, instead of keeping the sources' order.", shapes=True)] = True
    seed: Annotated[int, Option(INPUT,
        "Decides the order, and which documents a part of an epoch takes.",
        shapes=True, least=0, most=2**64 - 1)] = 0

    max_length: Annotated[int | None, Option(TOKENS,
        "The most tokens in a row.", shapes=True, least=1, most=2**31 - 1)] = None
    pack: Annotated[Literal["concat", "best-fit"] | None, _as_in_run("pack")] = None
    padding: Annotated[Literal["none", "longest", "max-length"] | None, Option(TOKENS,
        "How rows are padded. Default: only packed rows are.", shapes=True)] = None
    pad_token: Annotated[str | None, _as_in_run("pad_token")] = None
    pad_id: Annotated[int | None, _as_in_run("pad_id")] = None
    batch_size: Annotated[int, _as_in_run("batch_size")] = 1000
    eos: Annotated[str | None, _as_in_run("eos")] = None
    eos_id: Annotated[int | None, _as_in_run("eos_id")] = None

    output: Annotated[str, _as_in_run("output")]
    format: Annotated[str, _as_in_run("format")] = "parquet"
    part_tokens: Annotated[int | None, Option(OUTPUT,
        "The size of a part. Default: a sixteenth of the split, from 4M to 256M; "
        "for megatron, the whole split.", shapes=True, parse=token_count, least=1)] = None

    strict: Annotated[bool, _as_in_run("strict")] = False
    restart: Annotated[bool, _as_in_run("restart")] = False
    time_limit: Annotated[float | None, _as_in_run("time_limit")] = None
    workers: Annotated[int | None, _as_in_run("workers")] = None
    rank: Annotated[int | None, _as_in_run("rank")] = None
    world_size: Annotated[int | None, _as_in_run("world_size")] = None
    lease: Annotated[bool, _as_in_run("lease")] = False
    dask: Annotated[str | None, _as_in_run("dask")] = None
    json: Annotated[bool, _as_in_run("json")] = False
    quiet: Annotated[bool, _as_in_run("quiet")] = False
    log_file: Annotated[str | None, _as_in_run("log_file")] = None
    # fmt: on

    def __post_init__(self) -> None:
        check_ranks(self.rank, self.world_size, restart=self.restart)

    def places_read(self) -> list[str]:
        return [path for path, _ in self.sources]


MIX_FIELDS = declared(Mix)
