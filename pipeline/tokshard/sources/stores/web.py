"""Inputs on a web server, read in ranges."""

import base64
import functools
import os
import re
import shutil
import tempfile
import urllib.error
import urllib.request
from collections.abc import Mapping
from http.client import HTTPResponse
from typing import IO, Any, BinaryIO
from urllib.parse import quote, unquote, urlsplit

import xxhash

from tokshard import storage
from tokshard.errors import UsageError
from tokshard.sources.model import Input
from tokshard.sources.stores.base import Entry, ranged, unreliable

_TIMEOUT_SECONDS = 60
_SIGNING = re.compile(
    r"(?i)x-(amz|goog)-|sig|token|key|expir|policy|auth|cred|secret|pass|hmac|accessid"
    r"|^(s[eiprstv]|spr|sip|sdd|srt|ss|sk\w{1,3}|download)$"
)


def public_name(url: str) -> str:
    """A name for `url` that shows no secret, and stays the same when it is signed anew.

    Parameters that may choose the file, as in "?id=7", are there as a digest.
    """
    address, _, query = url.partition("#")[0].partition("?")
    choosing = [p for p in query.split("&") if p and not _SIGNING.search(p.partition("=")[0])]
    name = storage.redact(address)
    if not choosing:
        return name
    folder, _, file = name.rpartition("/")
    return f"{folder}/[{xxhash.xxh3_64_hexdigest('&'.join(sorted(choosing)).encode())}]/{file}"


class WebStore:
    """One URL. A server has no folders that could be listed."""

    def __init__(self, url: str, headers: Mapping[str, str] | None = None) -> None:
        self._name = public_name(url)
        self._headers = dict(headers or {})
        try:
            parts = urlsplit(url)
            parts.port  # noqa: B018 (reading it checks it)
        except ValueError:
            raise UsageError(
                f"{self._name} is not a usable URL. Check its host and port."
            ) from None
        if parts.username is not None:
            login = unquote(f"{parts.username}:{parts.password or ''}").encode()
            self._headers["Authorization"] = f"Basic {base64.b64encode(login).decode()}"
        parts = parts._replace(netloc=parts.netloc.rpartition("@")[2], fragment="")
        self._url = quote(parts.geturl(), safe="%/:?&=+,;@!$'()*[]~")

    def find(self, path: str) -> Entry | None:
        try:
            return Entry(self._name, storage.retry(self._describe, f"read {self._name}"))
        except FileNotFoundError:
            return None

    def list(self, folder: str) -> dict[str, Entry]:
        return {}

    def open(self, input: Input) -> BinaryIO:
        copy: IO[bytes] | None = None

        def fetch(start: int, stop: int) -> bytes:
            nonlocal copy
            if copy is None:
                with _get(self._url, self._headers, (start, stop)) as reply:
                    if reply.status == 206 or stop - start == input.size:
                        return reply.read(stop - start)
                copy = _download(self._url, tuple(self._headers.items()), input)
            return os.pread(copy.fileno(), stop - start, start)

        return ranged(input, fetch)

    def _describe(self) -> Input:
        # Not HEAD: a signed URL is good only for the method that it was signed for.
        with _get(self._url, self._headers, (0, 1)) as reply:
            if reply.status == 200:
                length = reply.headers.get("Content-Length", "")
            else:
                length = reply.headers.get("Content-Range", "/0").rpartition("/")[2]
            etag, modified = reply.headers.get("ETag"), reply.headers.get("Last-Modified")
        size = int(length) if length.isdecimal() else self._measure()
        if etag and not etag.startswith("W/"):
            # An ETag tells the versions of one URL apart, but two files may share one.
            return Input(self._name, size, f"{size}:{etag}", checksum=f"{self._name} {etag}")
        return Input(self._name, size, unreliable(f"{size}:{etag}:{modified}"))

    def _measure(self) -> int:
        with _get(self._url, self._headers) as reply:
            return sum(map(len, iter(lambda: reply.read(1 << 20), b"")))


@functools.lru_cache(maxsize=2)
def _download(url: str, headers: tuple[tuple[str, str], ...], input: Input) -> IO[bytes]:
    """A nameless copy of a file whose server ignores ranges, kept for the file's next shard."""
    copy = tempfile.TemporaryFile()  # noqa: SIM115 (it closes when the cache drops it)
    with _get(url, dict(headers)) as reply:
        shutil.copyfileobj(reply, copy)
    copy.flush()
    if copy.tell() != input.size:
        raise ConnectionError(f"the reply was cut short ({copy.tell():,} of {input.size:,} bytes)")
    return copy


def _get(url: str, headers: Mapping[str, str], span: tuple[int, int] | None = None) -> HTTPResponse:
    request = urllib.request.Request(url, headers={"User-Agent": "tokshard", **headers})
    if span:
        request.add_header("Range", f"bytes={span[0]}-{span[1] - 1}")
    try:
        reply: HTTPResponse = _opener().open(request, timeout=_TIMEOUT_SECONDS)
    except urllib.error.HTTPError as error:
        if error.code == 416 and span == (0, 1):  # An empty file has no first byte.
            return _get(url, headers)
        error.close()
        if error.code in (404, 410):
            raise FileNotFoundError(f"HTTP {error.code}") from None
        raise
    return reply


@functools.cache
def _opener() -> urllib.request.OpenerDirector:
    return urllib.request.build_opener(_Redirects)


class _Redirects(urllib.request.HTTPRedirectHandler):
    """Sends credentials only to the server that they are for."""

    def redirect_request(self, req: urllib.request.Request, *reply: Any) -> Any:
        onward = super().redirect_request(req, *reply)
        if onward and urlsplit(onward.full_url)[:2] != urlsplit(req.full_url)[:2]:
            onward.remove_header("Authorization")
        return onward
