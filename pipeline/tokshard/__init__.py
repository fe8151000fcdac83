"""An exact, resumable and fast batch tokenizer."""

import importlib
from typing import TYPE_CHECKING, Any

from tokshard.errors import DataError, TokenizerError, TokshardError, TryAgainError, UsageError

if TYPE_CHECKING:
    from tokshard.api import Engine
    from tokshard.job import Job
    from tokshard.runners.run import run
    from tokshard.summary import Summary

__version__ = "0.1.0"

__all__ = [
    "DataError",
    "Engine",
    "Job",
    "Summary",
    "TokenizerError",
    "TokshardError",
    "TryAgainError",
    "UsageError",
    "__version__",
    "run",
]

# These load on first use, so that `tokshard --help` does not wait for NumPy and Arrow.
_HOMES = {"Engine": "api", "Job": "job", "Summary": "summary", "run": "runners.run"}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"tokshard.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'tokshard' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
