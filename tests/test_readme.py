"""Every line of the README runs as it is written, with the models fetched by their Hub names.

The blocks run in order and in one folder, so a line may read what an earlier one wrote.

- An input that a line names, and that is not there yet, is made: see `furnish`.
- A `toml` block is saved under the name that a comment in it, or else the README's first command
  with a missing `.toml` file, gives.
- `scripts/` and `pip` lines make an environment. CI runs those itself.
"""

import json
import os
import re
import shutil
from pathlib import Path

import huggingface_hub
import pytest

from support.command import sentences, tokshard
from support.manual import examples, tokshard_commands
from support.paths import ROOT

INPUT = re.compile(r"""(?<![\w./:-])(?:\w[\w-]*/(?=[\s"'])|\w[\w-]*\.jsonl\b)""")
CODE = {
    "tool/main.py": "def main():\n    print('a red fox')\n" * 30,
    "tool/util.c": "int twice(int n) { return 2 * n; }\n" * 30,
    "tool/requirements.txt": "numpy\n",
}


@pytest.fixture
def hub():
    try:
        url = huggingface_hub.hf_hub_url("openai-community/gpt2", "config.json")
        huggingface_hub.get_hf_file_metadata(url, timeout=10)
    except Exception as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"no Hub answers: {error}")


def row(text):
    """It has a column for every kind of example."""
    words = text.split()
    turns = [{"role": "user", "content": text}, {"role": "assistant", "content": text[::-1]}]
    pair = {"chosen": turns, "rejected": [turns[0], {"role": "assistant", "content": "No."}]}
    labels = {"tags": [len(word) % 3 for word in words], "label": len(words) % 2}
    return {"text": text, "messages": turns, "words": words, **labels, **pair}


def furnish(name):
    """A folder called `repos/` holds source code. Any other input holds rows of JSON Lines."""
    texts = (text.replace("東京", "town") for text in sentences(name, 400))
    lines = "".join(json.dumps(row(text)) + "\n" for text in texts)
    files = CODE if name == "repos/" else {"a.jsonl" if name.endswith("/") else "": lines}
    for path, content in files.items():
        Path(name, path).parent.mkdir(parents=True, exist_ok=True)
        Path(name, path).write_text(content)


def run_shell(code):
    for line in code.replace("\\\n", " ").splitlines():
        commands = list(tokshard_commands(line.partition(" #")[0].partition("# ")[0]))
        assert commands or re.match(r"\s*(#|$|scripts/|pip )", line), f"cannot run: {line}"
        for arguments in commands:
            result = tokshard(*arguments)
            assert result.code == 0, f"{line}\n{result.stderr}"


@pytest.mark.usefixtures("hub")
def test_every_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("jobs", "configs"):
        shutil.copytree(ROOT / folder, folder)
    shutil.copy("configs/tokenizers/bpe-chat-markers.json", "tokenizer.json")
    blocks = [block for block in examples() if block.place.startswith("README.md")]
    everything = "\n".join(block.code for block in blocks)
    for name in INPUT.findall(re.sub(r"(-o |> |output ?= ?)\S+", "", everything)):
        if not os.path.exists(name):
            furnish(name)
    for block in blocks:
        if block.language == "toml":
            names = re.findall(r"[\w/-]+\.toml", block.code + everything)
            Path(next(name for name in names if not os.path.exists(name))).write_text(block.code)

    variables = {"__name__": "readme"}
    for block in blocks:
        assert block.language in ("sh", "python", "toml", "text", ""), block.place
        if block.language == "sh":
            run_shell(block.code)
        elif block.language == "python":
            exec(compile(block.code, block.place, "exec"), variables)
    manifests = [path.read_text() for path in tmp_path.rglob("manifest.json")]
    assert len(manifests) > len(list(ROOT.glob("jobs/**/manifest.json")))
    if "repos/" in everything:
        assert any(all(Path(file).name in manifest for file in CODE) for manifest in manifests)
