"""Where the tests find tokenizers and corpora."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
STARTERS = sorted((ROOT / "configs" / "tokenizers").glob("*.json"))

# Other people's tokenizers and corpora stay outside the project.
SHARED = Path(os.environ.get("TOKSHARD_TEST_DATA", ROOT.parent / "shared"))
needs_shared = pytest.mark.skipif(
    not (SHARED / "corpus").is_dir(), reason="no outside test data: set TOKSHARD_TEST_DATA"
)
