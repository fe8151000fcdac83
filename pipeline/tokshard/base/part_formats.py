"""The formats of an output's parts, and what the rest of the code may know of each."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class PartFormat:
    sink: str
    """The class in `tokshard.output.formats` that writes and reads it, as "module.Class"."""
    suffixes: tuple[str, ...]
    """A part is one file for each of these."""
    ids_only: bool = False
    """It stores ids and no other column, so it takes neither padding nor packing."""
    index_columns: tuple[str, ...] = ()
    """Columns that it takes besides the ids, for its index."""
    prefers_one_part: bool = False
    """Its trainer reads several parts worse than one, so `mix` writes one for each split."""
    least_tokens: int = 0
    """Its trainer aborts on a part that does not fill a batch, which is usually this large."""
    how_to_read: str = 'dataset = datasets.load_dataset("path/to/this/folder", split="train")'
    """For the dataset card: a line of Python or, where `datasets` cannot read it, a sentence."""


PART_FORMATS = {
    "parquet": PartFormat(sink="parquet.ParquetSink", suffixes=(".parquet",)),
    "arrow": PartFormat(sink="arrow.ArrowSink", suffixes=(".arrow",)),
    "megatron": PartFormat(
        sink="bare.megatron.MegatronSink",
        suffixes=(".bin", ".idx"),
        ids_only=True,
        how_to_read="`prefixes.txt` names the pair of files to give Megatron as its data path.",
        prefers_one_part=True,
    ),
    "llmc": PartFormat(
        sink="bare.llmc.LlmcSink",
        suffixes=(".bin", ".ends"),
        ids_only=True,
        how_to_read="llm.c and modded-nanogpt read `data/*.bin`.",
        least_tokens=1 << 19,
    ),
    "nanotron": PartFormat(
        sink="bare.nanotron.NanotronSink",
        suffixes=(".ds", ".ds.index", ".ds.metadata"),
        ids_only=True,
        how_to_read="nanotron and datatrove read the folder `data`. An id takes {id_bytes} bytes.",
    ),
    "olmo": PartFormat(
        sink="bare.olmo.OlmoSink",
        suffixes=(".npy", ".csv.gz"),
        ids_only=True,
        index_columns=("source_file", "source_row"),
        how_to_read="OLMo reads `data/*.npy`, and must be told that an id takes {id_bytes} bytes.",
    ),
}
