"""Tries a request to another machine again, for as long as its failure may pass."""

import contextlib
import logging
import math
import random
import re
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import TypeVar

from tokshard.base.secrets import redact
from tokshard.base.wording import describe
from tokshard.errors import DataError, TokshardError, TryAgainError

log = logging.getLogger(__name__)
T = TypeVar("T")

ATTEMPTS = 8
FIRST_PAUSE = 0.25
"""Seconds. Each pause doubles the last, so all the attempts span about half a minute."""
_LONGEST_PAUSE = 600.0

_deadline = ContextVar("deadline", default=math.inf)


@contextlib.contextmanager
def waiting_until(deadline: float) -> Iterator[None]:
    """A server that asks for a pause beyond this `time.monotonic()` now causes a TryAgainError."""
    token = _deadline.set(deadline)
    try:
        yield
    finally:
        _deadline.reset(token)


def retry(action: Callable[[], T], what: str) -> T:
    """Calls `action` until it works, pausing longer after each failure that may pass.

    `what` completes "cannot ...", as in "read s3://bucket/key". FileNotFoundError and
    FileExistsError are answers, and pass through; any other failure ends as a DataError.
    """
    attempt = 0
    while True:
        attempt += 1
        try:
            return action()
        except (FileNotFoundError, FileExistsError, TokshardError):
            raise
        except Exception as error:
            problem = f"cannot {redact(what)}: {describe(error)}"
            if not _may_pass(error):
                raise DataError(f"{problem}. Check the address and your credentials.") from None
            if attempt == ATTEMPTS:
                raise DataError(f"{problem}. Gave up after {attempt} tries; run again.") from None
            asked = min(_asked_pause(error), _LONGEST_PAUSE)
            if asked and time.monotonic() + asked > _deadline.get():
                raise TryAgainError(
                    f"{problem}. The server asks for a pause of {asked:.0f} s, which goes past "
                    "the time limit. Run the same command again to go on."
                ) from None
            pause = max(FIRST_PAUSE * 2 ** (attempt - 1) * random.uniform(0.75, 1.25), asked)
            level = logging.INFO if asked else logging.DEBUG
            log.log(level, "%s; trying again in %.1f s", problem, pause)
        time.sleep(pause)


def http_status(error: BaseException) -> int | None:
    """The status of the reply behind an error of httpx, aiohttp or botocore."""
    for cause in _causes(error):
        reply = getattr(cause, "response", None)
        if isinstance(reply, dict):
            status = reply.get("ResponseMetadata", {}).get("HTTPStatusCode")
        else:
            status = getattr(reply, "status_code", None) or getattr(cause, "status", None)
        if isinstance(status, int):
            return status
    return None


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _may_pass(error: Exception) -> bool:
    status = http_status(error)
    if status is not None and status >= 400:
        return status in (408, 429) or (status >= 500 and status != 501)
    if isinstance(error, PermissionError | IsADirectoryError | ValueError):
        return False
    # Each HTTP library has its own family of network errors, and none is worth importing here.
    family = " ".join(kind.__name__ for kind in type(error).__mro__)
    return bool(re.search("OSError|Connect|Timeout|Transport|Payload|HTTP(Exc|Client)", family))


def _asked_pause(error: Exception) -> float:
    """From Retry-After, or from the Hub's `RateLimit: "resolvers";r=0;t=SECONDS`."""
    for cause in _causes(error):
        headers = getattr(getattr(cause, "response", cause), "headers", None) or {}
        if (asked := str(headers.get("Retry-After", ""))).isdecimal():
            return float(asked)
        reset = re.search(r";\s*t=(\d+)", headers.get("RateLimit", ""))
        if reset and http_status(error) == 429:
            return float(reset[1]) + 1  # The header rounds down.
    return 0.0
