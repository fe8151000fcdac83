"""Runs a job: plans it, has its shards run here or on a cluster, and completes the output."""
