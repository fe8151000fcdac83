"""A tiny model, and checks for the jobs that stop to ask for a flag."""

import json

import pyarrow.parquet as pq
import tokenizers

from support.command import fingerprint

BOS, EOS = "<s>", "</s>"
TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}"
TEMPLATE += "{% if add_generation_prompt %}assistant: {% endif %}"


def write_model(path, *, template=f"{BOS} $A", limit=None, config=True):
    """A token for each character of ASCII. Returns the reference."""
    vocabulary = ["<unk>", BOS, EOS, "\n", *map(chr, range(32, 127))]
    ids = {token: id for id, token in enumerate(vocabulary)}
    reference = tokenizers.Tokenizer(tokenizers.models.BPE(ids, [], unk_token="<unk>"))
    reference.add_special_tokens(["<unk>", BOS, EOS])
    reference.post_processor = tokenizers.processors.TemplateProcessing(
        template, f"{template} $B", [(BOS, 1), (EOS, 2)]
    )
    if limit:
        reference.enable_truncation(limit)
    reference.save(str(path))
    if config:
        content = {"eos_token": EOS, "chat_template": TEMPLATE}
        path.with_name("tokenizer_config.json").write_text(json.dumps(content))
    return reference


def as_text(reference):
    """Has the reference take a special token's spelling for text, as tokshard does."""
    reference.encode_special_tokens = True
    return reference


def ids_of(reference, texts, **manner):
    return [each.ids for each in reference.encode_batch(texts, **manner)]


def column(space, name):
    return pq.read_table(space.out / "data")[name].to_pylist()


def stopped(space, *flags):
    """The message of a stop that only the rows can bring about."""
    result = space.run(*flags)
    assert (result.code, space.complete) == (1, False), result.stderr
    return result.stderr


def refused(space, *flags):
    """The message of a stop before any work."""
    before = fingerprint(space.out)
    result = space.run(*flags)
    assert result.code == 2, result.stderr
    assert fingerprint(space.out) == before
    return result.stderr
