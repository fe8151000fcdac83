"""Asks tokenizers 1.0.1, which runs in a process of its own since it cannot stand beside 0.23.3.

scripts/test.sh installs it in build/tokenizers-1. TOKSHARD_TOKENIZERS_1 names another folder.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

_DEFAULT = Path(__file__).resolve().parents[2] / "build" / "tokenizers-1"
FOLDER = Path(os.environ.get("TOKSHARD_TOKENIZERS_1", _DEFAULT))


def environment():
    """For a process in which `import tokenizers` gives 1.0.1."""
    path = [str(FOLDER), *filter(None, [os.environ.get("PYTHONPATH")])]
    return os.environ | {"PYTHONPATH": os.pathsep.join(path)}


class Library:
    def __init__(self):
        self._process = subprocess.Popen(
            [sys.executable, "-P", __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environment(),
            text=True,
        )

    def saved(self, content):
        """The tokenizer.json as the library saves it again, or None if it cannot run the file."""
        return self._ask("_save", content)

    def encode(self, inputs, **options):
        """With the tokenizer last saved: ids and type ids, or None for an input that fails."""
        return self._ask("_encode", inputs, options)

    def decode(self, rows):
        return self._ask("_decode", rows)

    def close(self):
        self._process.communicate()

    def _ask(self, *request):
        print(json.dumps(request), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())


class _Server:
    def _save(self, content):
        import tokenizers

        assert tokenizers.__version__ == "1.0.1"
        saved = _or_none(lambda: tokenizers.Tokenizer.from_str(content).to_str())
        self.compiled = _or_none(lambda: tokenizers.Tokenizer.from_str(saved).compile())
        return saved if self.compiled else None

    def _encode(self, inputs, options):
        encodings = [_or_none(self.compiled.encode, each, **options) for each in inputs]
        return [None if each is None else [each.ids, each.type_ids] for each in encodings]

    def _decode(self, rows):
        return [_or_none(self.compiled.decode, ids) for ids in rows]


def _or_none(function, *arguments, **options):
    try:
        return function(*arguments, **options)
    except BaseException as error:  # A panic is no Exception.
        if isinstance(error, KeyboardInterrupt):
            raise
        return None


if __name__ == "__main__":
    server = _Server()
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        print(json.dumps(getattr(server, method)(*arguments)), flush=True)
