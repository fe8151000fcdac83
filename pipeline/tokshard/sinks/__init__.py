"""Record batches to the files of a part, and back. `tables/formats.py` lists the formats."""

from importlib import import_module

from tokshard.sinks.base import Sink
from tokshard.tables.formats import PART_FORMATS

__all__ = ["Sink", "sink_for"]


def sink_for(format: str, id_limit: int | None = None) -> Sink:
    """`id_limit` is one more than the tokenizer's largest id. Only writing has a use for it."""
    module, _, name = PART_FORMATS[format].sink.partition(".")
    sink: Sink = getattr(import_module(f"{__name__}.{module}"), name)(
        PART_FORMATS[format], id_limit
    )
    return sink
