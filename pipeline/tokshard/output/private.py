"""Keeps local paths and a filter's literals out of the files that get published with an output.

The manifest on disk has stand-ins for them. The real values are in `.state/`, and are put back as
the manifest is read.
"""

import contextlib
import os
from typing import Any

import msgspec
from msgspec.structs import replace

from tokshard.output.manifest import Manifest
from tokshard.storage.folder import STATE, Folder

PRIVATE = f"{STATE}/private.json"
HIDDEN = "..."
_PRIVATE_OPTIONS = ("where",)
_LEAST_SHARED = 3
"""Paths are related if they begin with this many equal names: the root and two folders."""


class _Private(msgspec.Struct):
    tokenizer: str
    options: dict[str, Any]
    inputs: list[str]
    benchmarks: dict[str, str]


def read_manifest(folder: Folder) -> Manifest | None:
    """With its private values, unless the output was copied without `.state/`."""
    manifest = Manifest.read(folder)
    if manifest:
        with contextlib.suppress(ValueError, KeyError):
            return _with(manifest, msgspec.json.decode(folder.read(PRIVATE) or b"", type=_Private))
    return manifest


def private_part(manifest: Manifest) -> bytes:
    return msgspec.json.encode(_private_of(manifest))


def public_part(manifest: Manifest) -> Manifest:
    real = _private_of(manifest)
    library, colon, path = real.tokenizer.partition(":")
    if real.tokenizer.startswith("/"):
        library, colon, path = "", "", real.tokenizer
    is_local = os.path.isabs(path) and not path.startswith("//")
    public = _Private(
        f"{library}{colon}{HIDDEN}/{os.path.basename(path)}" if is_local else real.tokenizer,
        dict.fromkeys(real.options, HIDDEN),
        public_names(real.inputs),
        dict(zip(real.benchmarks, public_names([*real.benchmarks.values()]), strict=True)),
    )
    return _with(manifest, public)


def public_names(names: list[str]) -> list[str]:
    """Local paths lose the folder that they all lie in. URLs stay.

    Paths from unrelated places keep only as many of their last names as tell them apart.
    """
    paths = {name: name.split("/") for name in names if name.startswith("/")}
    shared = len(os.path.commonprefix([path[:-1] for path in paths.values()]))
    first = shared
    if shared < _LEAST_SHARED:  # The rest of each path would still be nearly all of it.
        first = -1
        while len({tuple(path[first:]) for path in paths.values()}) < len(paths):
            first -= 1
    return ["/".join(paths[name][first:]).lstrip("/") if name in paths else name for name in names]


def _private_of(manifest: Manifest) -> _Private:
    options = manifest.settings.options
    return _Private(
        manifest.settings.tokenizer,
        {name: options[name] for name in _PRIVATE_OPTIONS if options.get(name)},
        [each.name for each in manifest.inputs],
        {name: each.name for name, each in manifest.benchmarks.items()},
    )


def _with(manifest: Manifest, values: _Private) -> Manifest:
    settings = manifest.settings
    return replace(
        manifest,
        settings=replace(
            settings,
            tokenizer=values.tokenizer,
            options=settings.options | values.options,
            resolved=settings.resolved and settings.resolved | values.options,
        ),
        inputs=[
            replace(e, name=name) for e, name in zip(manifest.inputs, values.inputs, strict=True)
        ],
        benchmarks={
            n: replace(e, name=values.benchmarks[n]) for n, e in manifest.benchmarks.items()
        },
    )
