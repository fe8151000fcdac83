"""Other people's readers take the sets. Each test skips where its reader is not installed."""

import random
from itertools import chain
from types import SimpleNamespace

import pytest

import tokshard
from support.sets import EOS, FIRST_WORD, WORDS, documents_in, make_source, read_rows


def mixed(root, words=WORDS, **options):
    rng = random.Random(0)
    documents = [rng.choices(range(FIRST_WORD, words), k=rng.randint(0, 90)) for _ in range(3000)]
    source = make_source(root, "web", documents, words=words)
    tokshard.mix(tokshard.Mix(sources=source, output=root / "set", eos_id=EOS, **options))
    return list(documents_in(read_rows(root / "set")))


def test_megatron_core_builds_three_epochs_of_the_merged_pair(tmp_path):
    gpt = pytest.importorskip("megatron.core.datasets.gpt_dataset")
    from megatron.core.datasets.blended_megatron_dataset_builder import (
        BlendedMegatronDatasetBuilder,
    )

    documents = mixed(tmp_path, format="megatron")
    (prefix,) = (tmp_path / "set/prefixes.txt").read_text().split()
    training = documents[: round(0.969 * len(documents))]
    samples = 3 * (sum(map(len, training)) - 1) // 16 - 1
    config = gpt.GPTDatasetConfig(
        random_seed=0,
        sequence_length=16,
        blend=([prefix], None),
        split="969,30,1",
        tokenizer=SimpleNamespace(eod=EOS, vocab_size=WORDS, unique_identifiers={}),
        reset_position_ids=False,
        reset_attention_mask=False,
        eod_mask_loss=False,
    )
    splits = BlendedMegatronDatasetBuilder(gpt.GPTDataset, [samples, 1, 1], lambda: True, config)
    train, validation, test = splits.build()
    assert len(train) >= samples and len(validation) and len(test)
    assert len(train.document_index) == 3 * len(training)
    assert [train.dataset[row].tolist() for row in range(len(documents))] == documents
    assert len(train[samples - 1]["tokens"]) == 16
    assert (
        tokshard.mix(
            tokshard.Mix(
                sources=tmp_path / "web", output=tmp_path / "set", eos_id=EOS, format="megatron"
            )
        ).shards_reused
        == 1
    )


@pytest.mark.parametrize("words", [WORDS, 70_000])
def test_datatrove_reads_the_nanotron_files(tmp_path, words):
    pytest.importorskip("torch")
    reading = pytest.importorskip("datatrove.utils.dataset")
    ids = list(chain(*mixed(tmp_path, words, format="nanotron")))
    size = 2 if words <= 65_536 else 4
    dataset = reading.DatatroveFolderDataset(
        str(tmp_path / "set/data"), seq_len=63, token_size=size
    )
    assert len(dataset) == len(ids) // 64
    windows = [dataset[row]["input_ids"].tolist() for row in range(len(dataset))]
    assert list(chain(*windows)) == ids[: 64 * len(dataset)]
