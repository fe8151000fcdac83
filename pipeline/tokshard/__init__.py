"""An exact, resumable and fast batch tokenizer."""

import importlib
from typing import TYPE_CHECKING, Any

from tokshard.errors import DataError, TokenizerError, TokshardError, TryAgainError, UsageError

if TYPE_CHECKING:
    from tokshard.api.batches import collate
    from tokshard.api.dataset import load
    from tokshard.api.engine import Engine
    from tokshard.mixing.stage import mix
    from tokshard.options.job import Job
    from tokshard.options.mix import Mix
    from tokshard.runners.summary import Summary
    from tokshard.tokenizing.stage import run

__version__ = "0.1.0"

__all__ = [
    "DataError",
    "Engine",
    "Job",
    "Mix",
    "Summary",
    "TokenizerError",
    "TokshardError",
    "TryAgainError",
    "UsageError",
    "__version__",
    "collate",
    "load",
    "mix",
    "run",
]

# These load on first use, so that `tokshard --help` does not wait for NumPy and Arrow.
_HOMES = {
    "Engine": "api.engine",
    "Job": "options.job",
    "Summary": "runners.summary",
    "Mix": "options.mix",
    "collate": "api.batches",
    "load": "api.dataset",
    "mix": "mixing.stage",
    "run": "tokenizing.stage",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"tokshard.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'tokshard' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
