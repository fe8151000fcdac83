"""Files on an object store, or on any other file system of fsspec."""

from collections.abc import Callable, Collection
from typing import Any, BinaryIO, TypeVar, cast

import fsspec

from tokshard.base.secrets import redact
from tokshard.base.wording import describe
from tokshard.errors import DataError, UsageError
from tokshard.storage.base import FileInfo, Listed, Store, on_threads, unreliable
from tokshard.storage.drafts import Draft
from tokshard.storage.ranged import RangedFile
from tokshard.storage.retries import http_status, retry

T = TypeVar("T")

PACKAGES = {
    **dict.fromkeys(("s3", "s3a"), "'tokshard[s3]'"),
    **dict.fromkeys(("gs", "gcs"), "gcsfs"),
    **dict.fromkeys(("az", "abfs"), "adlfs"),
}
"""What to install for each scheme. Only these stores have the atomic create that a lease needs."""
_DIGESTS = ("ETag", "etag", "md5Hash", "crc32c")
_TIMES = ("LastModified", "last_modified", "updated", "mtime", "modify", "created")
_CHUNK_BYTES, _UPLOAD_BYTES = 8 << 20, 40 << 20
"""An upload is sent in chunks, as many at once as make `_UPLOAD_BYTES`."""
_MOST_CHUNKS = 10_000
"""S3's limit for one object."""


class ObjectStore(Store):
    def __init__(self, url: str, scheme: str) -> None:
        """`url` is any URL on the store, with the credentials that the user gave it."""
        name = redact(url)
        self._is_s3 = scheme in ("s3", "s3a")
        if self._is_s3 and name.count("@") < url.count("@"):
            raise UsageError(
                f"{name}: keys in the URL are not used. "
                "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or use a profile."
            )
        try:
            self._fs, _ = fsspec.core.url_to_fs(
                scheme + url[len(scheme) :], use_listings_cache=False
            )
        except ImportError as error:
            remedy = f"Install it: pip install {PACKAGES[scheme]}" if scheme in PACKAGES else error
            raise UsageError(f"{name}: {scheme}:// needs an extra. {remedy}") from None
        except ValueError as error:
            raise UsageError(f"{name} is not a usable URL: {describe(error)}.") from None

    def find(self, path: str) -> Listed | None:
        try:
            return _listed(path, retry(lambda: self._fs.info(path), f"look up {path}"))
        except FileNotFoundError:
            return None

    def list(self, folder: str) -> dict[str, Listed]:
        infos = retry(lambda: self._fs.ls(folder, detail=True), f"list {folder}")
        # Some tools mark a folder with an empty object whose key ends in a slash.
        infos = [i for i in infos if i["type"] == "directory" or not i["name"].endswith("/")]
        named = {info["name"].rstrip("/").rpartition("/")[2]: info for info in infos}
        found = {name: _listed(f"{folder}/{name}", info) for name, info in named.items()}
        # A listing may spell times unlike `find`, whose stamp this one is later compared with.
        timed = [name for name, each in found.items() if each.file and not each.file.checksum]
        return found | {name: self.find(found[name].path) or found[name] for name in timed}

    def open(self, file: FileInfo) -> BinaryIO:
        def fetch(start: int, stop: int) -> bytes:
            return bytes(self._fs.cat_file(file.name, start=start, end=stop))

        return cast(BinaryIO, RangedFile(file, fetch))

    def read(self, path: str) -> bytes:
        return bytes(retry(lambda: self._fs.cat_file(path), f"read {path}"))

    def publish(self, draft: Draft, path: str, *, sync: bool) -> None:
        # By itself s3fs holds ten chunks of 50 MB, and a copy of each.
        chunk = max(_CHUNK_BYTES, -(-draft.size // _MOST_CHUNKS))
        at_once = max(_UPLOAD_BYTES // chunk, 1)
        limits = {"chunksize": chunk, "max_concurrency": at_once} if self._is_s3 else {}
        _put(path, lambda: self._fs.put_file(str(draft.path), path, **limits))

    def create(self, draft: Draft, path: str) -> None:
        def request() -> None:
            try:
                self._fs.pipe_file(path, draft.path.read_bytes(), mode="create")
            except Exception as error:
                # Stores differ in how they tell the loser of a race, and fsspec knows only one way.
                if http_status(error) in (409, 412):
                    raise FileExistsError(path) from None
                raise

        _put(path, request)

    def remove(self, path: str) -> None:
        # Never in bulk, since a bulk delete does not report the objects that it failed to remove.
        retry(lambda: self._fs.rm_file(path), f"remove {path}")

    def sync(self, folder: str) -> None:
        """An object is durable once its upload has been answered."""

    def part_stamp(self, file: FileInfo) -> str:
        return file.checksum or ""

    def for_each(self, action: Callable[[str], T], paths: Collection[str]) -> tuple[T, ...]:
        return on_threads(action, paths)


def _put(path: str, request: Callable[[], object]) -> None:
    try:
        retry(request, f"write {path}")
    except FileNotFoundError as error:
        raise DataError(
            f"cannot write {path}: {describe(error)}. Check that the bucket exists."
        ) from None


def _listed(path: str, info: dict[str, Any]) -> Listed:
    if info["type"] == "directory":
        return Listed(path)
    size = info["size"]
    digest = next((str(info[key]).strip('"') for key in _DIGESTS if info.get(key)), None)
    if digest:
        return Listed(path, FileInfo(path, size, f"{size}:{digest}", checksum=digest))
    time = next((info[key] for key in _TIMES if key in info), None)
    return Listed(path, FileInfo(path, size, unreliable(f"{size}:{time}")))
