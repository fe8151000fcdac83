"""Turns a tokenizer.json into tables, and runs them on the kernel."""
