"""Inputs on an object store, or on any other filesystem of fsspec."""

from typing import Any, BinaryIO

from tokshard import storage
from tokshard.sources.model import Input
from tokshard.sources.stores.base import Entry, ranged, unreliable

_DIGESTS = ("ETag", "etag", "md5Hash", "crc32c")
_TIMES = ("LastModified", "last_modified", "updated", "mtime", "modify", "created")


class ObjectStore:
    def __init__(self, url: str) -> None:
        """`url` is any on the store, with the credentials that the job gave it."""
        self._fs, _ = storage.filesystem(url)

    def find(self, path: str) -> Entry | None:
        protocol, _, rest = storage.redact(path).partition("://")
        path = f"{protocol.lower()}://{rest.rstrip('/')}"
        try:
            return _entry(path, storage.retry(lambda: self._fs.info(path), f"look up {path}"))
        except FileNotFoundError:
            return None

    def list(self, folder: str) -> dict[str, Entry]:
        listing = storage.retry(lambda: self._fs.ls(folder, detail=True), f"list {folder}")
        # Some tools mark a folder with an empty object whose key ends in a slash.
        listing = [i for i in listing if i["type"] == "directory" or not i["name"].endswith("/")]
        named = {info["name"].rstrip("/").rpartition("/")[2]: info for info in listing}
        entries = {name: _entry(f"{folder}/{name}", info) for name, info in named.items()}
        # A listing may spell times unlike a look-up, against which the stamp is later checked.
        timed = [name for name, entry in entries.items() if entry.file and not entry.file.checksum]
        return entries | {name: self.find(entries[name].path) or entries[name] for name in timed}

    def open(self, input: Input) -> BinaryIO:
        return ranged(
            input, lambda start, stop: self._fs.cat_file(input.name, start=start, end=stop)
        )


def _entry(path: str, info: dict[str, Any]) -> Entry:
    if info["type"] == "directory":
        return Entry(path)
    size = info["size"]
    digest = next((str(info[key]).strip('"') for key in _DIGESTS if info.get(key)), None)
    if digest:
        return Entry(path, Input(path, size, f"{size}:{digest}", checksum=digest))
    time = next((info[key] for key in _TIMES if key in info), None)
    return Entry(path, Input(path, size, unreliable(f"{size}:{time}")))
