"""Keeps the tests off the network and out of the user's folders."""

import contextlib
import importlib
import os
import tempfile

import pytest
from hypothesis import HealthCheck, settings

os.environ["HF_UPDATE_DOWNLOAD_COUNTS"] = "0"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["TOKENIZERS_PARALLELISM"] = "false"
os.environ["RUST_BACKTRACE"] = "0"  # Tests make the reference panic, and a backtrace is slow.

_scratch = tempfile.TemporaryDirectory(prefix="tokshard-tests-")
os.environ["TOKSHARD_CACHE"] = os.path.join(_scratch.name, "tokshard")
os.environ["HF_HOME"] = os.path.join(_scratch.name, "huggingface")

if os.environ.get(
    "CI"
):  # There, a library that is missing fails its tests instead of skipping them.
    pytest.importorskip = lambda name, *_, **__: importlib.import_module(name)

# No test can cut the power, and on some disks a synced file is very slow to remove.
os.fsync = lambda descriptor: None

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def space(tmp_path):
    """A small job's inputs, tokenizer and output."""
    from support.command import Workspace

    with contextlib.closing(Workspace(tmp_path)) as workspace:
        yield workspace
