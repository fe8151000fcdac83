"""Files on a web server. httpx follows redirects, and sends a login only to its own server."""

import contextlib
import functools
import logging
import os
import tempfile
from collections.abc import Iterator, Mapping
from typing import IO, BinaryIO, cast

import httpx2 as httpx

from tokshard.base.secrets import redact
from tokshard.errors import UsageError
from tokshard.storage.base import FileInfo, Listed, Store, unreliable
from tokshard.storage.ranged import RangedFile
from tokshard.storage.retries import retry

_TIMEOUT_SECONDS = 60


class WebStore(Store):
    """One URL, which goes by `name`. A server has no folders that could be listed."""

    def __init__(
        self,
        url: str,
        name: str,
        headers: Mapping[str, str] | None = None,
        *,
        never_changes: bool = False,
    ) -> None:
        self._never_changes = never_changes
        self._name = name
        self._headers = dict(headers or {})
        try:
            self._url = httpx.URL(url)
        except httpx.InvalidURL:
            raise UsageError(f"{name} is not a usable URL. Check its host and port.") from None

    def find(self, path: str) -> Listed | None:
        try:
            return Listed(self._name, retry(self._describe, f"read {self._name}"))
        except FileNotFoundError:
            return None

    def list(self, folder: str) -> dict[str, Listed]:
        return {}

    def open(self, file: FileInfo) -> BinaryIO:
        def fetch(start: int, stop: int) -> bytes:
            if file not in _copies:
                with self._get(start, stop) as reply:
                    if reply.status_code == 206:
                        return b"".join(reply.iter_raw())
                    _keep_copy(file, reply)
            return os.pread(_copies[file].fileno(), stop - start, start)

        return cast(BinaryIO, RangedFile(file, fetch))

    def _describe(self) -> FileInfo:
        # Not HEAD: a signed URL is good only for the method that it was signed for.
        with self._get(0, 1) as reply:
            if reply.status_code == 200:
                length = reply.headers.get("Content-Length", "")
            else:
                length = reply.headers.get("Content-Range", "/0").rpartition("/")[2]
            etag, modified = reply.headers.get("ETag"), reply.headers.get("Last-Modified")
        if not length.isdecimal():
            with self._get(0, None) as reply:
                length = str(sum(map(len, reply.iter_raw())))
        name, size = self._name, int(length)
        if etag and not etag.startswith("W/"):
            # An ETag tells the versions of one URL apart, but two files may share one.
            return FileInfo(name, size, f"{size}:{etag}", checksum=f"{name} {etag}")
        return FileInfo(name, size, unreliable(f"{size}:{etag}:{modified}"))

    @contextlib.contextmanager
    def _get(self, start: int, stop: int | None) -> Iterator[httpx.Response]:
        wanted = {"Range": f"bytes={start}-{stop - 1}"} if stop else {}
        client = _client(os.getpid())
        if target := _redirects.get(self._url):
            login = self._headers if target.netloc == self._url.netloc else {}
            with client.stream("GET", target, headers=login | wanted) as reply:
                if reply.is_success:
                    yield reply
                    return
            _redirects.pop(self._url, None)  # It has most likely expired.
        with client.stream("GET", self._url, headers=self._headers | wanted) as reply:
            if reply.status_code in (404, 410):
                raise FileNotFoundError(f"HTTP {reply.status_code}")
            if (reply.status_code, stop) != (416, 1):  # An empty file has no first byte.
                reply.raise_for_status()
            if self._never_changes and reply.history:
                _redirects[self._url] = reply.url
            yield reply


_redirects: dict[httpx.URL, httpx.URL] = {}
"""Where a URL last led. The Hub limits how often it may be asked that, but not the download."""


def _without_secrets(record: logging.LogRecord) -> bool:
    record.msg, record.args = redact(record.getMessage()), ()
    return True


logging.getLogger(httpx.__name__).addFilter(_without_secrets)  # It logs each request's whole URL.


@functools.cache
def _client(process: int) -> httpx.Client:
    """One for each process, since a forked worker must not use its parent's connections."""
    headers = {"User-Agent": "tokshard", "Accept-Encoding": "identity"}
    return httpx.Client(headers=headers, timeout=_TIMEOUT_SECONDS, follow_redirects=True)


_copies: dict[FileInfo, IO[bytes]] = {}
"""Downloads of the latest files whose server ignores ranges, kept for their next shards."""
_MOST_COPIES = 8


def _keep_copy(file: FileInfo, reply: httpx.Response) -> None:
    copy = tempfile.TemporaryFile()  # noqa: SIM115 (it closes when it is dropped)
    copy.writelines(reply.iter_raw())
    copy.flush()
    if copy.tell() != file.size:
        raise ConnectionError(f"the reply was cut short ({copy.tell():,} of {file.size:,} bytes)")
    _copies[file] = copy
    for old in list(_copies)[:-_MOST_COPIES]:
        _copies.pop(old, None)
