"""The tokens of a model's config files, against what transformers makes of the same folder."""

import json
import random

import pyarrow as pa
import pytest
import tokenizers
from transformers import PreTrainedTokenizerFast

from support.effort import seeds
from tokshard.engine.files import read_tokenizer
from tokshard.engine.loading import load_tokenizer
from tokshard.engine.model_config import ModelConfig
from tokshard.engine.tokenizer import Tokenizer
from tokshard.engine.tokens import Request
from tokshard.errors import TokenizerError

TOKENS = ["<s>", "</s>", "<unk>", "<A>", "<b>", "<c>", "<d>", "<e>", "ab", "Z"]
FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")


def save_model(folder, **files):
    """A tokenizer of single letters, with `<s>` and `</s>` added and `<unk>` in its vocabulary."""
    vocab = {token: id for id, token in enumerate(["<unk>", "<s>", *"<>/ abcdesunkz"])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocab, [], unk_token="<unk>"))
    tokenizer.normalizer = tokenizers.normalizers.Lowercase()
    tokenizer.add_special_tokens(["<s>", "</s>"])
    folder.mkdir(exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder


def random_files(rng):
    def with_flags(content):
        return {"content": content, **{flag: rng.random() < 0.4 for flag in FLAGS}}

    def some_names(typed):
        def token():
            content = rng.choice(TOKENS)
            return rng.choice([content, content, None, with_flags(content) | typed])

        names = ["image_token", "pad_token", "eos_token", "bos_token", "unk_token", "audio_token"]
        named = {name: token() for name in rng.sample(names, rng.randrange(5))}
        extras = {
            "additional_special_tokens": rng.sample(TOKENS, rng.randrange(3)),
            "extra_special_tokens": rng.choice(
                [rng.sample(TOKENS, 2), {}, {"video_token": rng.choice(TOKENS)}]
            ),
        }
        return named | {key: value for key, value in extras.items() if rng.random() < 0.3}

    config = some_names({"__type": "AddedToken"})
    numbered = dict(zip(rng.sample(range(17, 30), 3), rng.sample(TOKENS, 3), strict=True))
    if rng.random() < 0.5:
        config["added_tokens_decoder"] = {id: with_flags(t) for id, t in numbered.items()}
    files = {
        "tokenizer_config": config,
        "special_tokens_map": some_names({}),
        "added_tokens": {t: id for id, t in numbered.items() if t not in ("<s>", "</s>")},
    }
    return {name: content for name, content in files.items() if rng.random() < 0.75}


def test_random_configs_give_the_ids_and_names_of_transformers(tmp_path):
    changed = 0
    for seed in seeds(150):
        rng = random.Random(seed)
        files = random_files(rng)
        folder = save_model(tmp_path / str(seed), **files)
        theirs, file = PreTrainedTokenizerFast.from_pretrained(folder), load_tokenizer(folder)
        texts = ["".join(rng.choices([*TOKENS, " ", " ", "a", "<a>"], k=30)) for _ in range(4)]
        ours = Tokenizer(file)
        for plain in (False, True):
            expected = theirs(texts, split_special_tokens=plain)["input_ids"]
            found = ours.tokenize(pa.array(texts), Request(plain_special=plain))
            assert found.ids.tolist() == [id for row in expected for id in row], (seed, files)
        assert ModelConfig(file).named_tokens() == theirs.special_tokens_map, (seed, files)
        for entry in json.loads(file.data)["added_tokens"]:
            assert entry["id"] == theirs.convert_tokens_to_ids(entry["content"])
        changed += bool(file.config_tokens)
    assert changed > 100


def test_a_config_that_agrees_with_the_file_leaves_its_digest(tmp_path):
    theirs = PreTrainedTokenizerFast.from_pretrained(save_model(tmp_path), eos_token="</s>")
    listed = {id: token.__getstate__() for id, token in theirs.added_tokens_decoder.items()}
    for config in ({"eos_token": "</s>"}, {"eos_token": "</s>", "added_tokens_decoder": listed}):
        save_model(tmp_path, tokenizer_config=config, added_tokens={"</s>": 16})
        assert load_tokenizer(tmp_path).digest == read_tokenizer(tmp_path).digest


def test_an_output_that_was_begun_without_the_configs_tokens_does_not_go_on_with_them(space):
    space.add("a", texts=["red fox"])
    assert space.run().code == 0
    config = space.root / "tokenizer_config.json"
    config.write_text('{"additional_special_tokens": ["<|turn|>"]}')
    space.add("b")
    stopped = space.run()
    assert stopped.code == 2
    assert "'<|turn|>' from the model's config" in stopped.stderr and "--restart" in stopped.stderr
    assert space.run("-t", space.out / ".state" / "tokenizer.json").json["shards_reused"] == 1


def test_a_damaged_config_is_an_error(tmp_path):
    (save_model(tmp_path) / "tokenizer_config.json").write_text('{"eos_token": ')
    with pytest.raises(TokenizerError, match=r"tokenizer_config\.json beside .* not valid JSON"):
        load_tokenizer(tmp_path)
