"""`tokshard count`: tokenizes a corpus with one or more tokenizers, and keeps only the figures."""
