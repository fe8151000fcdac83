"""An exact, resumable and fast batch tokenizer."""
