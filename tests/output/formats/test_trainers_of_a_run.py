"""Each trainer can train on what `run` writes for it, or the job stops and names `mix`."""

import gzip
from types import SimpleNamespace

import numpy as np
import pytest

from support.command import MEGATRON, tokshard
from support.stops import ids_of, write_model


def test_megatron_builds_several_epochs_and_sees_a_changed_part(space):
    gpt = pytest.importorskip("megatron.core.datasets.gpt_dataset")
    from megatron.core.datasets.blended_megatron_dataset_builder import (
        BlendedMegatronDatasetBuilder,
    )

    def check(texts):
        assert space.run(*MEGATRON).code == tokshard("verify", space.out).code == 0
        config = gpt.GPTDatasetConfig(
            random_seed=0,
            sequence_length=8,
            blend=((space.out / "prefixes.txt").read_text().split(), None),
            split="1,0,0",
            tokenizer=SimpleNamespace(eod=1, vocab_size=13, unique_identifiers={}),
            reset_position_ids=False,
            reset_attention_mask=False,
            eod_mask_loss=False,
        )
        builder = BlendedMegatronDatasetBuilder(gpt.GPTDataset, [99, 0, 0], lambda: True, config)
        train = builder.build()[0]
        documents = [[*ids, 1] for ids in space.reference_ids(texts)]
        epochs = -(-(99 * 8 + 1) // sum(map(len, documents)))
        assert epochs > 1
        assert sorted(train.document_index) == sorted([*range(len(documents))] * epochs)
        assert [train.dataset[row].tolist() for row in range(len(documents))] == documents
        assert len(train[98]["tokens"]) == 8

    check(space.add("a", texts=["red fox sees a heron"] * 2))
    check(space.add("a", shards=1))
    tiny = space.add("b", texts=["red"])
    check(space.add("a", shards=2) + tiny)
    check(space.add("a", shards=3, seed="changed") + tiny)
    assert len(list(space.out.glob("merged/*.bin"))) == 1


def test_a_part_too_small_for_llm_c_stops_the_run_and_mix_mends_it(space):
    texts = space.add("a", texts=["red fox " * 2000] * 4) + space.add("b", texts=["red"])
    llmc = ("--format", "llmc", "--eos", "</s>")
    result = space.run(*llmc)
    assert (result.code, space.parts()) == (2, [])
    assert "tokshard mix OUTPUT -o SET --format llmc" in result.stderr
    assert space.run().code == 0
    assert tokshard("mix", space.out, "-o", space.root / "set", "--no-shuffle", *llmc).code == 0
    parts = [
        np.fromfile(each, "<u2", offset=1024) for each in sorted(space.root.glob("set/data/*.bin"))
    ]
    assert min(map(len, parts)) > 4000
    expected = [id for ids in space.reference_ids(texts) for id in (1, *ids)]
    assert np.concatenate(parts).tolist() == expected


@pytest.mark.parametrize("name", [".", "tokenizer.json", "other.json", "packed.json.gz"])
def test_nanotron_can_load_the_tokenizer_that_is_named(space, name):
    transformers = pytest.importorskip("transformers")
    (model := space.root / "model").mkdir()
    reference = write_model(model / "tokenizer.json")
    if name.startswith(("other", "packed")):
        content = (model / "tokenizer.json").read_bytes()
        (model / "tokenizer.json").unlink()
        (model / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    texts = space.add("a", texts=["a red fox"])
    assert space.run("-t", model / name, "--format", "nanotron", "--eos", "</s>").code == 0
    (metadata,) = space.out.glob("data/*.metadata")
    loaded = transformers.AutoTokenizer.from_pretrained(metadata.read_text().split("|")[0])
    assert loaded(texts)["input_ids"] == ids_of(reference, texts)
