"""The one parser of what users write for a place: a path or a URL."""

import os
import re
from urllib.parse import unquote

import xxhash

from tokshard.base.secrets import redact
from tokshard.storage.base import Store
from tokshard.storage.local import LocalStore

# Whole words of a query parameter's name, so that "auth" is one and "author" is not.
_SIGNING_WORD = re.compile(
    r"(api|access|auth|session|security)?(sig|signature|token|key|keyid|secret)|expir(es|y|ation)"
    r"|policy|auth(orization)?|cred(ential)?s?|pass(word|wd)?|hmac|accessid|amz|goog"
)
_AZURE_SIGNING = re.compile(r"(?i)s[eiprstv]|spr|sip|sdd|srt|ss|sk(oid|tid|[tesv])|download")


def scheme(location: str) -> str:
    """In lower case. A path has the scheme "file"."""
    found = "://" in location and re.match(r"([A-Za-z][A-Za-z0-9+.-]+)://", location)
    return found[1].lower() if found else "file"


def is_local(location: str) -> bool:
    return scheme(location) == "file"


def is_web(location: str) -> bool:
    return scheme(location) in ("http", "https")


def public_name(location: str) -> str:
    """A path, or a URL that shows no secret and stays the same when it is signed anew.

    Query parameters that may choose the file, as in "?id=7", are in the name as a digest.
    """
    if "://" not in location:
        return location
    if is_local(location):
        url = re.fullmatch(r"(?is)file://(?:localhost(?=/))?(.*)", location)
        return unquote(url[1]) if url else location
    if not is_web(location):
        return f"{scheme(location)}://{redact(location).partition('://')[2].rstrip('/')}"
    address, _, query = location.partition("#")[0].partition("?")
    choosing = sorted(each for each in query.split("&") if each and not _signs(each))
    if not choosing:
        return redact(address)
    folder, _, file = redact(address).rpartition("/")
    return f"{folder}/[{xxhash.xxh3_64_hexdigest('&'.join(choosing).encode())}]/{file}"


def place_of(location: str) -> str:
    """The one spelling of a path or URL, by which two can be compared. Links are resolved."""
    return os.path.realpath(public_name(location)) if is_local(location) else public_name(location)


def _signs(parameter: str) -> bool:
    name = parameter.partition("=")[0]
    words = map(str.lower, re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name))
    return bool(_AZURE_SIGNING.fullmatch(name)) or any(map(_SIGNING_WORD.fullmatch, words))


def locate(location: str, revision: str | None = None) -> tuple[Store, str]:
    """The store of a location, and the name to look for there. A path imports no HTTP client."""
    if is_local(location):
        return LocalStore(), public_name(location)
    if is_web(location):
        from tokshard.storage.web import WebStore

        return WebStore(location, public_name(location)), public_name(location)
    if scheme(location) == "hf":
        from tokshard.storage.hub import HubStore

        hub = HubStore(location, revision)
        return hub, hub.path
    from tokshard.storage.objects import ObjectStore

    return ObjectStore(location, scheme(location)), public_name(location)
