"""The flags of `tokshard build`. Each overrides its key in the build file, for every step."""

from dataclasses import replace

from tokshard.options.declaring import Field
from tokshard.options.job import FIELDS


def _with_help(name: str, help: str) -> Field:
    return replace(FIELDS[name], option=replace(FIELDS[name].option, help=help))


BUILD_FIELDS = {
    field.name: field
    for field in (
        _with_help("output", "The folder, or its URL, in which each step gets a folder."),
        FIELDS["strict"],
        _with_help("prune", "Drop the rows of inputs that are gone, from every step."),
        _with_help("restart", "Start over each run step whose settings have changed."),
        *map(FIELDS.__getitem__, ("time_limit", "workers", "lease", "dask")),
        *map(FIELDS.__getitem__, ("json", "quiet", "log_file")),
    )
}
