"""Models with chat templates, and an oracle for their labels that knows nothing of our method."""

import gzip
import json
import re
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import tokshard
from support.paths import ROOT, SHARED
from tokshard.base.rows import InputRows
from tokshard.examples.chat.context import context_columns
from tokshard.inputs.wanted import JSON_TEXT, json_key

_LLAMA3 = ("llama3", [r"<\|start_header_id\|>assistant<\|end_header_id\|>\n\n"], "<|eot_id|>")
_CHATML = ([r"<\|im_start\|>assistant\n"], "<|im_end|>")
_DEEPSEEK = (
    "deepseek-v3",
    ["<｜Assistant｜>", "<｜tool▁outputs▁end｜>", "(?=\n<｜tool▁call▁begin｜>)"],
    "<｜end▁of▁sentence｜>",
)
FAMILIES = {
    "llama3": _LLAMA3,
    "llama3.2": _LLAMA3,
    "llama2": ("llama2", [r"\[/INST\]"], "</s>"),
    "mistral-v0.1": ("mistral-v0.1", [r"\[/INST\]"], "</s>"),
    "mistral-v0.3": ("mistral-v0.3", [r"\[/INST\]", r"\[/TOOL_RESULTS\](?!\[TOOL_RES)"], "</s>"),
    "phi3": ("phi3", [r"<\|assistant\|>\n"], "<|end|>"),
    "qwen3": ("qwen3", *_CHATML),
    "qwen3-marked": ("qwen3", *_CHATML),
    "smollm2": ("SmolLM2-135M-Instruct", *_CHATML),
    "gemma3": ("gemma3", ["<start_of_turn>model\n"], "<end_of_turn>"),
    "deepseek-v3": _DEEPSEEK,
    "deepseek-r1": _DEEPSEEK,
    "olmo2": ("olmo2-dolma2", [r"<\|assistant\|>\n"], "<|endoftext|>"),
}
"""By template: its tokenizer, patterns for what comes before an assistant's turn, and its end."""


def shared_model(folder, family):
    (packed,) = (SHARED / "tokenizers").glob(f"*/{FAMILIES[family][0]}.json.gz")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "tokenizer.json").write_bytes(gzip.decompress(packed.read_bytes()))
    shutil.copy(SHARED / "chat/templates" / family / "tokenizer_config.json", folder)
    return folder


def starter_model(folder, template=None, **config):
    """bpe-chat-markers, with the project's template unless another is given."""
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copy(ROOT / "configs/tokenizers/bpe-chat-markers.json", folder / "tokenizer.json")
    template = template or (ROOT / "configs/templates/chat-markers.jinja").read_text()
    config = {"chat_template": template, "bos_token": "[BOS]", "eos_token": "[EOS]"} | config
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


def reference_for(folder):
    """The generic class, since AutoTokenizer would build another pipeline for some models."""
    from transformers import PreTrainedTokenizerFast

    config = json.loads((folder / "tokenizer_config.json").read_text())
    reference = PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
    reference.chat_template = config["chat_template"]
    named = {key: config.get(key) for key in ("bos_token", "eos_token")}
    tokens = {k: v["content"] if isinstance(v, dict) else v for k, v in named.items() if v}
    return reference, tokens


def labels_by_strings(reference, text, headers, end, *, searched=None):
    """A turn runs from a header through the next end. `searched` is the text with no false ones."""
    turn = re.compile(f"(?s)(?:{'|'.join(headers)})(.*?{re.escape(end)})")
    spans = [found.span(1) for found in turn.finditer(searched or text)]
    encoding = reference.backend_tokenizer.encode(text, add_special_tokens=False)
    added = reference.backend_tokenizer.get_added_tokens_decoder()

    def has_loss(id, first, last):
        first -= first == last
        return any(last > a and first < b and not (id in added and first < a) for a, b in spans)

    pairs = zip(encoding.ids, encoding.offsets, strict=True)
    return [id if has_loss(id, *offsets) else -100 for id, offsets in pairs]


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def run_chat(model, input, output, **options):
    """The summary, and the output's rows by their rows in the input."""
    options = {"chat": "messages", "columns": "input_ids,source_row", "workers": 1} | options
    options.setdefault("max_unknown_rate", 1)  # The starter tokenizer cannot spell JSON.
    summary = tokshard.run(
        tokshard.Job(inputs=input, tokenizer=model, output=output, restart=True, **options)
    )
    rows = [
        row for part in sorted(output.glob("data/*")) for row in pq.read_table(part).to_pylist()
    ]
    return summary, {row.pop("source_row", index): row for index, row in enumerate(rows)}


def batch_of(rows, options):
    """The rows as the reader of JSON Lines hands them to a composer."""
    columns = {}
    for name in (options.chat, *context_columns(options)):
        spelled = [
            {JSON_TEXT[0].name: json.dumps(row[name])} if name in row else None for row in rows
        ]
        columns[json_key(name)] = pa.array(spelled, JSON_TEXT)
    zeros = np.zeros(len(rows), np.int64)
    places = {"files": ("f",), "file_index": zeros, "source_row": np.arange(len(rows))}
    return InputRows(
        columns=columns, kept={}, in_csv=zeros > 0, has_decimal_commas=zeros > 0, **places
    )


def user(content):
    return {"role": "user", "content": content}


def assistant(content, **more):
    return {"role": "assistant", "content": content, **more}
