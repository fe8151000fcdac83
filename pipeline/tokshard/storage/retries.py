"""Tries a request to another machine again, for as long as its failure may pass."""

import logging
import random
import re
import time
from collections.abc import Callable
from typing import TypeVar

from tokshard.errors import DataError, TokshardError
from tokshard.messages.secrets import redact
from tokshard.messages.wording import describe

log = logging.getLogger(__name__)
T = TypeVar("T")

ATTEMPTS = 8
FIRST_PAUSE = 0.25
"""Seconds. Each pause doubles the last, so all the attempts span about half a minute."""
_LONGEST_PAUSE = 300.0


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
            pause = FIRST_PAUSE * 2 ** (attempt - 1) * random.uniform(0.75, 1.25)
            pause = min(max(pause, _asked_pause(error)), _LONGEST_PAUSE)
            log.debug("%s; trying again in %.1f s", problem, pause)
        time.sleep(pause)


def http_status(error: BaseException | None) -> int | None:
    """The status of the reply behind an error of httpx, aiohttp or botocore."""
    while error is not None:
        reply = getattr(error, "response", None)
        if isinstance(reply, dict):
            status = reply.get("ResponseMetadata", {}).get("HTTPStatusCode")
        else:
            status = getattr(reply, "status_code", None) or getattr(error, "status", None)
        if isinstance(status, int):
            return status
        error = error.__cause__
    return None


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
    headers = getattr(getattr(error, "response", error), "headers", None) or {}
    asked = str(headers.get("Retry-After", ""))
    return float(asked) if asked.isdecimal() else 0.0
