"""A package for each command that works through a corpus: `run`, `mix` and `count`."""
