"""Measures tokshard beside its peers, alternating them in one run, and prints Markdown tables."""

import argparse
import platform
import re
import sys
import tempfile
from pathlib import Path

import chats
import choosing
import cleaning
import engines
import jobs
import layouts
import mixing
from harness import Setting

from tokshard import TokshardError
from tokshard.engine.files import read_tokenizer
from tokshard.runner.cpus import usable_cpus

SECTIONS = {
    "engines": engines.measure,
    "other-text": engines.other_text,
    "sentences": engines.sentences,
    "job": jobs.against_peers,
    "layouts": layouts.measure,
    "choosing": choosing.measure,
    "chat": chats.measure,
    "mix": mixing.measure,
    "cleaning": cleaning.measure,
    "formats": jobs.formats,
    "scaling": jobs.scaling,
    "memory": jobs.memory,
    "start-up": jobs.start_up,
}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("scripts/benchmark.sh", description=__doc__)
    parser.add_argument(
        "corpora", nargs="+", type=Path, help="Parquet files with a text column, prose first"
    )
    parser.add_argument(
        "-t", "--tokenizers", nargs="+", required=True, help="whole jobs use the first"
    )
    parser.add_argument(
        "--chat-models", nargs="+", type=Path, default=[], help="folders, each with a chat template"
    )
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    parser.add_argument("--peers", nargs="+", choices=engines.PEERS, default=engines.PEERS)
    parser.add_argument("--repeats", type=int, default=5, help="trials behind each figure")
    parser.add_argument("--batch-rows", type=int, default=1000, help="rows in a call to an engine")
    parser.add_argument("--chart", type=Path, help="draw the engines' speeds in this file")
    options = parser.parse_args()
    for corpus in options.corpora:
        if not corpus.is_file():
            parser.error(f"{corpus} is not a file")
    return options


def plain_copy(source: str, folder: Path) -> Path:
    """The peers read neither gzip nor Hub names."""
    path = folder / (re.sub(r"(\.json)?(\.gz)?$", "", Path(source).name) + ".json")
    path.write_bytes(read_tokenizer(source).data)
    return path


def machine() -> str:
    listing = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", listing.read_text()) if listing.exists() else None
    processor = model[1] if model else platform.machine()
    return f"{processor}, {usable_cpus()} CPUs, Python {platform.python_version()}"


def main() -> None:
    options = parse()
    with tempfile.TemporaryDirectory(prefix="tokshard-benchmark-") as name:
        setting = Setting(
            corpora=[corpus.absolute() for corpus in options.corpora],
            tokenizers=[plain_copy(source, Path(name)) for source in options.tokenizers],
            chat_models=options.chat_models,
            peers=options.peers,
            repeats=options.repeats,
            batch_rows=options.batch_rows,
            chart=options.chart,
            scratch=Path(name),
        )
        print(f"{machine()}. Medians of {options.repeats} trials.")
        for section in options.only:
            print(f"\n## {section}\n", flush=True)
            SECTIONS[section](setting)


if __name__ == "__main__":
    try:
        main()
    except TokshardError as error:
        sys.exit(f"error: {error}")
