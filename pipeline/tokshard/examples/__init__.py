"""The step between reading and tokenizing: it chooses rows, and composes their text."""

from tokshard.examples.preparer import Preparer

__all__ = ["Preparer"]
