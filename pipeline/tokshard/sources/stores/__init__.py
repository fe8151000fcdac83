"""The places where inputs lie. Only the local one is imported unless a job names another."""

import functools
from urllib.parse import unquote, urlsplit

from tokshard import storage
from tokshard.job import Job
from tokshard.sources.model import Input
from tokshard.sources.stores.base import Store
from tokshard.sources.stores.local import LocalStore


def resolve(location: str, revision: str | None = None) -> tuple[Store, str]:
    """The store of a path or URL as the user wrote it, and the path to look for there."""
    if not storage.is_url(location):
        return LocalStore(), location
    scheme = storage.scheme(location)
    if scheme == "file":
        return LocalStore(), unquote(location.partition("://")[2].removeprefix("localhost"))
    if scheme in ("http", "https"):
        from tokshard.sources.stores.web import WebStore, public_name

        return WebStore(location), public_name(location)
    if scheme == "hf":
        from tokshard.sources.stores.hub import HubStore

        hub = HubStore(location, revision)
        return hub, hub.path
    from tokshard.sources.stores.objects import ObjectStore

    return ObjectStore(location), storage.redact(location)


def holding(input: Input, job: Job) -> Store:
    """The store of a discovered input. Its name has no credentials, so they come from the job."""
    if input.location or not storage.is_url(input.name):
        return resolve(input.location or input.name)[0]
    written = _as_written(tuple(item for item in job.inputs if isinstance(item, str)))
    return resolve(written.get(_address(input.name), input.name))[0]


@functools.lru_cache(maxsize=1)
def _as_written(locations: tuple[str, ...]) -> dict[str, str]:
    return {_address(each): each for each in locations if storage.is_url(each)}


def _address(url: str) -> str:
    """What one set of credentials is good for: a web URL, or all of another kind of server."""
    if storage.scheme(url) in ("http", "https"):
        from tokshard.sources.stores.web import public_name

        return public_name(url)
    parts = urlsplit(storage.redact(url).replace("[", "").replace("]", ""))
    return f"{parts.scheme}://{parts.netloc}"
