"""`tokshard.load`: an output as a `datasets.Dataset`."""

import contextlib
import os
import tempfile
from pathlib import Path

import datasets
import pyarrow as pa
import xxhash

from tokshard.errors import DataError, UsageError
from tokshard.output.manifest import Part
from tokshard.output.output import Output
from tokshard.storage.drafts import failing_as


def load(output: str | os.PathLike[str], split: str = "train") -> datasets.Dataset:
    """One split of a complete output, in any format.

        dataset = tokshard.load("out")

    Local Arrow parts are mapped where they lie. Others are first copied to the cache of `datasets`,
    under their checksums, so a changed output never gives its old rows.
    """
    opened = Output.open(os.fspath(output))
    if not opened.complete:
        raise DataError(f"{opened.folder.location} is incomplete. Run its job again to finish it.")
    parts = [part for part in opened.parts() if part.split == split]
    if not parts:
        splits = ", ".join(dict.fromkeys(part.split for part in opened.parts())) or "none"
        raise UsageError(
            f"{opened.folder.location} has no rows in a split {split!r}. Its splits: {splits}."
        )
    cache = Path(datasets.config.HF_DATASETS_CACHE, "tokshard")
    with failing_as("write to", str(cache)):
        cache.mkdir(parents=True, exist_ok=True)
        files = [_arrow_file(opened, part, cache) for part in parts]
    return datasets.concatenate_datasets(
        [datasets.Dataset.from_file(str(file)) for file in files], split=datasets.NamedSplit(split)
    )


def _arrow_file(output: Output, part: Part, cache: Path) -> Path:
    """A link serves for a local part, since `map` writes its results beside a dataset's files."""
    folder, first = output.folder, part.files[0]
    is_mapped = folder.is_local and output.manifest.settings.format == "arrow"
    content = " ".join(
        [*(file.xxh3_128 for file in part.files), folder.url(first.path) * is_mapped]
    )
    path = cache / f"{xxhash.xxh3_128_hexdigest(content.encode())}.arrow"
    if is_mapped:
        if not os.path.isfile(url := folder.url(first.path)) or os.path.getsize(url) != first.bytes:
            raise DataError(f"{url} is missing or damaged. Run the job again to mend the output.")
        with contextlib.suppress(FileExistsError):
            path.symlink_to(url)
    elif not path.exists():
        output.check_files(part.files)
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            draft = os.path.join(scratch, "draft")
            with pa.ipc.new_stream(draft, next(output.read(part)).schema) as writer:
                for batch in output.read(part):
                    writer.write_batch(batch)
            os.replace(draft, path)
    return path
