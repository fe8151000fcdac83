"""The scripts that a whole job is measured against. All but datatrove's use two processes.

Usage: job_trial.py datasets|gigatoken|chat|datatrove TOKENIZER OUTPUT CORPUS...
"""

import multiprocessing
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq


def with_datasets(tokenizer: str, output: Path, corpora: list[str]) -> None:
    """The usual way to our three columns, with our column types."""
    import datasets
    import tokenizers

    engine = tokenizers.Tokenizer.from_file(tokenizer)

    def encode(texts: list[str]) -> dict[str, list[Any]]:
        rows = engine.encode_batch(texts)
        return {
            "input_ids": [row.ids for row in rows],
            "attention_mask": [row.attention_mask for row in rows],
            "offset_mapping": [row.offsets for row in rows],
        }

    features = datasets.Features(
        input_ids=datasets.List(datasets.Value("int32")),
        attention_mask=datasets.List(datasets.Value("int8")),
        offset_mapping=datasets.List(datasets.List(datasets.Value("int32"), length=2)),
    )
    cache = str(output.parent / "cache")
    dataset = datasets.Dataset.from_parquet(corpora, columns=["text"], cache_dir=cache)
    dataset.map(
        encode,
        input_columns="text",
        remove_columns="text",
        features=features,
        batched=True,
        num_proc=2,
    ).to_parquet(output / "all.parquet")


def with_gigatoken(tokenizer: str, output: Path, corpora: list[str]) -> None:
    """Ids alone, with no resume, and pyarrow's quickest settings: no dictionary and no codec."""
    import awkward
    import gigatoken

    engine = gigatoken.Tokenizer(tokenizer)
    files = {corpus: pq.ParquetFile(corpus) for corpus in corpora}
    groups = [(corpus, i) for corpus, file in files.items() for i in range(file.num_row_groups)]

    def work(rank: int) -> None:
        for number, (corpus, index) in list(enumerate(groups))[rank::2]:
            texts = pq.ParquetFile(corpus).read_row_group(index, ["text"], use_threads=False)[0]
            rows = engine.encode_batch(texts.cast(pa.binary()).to_pylist(), parallel=False)
            starts = np.concatenate([[0], np.cumsum(np.asarray(awkward.num(rows)))])
            ids = np.asarray(awkward.flatten(rows)).view(np.int32)
            pq.write_table(
                pa.table({"input_ids": pa.ListArray.from_arrays(starts.astype(np.int32), ids)}),
                output / f"{number:06}.parquet",
                use_dictionary=False,
                compression="none",
                write_statistics=False,
            )

    fork = multiprocessing.get_context("fork")
    workers = [fork.Process(target=work, args=(rank,)) for rank in range(2)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    sys.exit(any(worker.exitcode for worker in workers))


def with_chat_template(model: str, output: Path, corpora: list[str]) -> None:
    """Ids alone: most templates give transformers no way to find the labels."""
    import datasets
    import transformers

    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(model)
    dataset = datasets.Dataset.from_parquet(corpora, cache_dir=str(output.parent / "cache"))

    def tokenize(rows: dict[str, list[Any]]) -> dict[str, Any]:
        if "tools" not in rows:
            return {"input_ids": tokenizer.apply_chat_template(rows["messages"])["input_ids"]}
        texts = [
            tokenizer.apply_chat_template(messages, tools=tools, tokenize=False)
            for messages, tools in zip(rows["messages"], rows["tools"], strict=True)
        ]
        return {"input_ids": tokenizer(texts, add_special_tokens=False)["input_ids"]}

    dataset.map(
        tokenize,
        remove_columns=dataset.column_names,
        features=datasets.Features(input_ids=datasets.List(datasets.Value("int32"))),
        batched=True,
        num_proc=2,
    ).to_parquet(output / "all.parquet")


def with_datatrove(_: str, output: Path, folders: list[str]) -> None:
    """Its merger shuffles the documents of tokenized files. It can only run as one process."""
    from datatrove.pipeline.tokens.merger import DocumentTokenizerMerger

    DocumentTokenizerMerger(folders[0], str(output), "merged", seed=0, progress=False).run()


def main(name: str, tokenizer: str, output: str, *corpora: str) -> None:
    Path(output).mkdir(parents=True)
    scripts = {
        "datasets": with_datasets,
        "gigatoken": with_gigatoken,
        "chat": with_chat_template,
        "datatrove": with_datatrove,
    }
    scripts[name](tokenizer, Path(output), list(corpora))


if __name__ == "__main__":
    main(*sys.argv[1:])
