"""The `tokshard` command."""

from tokshard.cli.commands import main

__all__ = ["main"]
