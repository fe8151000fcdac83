"""What inputs and outputs on other machines have in common: URLs, filesystems and retries.

Local paths never come here for more than `is_url`, and so never import fsspec.
"""

import logging
import random
import re
import time
from collections.abc import Callable
from typing import Any, TypeVar

from tokshard.errors import DataError, TokshardError, UsageError

log = logging.getLogger(__name__)
T = TypeVar("T")

ATTEMPTS = 8
FIRST_PAUSE = 0.25
"""Seconds. Each pause doubles the last, so all the attempts span about half a minute."""
_LONGEST_PAUSE = 300.0

# Every log line is searched with these, so their repeats are bounded to keep that linear.
# A secret key may hold a slash, so after "user:" a login runs to the next "@", unless it is a port.
_LOGIN = re.compile(r"://(?:[^\s/]{0,8192}@|[^\s/:@]{1,512}:(?!\d+/)[^\s@]{0,512}@)")
_WEB_QUERY = re.compile(r"(?i)(https?://[^\s?]{0,4096}+)\?[^\s'\"]*")
# For a URL with spaces in it, or with another scheme, where a lone "?" belongs to a glob.
_PARAMETERS = re.compile(r"\?[\w.-]++=[^\s'\"]*")

_PACKAGES = {
    "s3": "'tokshard[s3]'",
    "s3a": "'tokshard[s3]'",
    "gs": "gcsfs",
    "gcs": "gcsfs",
    "az": "adlfs",
    "abfs": "adlfs",
}


def is_url(location: str) -> bool:
    return re.match(r"[A-Za-z][A-Za-z0-9+.-]+://", location) is not None


def scheme(url: str) -> str:
    return url.partition("://")[0].lower()


def redact(text: str) -> str:
    """Removes the user, password and query string from a URL, or from each URL in a message."""
    if "://" not in text:
        return text
    return _PARAMETERS.sub("", _WEB_QUERY.sub(r"\1", _LOGIN.sub("://", text)))


def filesystem(url: str) -> tuple[Any, str]:
    """The fsspec filesystem that holds `url`, and the path in it. Listings are never cached."""
    import fsspec

    protocol = scheme(url)
    if protocol in ("s3", "s3a") and redact(url).count("@") < url.count("@"):
        raise UsageError(
            f"{redact(url)}: keys in the URL are not used. "
            "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or use a profile."
        )
    try:
        fs, path = fsspec.core.url_to_fs(protocol + url[len(protocol) :], use_listings_cache=False)
    except ImportError as error:
        package = _PACKAGES.get(protocol)
        remedy = f"Install it: pip install {package}" if package else str(error)
        raise UsageError(f"{redact(url)}: {protocol}:// needs an extra. {remedy}") from None
    except ValueError as error:
        raise UsageError(f"{redact(url)} is not a usable URL: {describe(error)}.") from None
    return fs, path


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


def describe(error: BaseException) -> str:
    """One line about a library's error, with no secret in it."""
    lines = redact(str(error)).strip().splitlines()
    return lines[0].rstrip(". ") if lines else type(error).__name__


def http_status(error: BaseException | None) -> int | None:
    """The status of the reply behind an error of urllib, httpx, aiohttp or botocore."""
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
