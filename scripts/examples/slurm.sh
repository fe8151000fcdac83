#!/usr/bin/env bash
#SBATCH --job-name=tokshard
#SBATCH --array=0-15
#SBATCH --cpus-per-task=32
#SBATCH --mem-per-cpu=1G
#SBATCH --time=01:00:00
#SBATCH --requeue
#
#   sbatch slurm.sh JOB.toml [FLAG]...
#
# Each task of the array is one rank, and the last to finish writes the manifest. If any fails or
# runs out of time, submit the same line again: finished shards are reused.
set -euo pipefail

exec tokshard run --time-limit 55m \
  --rank "$((SLURM_ARRAY_TASK_ID - SLURM_ARRAY_TASK_MIN))" --world-size "$SLURM_ARRAY_TASK_COUNT" \
  --workers "${SLURM_CPUS_PER_TASK:-1}" "$@"
