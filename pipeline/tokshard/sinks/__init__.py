"""Record batches to the files of a part, and back. A module for each format."""

from tokshard.sinks.base import Sink

__all__ = ["Sink", "sink_for"]


def sink_for(format: str, id_limit: int | None = None) -> Sink:
    """`id_limit` is one more than the tokenizer's largest id. Only writing has a use for it."""
    if format == "megatron":
        from tokshard.sinks.megatron import MegatronSink

        return MegatronSink(id_limit)
    if format == "arrow":
        from tokshard.sinks.arrow import ArrowSink

        return ArrowSink()
    from tokshard.sinks.parquet import ParquetSink

    return ParquetSink()
