"""Record batches to the files of a part, and back. `base/part_formats.py` lists them."""

from importlib import import_module

from tokshard.base.part_formats import PART_FORMATS
from tokshard.output.formats.base import Batches, Sink, Vocabulary

__all__ = ["Batches", "Sink", "Vocabulary", "sink_for"]


def sink_for(format: str, vocabulary: Vocabulary | None = None) -> Sink:
    module, _, name = PART_FORMATS[format].sink.rpartition(".")
    kind = getattr(import_module(f"{__name__}.{module}"), name)
    sink: Sink = kind(PART_FORMATS[format], vocabulary or Vocabulary())
    return sink
