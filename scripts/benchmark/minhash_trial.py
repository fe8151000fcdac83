"""datatrove's four MinHash stages with their default settings, in two processes.

Usage: minhash_trial.py FOLDER_OF_PARQUET_FILES OUTPUT
"""

import sys

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.dedup import minhash
from datatrove.pipeline.readers import ParquetReader
from datatrove.pipeline.writers import ParquetWriter


def main(corpus: str, output: str) -> None:
    signatures, pairs, removed = (f"{output}/{name}" for name in ("signatures", "pairs", "removed"))
    writer = ParquetWriter(f"{output}/data")
    stages = [
        (2, [ParquetReader(corpus), minhash.MinhashDedupSignature(signatures)]),
        (minhash.MinhashConfig().num_buckets, [minhash.MinhashDedupBuckets(signatures, pairs)]),
        (1, [minhash.MinhashDedupCluster(pairs, removed)]),
        (2, [ParquetReader(corpus), minhash.MinhashDedupFilter(removed), writer]),
    ]
    for number, (tasks, steps) in enumerate(stages):
        logs = f"{output}/logs-{number}"
        LocalPipelineExecutor(
            steps, tasks, workers=min(tasks, 2), logging_dir=logs, start_method="fork"
        ).run()


if __name__ == "__main__":
    main(*sys.argv[1:])
