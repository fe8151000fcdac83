"""Runs the `tokshard` command on a small corpus, and looks at what it leaves."""

import contextlib
import io
import json
import os
import random
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import tokenizers

from support.paths import ROOT
from tokshard import cli

WORDS = ["red", "fox", "grey", "heron", "sees", "the", "a", "river", "naïve", "東京", "."]
ROWS_PER_SHARD = 4
MEGATRON = ("--format", "megatron", "--eos", "</s>")


def write_tokenizer(path, words=WORDS):
    vocabulary = {word: id for id, word in enumerate(["<unk>", "</s>", *words])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, unk_token="<unk>"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(path))


def sentences(seed, count):
    chance = random.Random(seed)
    return [" ".join(chance.choices(WORDS, k=chance.randint(6, 20))) for _ in range(count)]


@dataclass
class Result:
    code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)

    @property
    def shards(self):
        """The exit code, and how many shards were run and reused."""
        return self.code, self.json["shards_run"], self.json["shards_reused"]


def tokshard(*arguments):
    """Runs a command line in this process."""
    stdout, stderr = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        code = cli.main([str(argument) for argument in arguments])
    return Result(code, stdout.getvalue(), stderr.getvalue())


def files_in(folder):
    paths = sorted(path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def published(folder):
    """Everything in an output but its private state."""
    return {name: data for name, data in files_in(folder).items() if not name.startswith(".state")}


def fingerprint(folder):
    """Differs if any file in `folder` is made, removed, rewritten or touched."""
    times = {name: (Path(folder) / name).stat().st_ctime_ns for name in files_in(folder)}
    return files_in(folder), times


def wait_until(condition, seconds=60):
    give_up = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < give_up, "waited in vain"
        time.sleep(0.01)
    return value


def environment():
    """For a child process that imports `support`."""
    path = filter(None, [str(ROOT / "tests"), os.environ.get("PYTHONPATH")])
    return os.environ | {"PYTHONPATH": os.pathsep.join(path)}


class Process:
    """A command in a process group of its own."""

    def __init__(self, command, **options):
        self.popen = subprocess.Popen(
            [str(word) for word in command],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            env=environment(),
            **options,
        )

    def result(self):
        """Waits until the command and all its workers have closed their ends of the pipes."""
        stdout, stderr = self.popen.communicate(timeout=120)
        return Result(self.popen.returncode, stdout, stderr)

    def signal_group(self, number):
        os.killpg(self.popen.pid, number)


class Workspace:
    """A folder of inputs, a tokenizer and an output. Each row group of an input is one shard."""

    def __init__(self, root):
        self.root = root
        self.corpus = root / "corpus"
        self.tokenizer = root / "tokenizer.json"
        self.out = root / "out"
        self.corpus.mkdir(parents=True)
        write_tokenizer(self.tokenizer)
        self._processes = []

    def add(self, name, shards=2, *, seed=None, texts=None, **columns):
        texts = sentences(seed or name, shards * ROWS_PER_SHARD) if texts is None else texts
        path = self.corpus / f"{name}.parquet"
        path.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table({"text": texts, **columns}), path, row_group_size=ROWS_PER_SHARD)
        return texts

    def arguments(self, *flags, command="run"):
        """A flag that is given again overrides its value here."""
        tokenizer = [] if {"-t", "--tokenizer"} & {*map(str, flags)} else ["-t", self.tokenizer]
        places = [self.corpus, *tokenizer, "-o", self.out]
        usual = ["--shard-size", "1", "--workers", "1", "--json"]
        return [str(word) for word in (command, *places, *usual, *flags)]

    def run(self, *flags, command="run"):
        return tokshard(*self.arguments(*flags, command=command))

    def start(self, *flags, mishap=None, **options):
        """Starts the real command, with one of `support.mishaps` if asked."""
        module = ["support.mishaps", self.root, mishap] if mishap else ["tokshard"]
        process = Process([sys.executable, "-m", *module, *self.arguments(*flags)], **options)
        self._processes.append(process)
        return process

    def close(self):
        for process in self._processes:
            if process.popen.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    process.signal_group(signal.SIGKILL)
                process.result()

    def fresh(self, *flags):
        """What an undisturbed run of the present inputs publishes."""
        folder = self.root / f"fresh-{len(list(self.root.glob('fresh-*')))}"
        assert self.run(*flags, "-o", folder).code == 0
        return published(folder)

    def parts(self):
        return sorted(self.out.glob("data/*"))

    def ids(self):
        return [
            ids for part in self.parts() for ids in pq.read_table(part)["input_ids"].to_pylist()
        ]

    def reference_ids(self, texts):
        reference = tokenizers.Tokenizer.from_file(str(self.tokenizer))
        return [reference.encode(text).ids for text in texts]

    @property
    def complete(self):
        return (self.out / "manifest.json").exists()
