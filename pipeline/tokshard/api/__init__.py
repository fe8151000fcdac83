"""The Python calls that work on data in memory, or read an output."""
