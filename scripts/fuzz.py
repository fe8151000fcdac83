#!/usr/bin/env python3
"""A seeded mutation fuzzer for the tokenizer loader, the regex compiler and the kernel.

Each case damages a random tokenizer, loads it, then encodes and decodes hard text. Any outcome
but a result or a TokshardError is a finding. The case in progress is kept in a file, so that a
crash leaves it behind. Needs the `test` extra; scripts/sanitize.sh runs it under the sanitizers.

    python scripts/fuzz.py --cases 20000
    python scripts/fuzz.py --first 1234 --cases 1    # repeat one case
"""

import argparse
import base64
import copy
import faulthandler
import gzip
import json
import logging
import os
import random
import sys
import tempfile
import traceback
from collections import Counter
from functools import cache
from pathlib import Path

import pyarrow as pa

from tokshard.engine.files import read_tokenizer
from tokshard.engine.tokenizer import Tokenizer
from tokshard.engine.tokens import Request
from tokshard.errors import TokshardError

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support import pipelines
from support.hard_text import FRAGMENTS, random_text
from support.regexes import random_regex, random_subject

CASES_PER_TOKENIZER = 25
HANG_SECONDS = 120
NUMBERS = [0, 1, 2, -1, 255, 65535, 65536, 2**31 - 1, 2**31, 2**32 - 1, 2**63, 2**64, 0.5, -1e308]
STRINGS = ["", "\0", "a" * 300, "é" * 40, "\ud800", *FRAGMENTS]
ANYTHING = [None, True, [], {}, [[]], "", 0]
REGEX_SCRAPS = [*"()[]{}|\\^$*+?-,&:<>=!'09", "(?", "{999}", "{0,5000}", r"\x{", r"\k<", r"\g<0>"]


def places(value):
    """Every (container, key) in a JSON value. Only a few of a long container's are taken."""
    keys = list(value) if isinstance(value, dict) else range(len(value))
    for key in keys[:: 1 + len(keys) // 12]:
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def splice(rng, sequence, scraps):
    """Text or bytes with a short stretch deleted, doubled or replaced."""
    start = rng.randint(0, len(sequence))
    stop = start + rng.choice([0, 1, 1, 4])
    middle = rng.choice([sequence[:0], sequence[start:stop] * 2, rng.choice(scraps)])
    return sequence[:start] + middle + sequence[stop:]


def damaged_charsmap(rng, charsmap):
    """Most of a trie's units are unused, so the damage goes to those in use."""
    data = bytearray(base64.b64decode(charsmap))
    used = [at for at in range(0, len(data) - 3, 4) if any(data[at : at + 4])]
    for at in rng.sample(used, min(len(used), rng.choice([1, 4, 20]))):
        data[at + rng.randrange(4)] ^= 1 << rng.randrange(8)
    return base64.b64encode(rng.choice([data, data, data, data[:-2], bytes(4)])).decode()


def damage_value(rng, config):
    """Changes one value, mostly to another of its type so that the file still loads."""
    container, key = rng.choice(list(places(config)))
    value = container[key]
    if rng.random() < 0.1:
        del container[key]
    elif rng.random() < 0.1:
        container[key] = copy.deepcopy(rng.choice(ANYTHING))
    elif isinstance(value, bool):
        container[key] = not value
    elif isinstance(value, int | float):
        container[key] = rng.choice(NUMBERS)
    elif isinstance(value, list):
        container[key] = copy.deepcopy(rng.choices(value, k=rng.randint(0, 2 * len(value))))
    elif isinstance(value, dict):
        value[rng.choice(STRINGS)] = rng.choice(NUMBERS)
    else:
        container[key] = rng.choice(STRINGS)


def add_component(rng, config):
    """Puts in a Split or a Replace with a wild regex, or a Precompiled with a damaged table."""
    pattern = random_regex(rng)
    for _ in range(rng.choice([0, 0, 1, 3])):
        pattern = splice(rng, pattern, REGEX_SCRAPS)
    regex = {"pattern": {"Regex": pattern}}
    charsmap = damaged_charsmap(rng, pipelines.random_charsmap(rng))
    section, component = rng.choice(
        [
            ("pre_tokenizer", {"type": "Split", "behavior": "Isolated", "invert": False, **regex}),
            ("normalizer", {"type": "Replace", "content": rng.choice(STRINGS), **regex}),
            ("decoder", {"type": "Replace", "content": "", **regex}),
            ("normalizer", {"type": "Precompiled", "precompiled_charsmap": charsmap}),
        ]
    )
    components = list(filter(None, [component, config[section]]))
    rng.shuffle(components)
    config[section] = {"type": "Sequence", section.replace("_", "") + "s": components}


@cache
def sound_tokenizer(seed):
    return pipelines.random_pipeline(random.Random(seed))


def make_case(seed):
    """The bytes of a damaged tokenizer file, and texts for it."""
    config, favourites = copy.deepcopy(sound_tokenizer(seed // CASES_PER_TOKENIZER))
    rng = random.Random(seed)
    if rng.random() < 0.4:
        add_component(rng, config)
    for _ in range(rng.choice([0, 1, 1, 1, 2, 4])):
        damage_value(rng, config)
    content = json.dumps(config, indent=rng.choice([None, 1])).encode()
    if rng.random() < 0.1:
        content = rng.choice([bytes, gzip.compress, lambda data: b"| " + data])(content)
        content = splice(rng, content, [rng.randbytes(2), b"\n```", b"\xff\xfe", b"[" * 200])
    texts = [random_text(rng, favourites, longest) for longest in (3, 12, 12, 12, 150)]
    return content, [*texts, random_subject(rng), ""]


def exercise(path, texts, rng):
    switches = {name: rng.random() < 0.8 for name in ("cache", "cuts", "vector")}
    tokenizer = Tokenizer(read_tokenizer(path), **switches)
    for offsets in ("char", "byte", None):
        options = ("word_ids", "opening_offsets", "plain_special")
        request = Request(offsets=offsets, **{name: rng.random() < 0.3 for name in options})
        ranges = [(rng.randrange(len(texts)), at, at + 3) for at in range(rng.choice([0, 9]))]
        tokens = tokenizer.tokenize(pa.array(texts), request, plain_ranges=ranges)
    tokenizer.decode(tokens.ids.tolist())


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--first", type=int, default=0, help="the first case's seed")
    parser.add_argument("--cases", type=int, default=5000)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    faulthandler.enable()

    outcomes = Counter()
    with tempfile.TemporaryDirectory(prefix="tokshard-fuzz-") as folder:
        os.environ["TOKSHARD_CACHE"] = folder
        print(f"the case in progress is kept in {folder}", flush=True)
        for seed in range(arguments.first, arguments.first + arguments.cases):
            content, texts = make_case(seed)
            path = Path(folder, f"case-{seed}.json")
            path.write_bytes(content)
            faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
            try:
                exercise(path, texts, random.Random(seed))
                outcomes["ran"] += 1
            except TokshardError:
                outcomes["refused"] += 1
            except Exception:
                outcomes["findings"] += 1
                print(f"case {seed}:\n{traceback.format_exc(limit=-3)}", flush=True)
            for leftover in Path(folder).rglob("*"):  # the case, and its compiled form
                if leftover.is_file():
                    leftover.unlink()
    print(", ".join(f"{outcomes[name]:,} {name}" for name in ("ran", "refused", "findings")))
    sys.exit(1 if outcomes["findings"] else 0)


if __name__ == "__main__":
    main()
