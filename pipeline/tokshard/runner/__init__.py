"""Runs the tasks of any stage, here or on a cluster, and completes the output."""
