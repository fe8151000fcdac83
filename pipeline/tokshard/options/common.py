"""The options that `run` and `mix` have in common."""

from typing import Annotated, Literal

import msgspec

from tokshard.base.columns import INT32_MAX
from tokshard.base.part_formats import PART_FORMATS
from tokshard.errors import UsageError
from tokshard.options.declaring import CHECKS, OUTPUT, RUNNING, TOKENS, Checked, Option
from tokshard.options.values import duration, location

# fmt: off
OutputPath = Annotated[str, Option(OUTPUT,
    "The output folder, or its URL on an object store.",
    short="-o", metavar="PATH", parse=location)]


class RunnerOptions(msgspec.Struct, frozen=True, kw_only=True, metaclass=Checked):
    """All that the runner knows of a job: where it writes, and how its tasks are run."""

    output: OutputPath = ""
    strict: Annotated[bool, Option(CHECKS,
        "Fail if there is any warning, and leave no manifest.")] = False

    restart: Annotated[bool, Option(RUNNING,
        "Discard what the output holds and start over.")] = False
    time_limit: Annotated[float | None, Option(RUNNING,
        "Stop cleanly after this long, such as 50m.", metavar="TIME", parse=duration)] = None

    workers: Annotated[int | None, Option(RUNNING,
        "Worker processes. Default: the CPUs that this process may use.", least=1)] = None
    rank: Annotated[int | None, Option(RUNNING,
        "Which of the ranks this run is, from 0.", least=0)] = None
    world_size: Annotated[int | None, Option(RUNNING,
        "How many ranks share the output.", least=1)] = None
    lease: Annotated[bool, Option(RUNNING,
        "Hold the output by a lease, on a mount that has no locks and may lose appends.")] = False
    dask: Annotated[str | None, Option(RUNNING,
        "Run the shards on the Dask scheduler at this address.", metavar="ADDRESS")] = None

    json: Annotated[bool, Option(RUNNING,
        "Print the summary on stdout, as one JSON object.")] = False
    quiet: Annotated[bool, Option(RUNNING, "Print only warnings and errors.")] = False
    log_file: Annotated[str | None, Option(RUNNING,
        "Append a detailed log to this file.", metavar="PATH", parse=location)] = None
    # fmt: on

    def places_read(self) -> list[str]:
        """The paths, globs and URLs that the job reads."""
        return []

    def __post_init__(self) -> None:
        rank, world_size = self.rank, self.world_size
        if (rank is None) != (world_size is None):
            raise UsageError("--rank and --world-size go together. Give both or neither.")
        if rank is not None and self.restart:
            raise UsageError(
                "--restart cannot go with --rank, since each rank would discard the others' work. "
                "Run once with --restart --time-limit 0 and no rank, then start the ranks."
            )
        if rank is not None and world_size is not None and rank >= world_size:
            raise UsageError(
                f"--rank counts from 0, so with --world-size {world_size} "
                f"it is at most {world_size - 1}, not {rank}."
            )


# fmt: off
class FinishingOptions(RunnerOptions, frozen=True, kw_only=True):
    """The last steps of every row: its EOS, its length, padding or packing, and the format."""

    max_length: Annotated[int | None, Option(TOKENS,
        "The most tokens in a row.", shapes=True, least=1, most=INT32_MAX)] = None
    padding: Annotated[Literal["none", "longest", "max-length"] | None, Option(TOKENS,
        "How rows are padded. Default: packed rows only by concat, others as the tokenizer says.",
        shapes=True)] = None
    pad_token: Annotated[str | None, Option(TOKENS,
        "The token to pad with. Default: the tokenizer's pad token, else EOS.",
        shapes=True, metavar="TOKEN")] = None
    pad_id: Annotated[int | None, Option(TOKENS,
        "The token to pad with, by its id.", shapes=True, least=0)] = None
    batch_size: Annotated[int, Option(TOKENS,
        "The rows that 'longest' pads together.", shapes=True, least=1, most=2**63 - 1)] = 1000
    eos: Annotated[str | None, Option(TOKENS,
        "A token to end each document with, 'auto' for the model's, or 'none'. Default: the "
        "model's where documents would run together.",
        shapes=True, metavar="TOKEN")] = None
    eos_id: Annotated[int | None, Option(TOKENS,
        "The token to end each document with, by its id.", shapes=True, least=0)] = None
    pack: Annotated[Literal["concat", "best-fit"] | None, Option(TOKENS,
        "Pack documents into rows of --max-length.", shapes=True)] = None
    format: Annotated[str, Option(OUTPUT,
        "The format of the parts.", shapes=True, choices=tuple(PART_FORMATS))] = "parquet"

    @property
    def joined_by(self) -> str | None:
        """The flag, if any, because of which only a token can tell where a document ends."""
        if self.pack:
            return "--pack"
        return f"--format {self.format}" if PART_FORMATS[self.format].ids_only else None

    @property
    def pads_packed_rows(self) -> bool:
        """`concat` pads only its last row, to give all one length. `best-fit` would pad most."""
        if self.padding is None:
            return self.pack == "concat"
        return bool(self.pack) and self.padding != "none"
