"""The engine of another build of tokshard on one core, in turn with this one's."""

import argparse
import sys
import tempfile
from functools import partial
from pathlib import Path

import engine_texts
from engines import CASES, Trial, best_speeds, trial
from harness import print_head, print_row


def compare(other: Path, tokenizer: Path, texts: engine_texts.Texts, repeats: int) -> list[str]:
    checksums = set()

    def checked(python: Path) -> Trial:
        result = trial("tokshard", tokenizer, texts, 1000, python=python)
        checksums.add(result.checksum)
        if len(checksums) > 1:
            sys.exit(f"error: the two builds give different ids for {texts.name}")
        return result

    trials = {"ours": partial(checked, Path(sys.executable)), "other": partial(checked, other)}
    ours, theirs = best_speeds(trials, repeats).values()
    return [f"{theirs[case]:.0f} ({theirs[case] / ours[case]:.2f})" for case in CASES]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", type=Path, help="the interpreter that has the other build")
    parser.add_argument("corpora", nargs="+", type=Path, help="Parquet files with a text column")
    parser.add_argument("-t", "--tokenizers", nargs="+", type=Path, required=True)
    parser.add_argument("--repeats", type=int, default=5, help="trials, of which the best counts")
    options = parser.parse_args()

    print("The other build's MB per CPU second, and in brackets its ratio to this build's.\n")
    print_head("tokenizer", "corpus", *CASES, labels=2)
    with tempfile.TemporaryDirectory(prefix="tokshard-benchmark-") as scratch:
        corpora = [
            engine_texts.prepared(corpus.stem, engine_texts.rows_of(corpus), Path(scratch))
            for corpus in options.corpora
        ]
        for tokenizer in options.tokenizers:
            for texts in corpora:
                figures = compare(options.python, tokenizer, texts, options.repeats)
                print_row(tokenizer.name.split(".json")[0], texts.name, *figures)


if __name__ == "__main__":
    main()
