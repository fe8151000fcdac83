import contextlib
import os

import pytest

from support import tokenizers_1


@pytest.fixture(scope="session")
def library_1():
    """tokenizers 1.0.1."""
    if not tokenizers_1.FOLDER.is_dir():
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("tokenizers 1.0.1 is not installed: run the tests with scripts/test.sh")
    with contextlib.closing(tokenizers_1.Library()) as library:
        yield library
