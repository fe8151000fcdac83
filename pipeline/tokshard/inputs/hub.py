"""Asks `datasets` which files of a Hub dataset it would load."""

import datasets

from tokshard.base.secrets import redact
from tokshard.base.wording import describe
from tokshard.errors import UsageError
from tokshard.inputs import formats
from tokshard.inputs.splits import Input, choose_splits
from tokshard.options.job import RowOptions
from tokshard.storage.hub import HUB_URL, HubStore
from tokshard.storage.retries import http_status

_ROW_CHOOSING_OPTIONS = ("filters", "skiprows", "skipfooter", "nrows", "comment")


def data_files(hub: HubStore, options: RowOptions) -> list[Input]:
    splits = hub.ask(lambda: _splits(hub, options.config))
    found = []
    for split in choose_splits([*splits], options, hub.root):
        for url in splits[split]:
            match = HUB_URL.fullmatch(url)
            listed = match and hub.find(f"{hub.root}/{match['path']}")
            if not listed or not listed.file:
                raise UsageError(
                    f"{hub.root} keeps its data in {redact(url)}, which is not a file of its own. "
                    "Load it with datasets and pass that as the input."
                )
            found.append(Input(listed, split))
    has_text = any(formats.by_name(each.listed.path) == "text" for each in found)
    if has_text and not (options.input_format or options.separator):
        raise UsageError(
            f"{hub.root} has text files. For a document a line, as datasets reads them, pass "
            "--input-format lines. For a document a file, pass --input-format text."
        )
    return found


def _splits(hub: HubStore, config: str | None) -> dict[str, list[str]]:
    # datasets can take a failed request for a missing file and go on, so it is asked twice.
    answer = _ask_datasets(hub, config)
    if answer != _ask_datasets(hub, config):
        raise ConnectionError("the Hub gave two different lists of files")
    if isinstance(answer, str):
        raise UsageError(f"{hub.root}: {answer}. Check --config.")
    return answer


def _ask_datasets(hub: HubStore, config: str | None) -> dict[str, list[str]] | str:
    """The files of each split, or why there are none."""
    try:
        builder = datasets.load_dataset_builder(hub.repository, config, revision=hub.commit)
    except (ValueError, RuntimeError, FileNotFoundError) as error:
        unreached = "LocalEntryNotFoundError" in str(error)
        if unreached or http_status(error) in (429, *range(500, 600)):
            raise ConnectionError(describe(error)) from error
        why = redact(str(error)).partition("Example of usage")[0]
        return " ".join(why.split()).rstrip(".")
    for option in _ROW_CHOOSING_OPTIONS:
        if getattr(builder.config, option, None):
            raise UsageError(
                f"{hub.root}: its card chooses rows with {option!r}, which tokshard does not heed. "
                "Load it with datasets and pass that, or name its files and give --where."
            )
    if not builder.config.data_files:  # After a failed request, datasets tries its cache.
        raise ConnectionError("the Hub did not list the dataset's files")
    return {str(split): list(urls) for split, urls in builder.config.data_files.items()}
