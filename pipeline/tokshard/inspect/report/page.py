"""Puts the sections of the report together, and writes the page."""

import json
import logging
import os
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2

from tokshard import __version__
from tokshard.base.wording import byte_size, percent, plural, printable
from tokshard.engine.files import TokenizerFile
from tokshard.engine.tokenizer import Tokenizer
from tokshard.errors import UsageError
from tokshard.inspect.lengths import histogram, percentiles
from tokshard.inspect.report import losses
from tokshard.inspect.report.census import take_census
from tokshard.inspect.report.pairs import removed_pairs
from tokshard.inspect.report.plot import plot_lengths
from tokshard.inspect.report.samples import sample_rows
from tokshard.options.job import FIELDS
from tokshard.options.mix import MIX_FIELDS
from tokshard.output.output import Output
from tokshard.output.private import HIDDEN, public_part
from tokshard.storage.drafts import failing_as
from tokshard.storage.locations import is_local

log = logging.getLogger(__name__)


def write_report(location: str, path: str, tokenizer_name: str | None = None) -> None:
    output = Output.open(location)
    _check_place(path, output)
    page = _template().render(_sections(output, output.find_tokenizer(tokenizer_name)))
    with failing_as("write", path):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(page, encoding="utf-8")
    log.info(f"wrote {path}")


def _check_place(path: str, output: Output) -> None:
    if not is_local(path) or not path.lower().endswith((".html", ".htm")):
        raise UsageError(f"-o {path}: give a local file whose name ends in .html.")
    folder = os.path.dirname(os.path.realpath(path))
    if any(folder == os.path.realpath(output.folder.url(n)) for n in output.manifest.folders):
        raise UsageError(f"-o {path}: a folder of parts may hold nothing else. Write it elsewhere.")


def _sections(output: Output, file: TokenizerFile | None) -> dict[str, Any]:
    manifest = output.manifest
    census = take_census(output)
    bins = histogram(census.lengths)
    # The page may be passed around, so it shows no local folder and no filter.
    settings = public_part(manifest).settings
    chosen = settings.chosen_options(MIX_FIELDS if output.is_mix else FIELDS)
    return {
        "version": __version__,
        "name": os.path.basename(os.path.normpath(output.folder.location)),
        "tokenizer": settings.tokenizer.replace(f"{HIDDEN}/", ""),
        "output": output,
        "counts": manifest.counts,
        "bytes": sum(file.bytes for part in manifest.parts for file in part.files),
        "options": {name: json.dumps(value, ensure_ascii=False) for name, value in chosen.items()},
        "census": census,
        "bins": bins,
        "percentiles": percentiles(census.lengths),
        "plot": plot_lengths(bins) if bins else None,
        "losses": losses.gather(output),
        "pairs": removed_pairs(output),
        "has_tokenizer": file is not None,
        "samples": sample_rows(output, Tokenizer(file)) if file else [],
    }


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(lambda name: (files(__package__) / name).read_text("utf-8")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "number": "{:,}".format,
        "percent": percent,
        "plural": plural,
        "byte_size": byte_size,
        "visible": _visible,
    }
    return environment.get_template("page.html.jinja")


def _visible(text: object) -> str:
    """Escaping keeps text from being markup. This keeps it from hiding or reordering any other."""
    return printable(str(text))
