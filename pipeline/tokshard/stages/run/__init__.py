"""The stage behind `tokshard run`: it divides the inputs into shards, and tokenizes each."""
