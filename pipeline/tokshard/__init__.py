"""An exact, resumable and fast batch tokenizer."""

import importlib
from typing import TYPE_CHECKING, Any

from tokshard.errors import DataError, TokenizerError, TokshardError, TryAgainError, UsageError

if TYPE_CHECKING:
    from tokshard.api.batches import collate
    from tokshard.api.collators import collator
    from tokshard.api.dataset import load
    from tokshard.api.engine import Engine
    from tokshard.building.build import build
    from tokshard.options.job import Job
    from tokshard.options.mix import Mix
    from tokshard.runner.summary import Summary
    from tokshard.stages.mix.stage import mix
    from tokshard.stages.run.stage import run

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
    "build",
    "collate",
    "collator",
    "load",
    "mix",
    "run",
]

# These load on first use, so that `tokshard --help` does not wait for NumPy and Arrow.
_HOMES = {
    "Engine": "api.engine",
    "Job": "options.job",
    "Summary": "runner.summary",
    "Mix": "options.mix",
    "build": "building.build",
    "collate": "api.batches",
    "collator": "api.collators",
    "load": "api.dataset",
    "mix": "stages.mix.stage",
    "run": "stages.run.stage",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"tokshard.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'tokshard' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
