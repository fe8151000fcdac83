"""The engine of another build of tokshard on one core, in turn with this one's."""

import argparse
import sys
from functools import partial
from pathlib import Path

from engines import trial
from harness import medians, print_head, print_row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", type=Path, help="the interpreter that has the other build")
    parser.add_argument("corpora", nargs="+", type=Path, help="Parquet files with a text column")
    parser.add_argument("-t", "--tokenizers", nargs="+", required=True)
    parser.add_argument("--repeats", type=int, default=5, help="trials behind each median")
    options = parser.parse_args()

    def speed(python: Path, tokenizer: Path, corpus: Path, checksums: set[int]) -> float:
        result = trial("tokshard", tokenizer, corpus, 1000, python=python)
        checksums.add(result["checksum"])
        if len(checksums) > 1:
            sys.exit(f"error: the two builds give different ids for {corpus}")
        return float(result["mb_per_second"])

    builds = {"this build": Path(sys.executable), "the other": options.python}
    print(f"MB/s. Medians of {options.repeats} trials.\n")
    print_head("tokenizer", "corpus", *builds, "this to the other", labels=2)
    for source in options.tokenizers:
        for corpus in options.corpora:
            cell = partial(speed, tokenizer=source, corpus=corpus, checksums=set())
            ours, other = medians(
                {name: partial(cell, builds[name]) for name in builds}, options.repeats
            ).values()
            name = Path(source).name.split(".json")[0]
            print_row(name, corpus.stem, f"{ours:.0f}", f"{other:.0f}", f"{ours / other:.2f}")


if __name__ == "__main__":
    main()
