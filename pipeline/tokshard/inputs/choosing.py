"""Which of the files in a folder are data. To leave out much that may be text is an error."""

import os
import re
from collections.abc import Container

from tokshard.base.logs import warn
from tokshard.base.wording import percent, some
from tokshard.errors import UsageError
from tokshard.inputs import formats
from tokshard.options.job import RowOptions
from tokshard.storage.base import Listed

_COMPANION = re.compile(
    r"(?i)(readme|licen[cs]e|copying|notice|changelog|sha\d*sums|md5sums)(\.(md|txt|rst))?"
    r"|dataset_infos?\.json|_success|_(common_)?metadata|_(started|committed)_\d+"
    r"|thumbs\.db|desktop\.ini|.*\.(crc|md5|sha\d+|toml|lock)"
)
"""Files that travel with data and are surely none."""
_METADATA = re.compile(r"(?i)_?(manifest|meta|metadata|stats|config|schema|tokenizer.*)\.json")
_BINARY = re.compile(
    r"(?i).*\.(png|jpe?g|gif|webp|bmp|tiff?|ico|wav|mp[34]|flac|ogg|opus|m4a|avi|mov|mkv|webm"
    r"|ttf|otf|woff2?|py[cod]|o|a|dll|dylib|exe|class|jar|whl|wasm"
    r"|np[yz]|pth|ckpt|safetensors|onnx|gguf|bin|idx)|(lib.*|.*\.(cpython.*|abi3))\.so"
)
"""Pictures, sound, fonts, compiled code and arrays of numbers.

A name such as train.pt or train.so may as well be Portuguese or Somali text.
"""
_SCRATCH = re.compile(
    r"_(temporary|te?mp|staging|logs|delta_log|change_data|spark_metadata)|__pycache__"
)
_ALSO_NAMED_AS = {"lines": "text", "conll": "text", "squad": "json"}
_MOST_LEFT_OUT = 0.01
_HOW_TO_CHOOSE = (
    "Choose with --input-format: 'text' reads each file, such as source code, as a document. "
    "Or give a pattern, such as 'corpus/**/*.jsonl'."
)
_MAP_RESULT = re.compile(r"/cache-[0-9a-f]{16}[^/]*\.arrow$")


class NothingThereError(UsageError):
    """A path, folder or glob names no data."""


def is_hidden(name: str) -> bool:
    return name.startswith((".", "~$")) or name == "__MACOSX"


def is_scratch(name: str) -> bool:
    """Whether a folder holds a program's logs or unfinished work."""
    return _SCRATCH.fullmatch(name) is not None


def is_private(name: str) -> bool:
    """Spark and Hive read nothing under such a name. In source code it is an ordinary one."""
    return name.startswith("_") and "=" not in name


def choose(
    found: list[Listed],
    named: Container[str],
    private: Container[str],
    options: RowOptions,
    where: str,
) -> list[Listed]:
    """The data among the files found at `where`.

    Those in `named` were asked for by name, and those in `private` lie in a private folder.
    """
    found, kinds = _without_map_results(found), dict[str, str | None]()
    reads_code = options.input_format == "text"
    for listed in found:
        name = listed.path.rpartition("/")[2]
        is_named = listed.path in named
        if not is_named and _COMPANION.fullmatch(name):
            continue
        if not is_named and (_METADATA.fullmatch(name) or _BINARY.fullmatch(name)):
            kinds[listed.path] = "no text"
        elif not reads_code and (listed.path in private or (is_private(name) and not is_named)):
            kinds[listed.path] = "private"
        elif not is_named:
            kinds[listed.path] = formats.by_name(name)

    wanted = _kinds_to_read(set(kinds.values()), options)
    unread = [each for each in found if each.path in kinds and kinds[each.path] not in wanted]
    chosen = [e for e in found if (kinds[e.path] in wanted if e.path in kinds else e.path in named)]
    if not chosen:
        holds = f"only {some([each.path for each in unread])}" if unread else "no data"
        raise NothingThereError(
            f"{where} holds {holds}. tokshard looks for Parquet, Arrow, JSON, CSV, CoNLL and .txt "
            f"files. {_HOW_TO_CHOOSE}"
        )
    if not options.input_format:
        _check_little_is_lost([e for e in unread if kinds[e.path] != "no text"], chosen, where)
    refuse_copies([listed.path for listed in chosen], converted=True)
    why = "not data, going by the name; to read a file, name it as an input"
    mention_unread([each.path for each in unread], why)
    return chosen


def _kinds_to_read(present: set[str | None], options: RowOptions) -> set[str | None]:
    """Formats, as the files' names tell them. None stands for a name that tells none."""
    has_text = options.separator and {None, "text"} & present
    if asked := options.input_format or (has_text and "text"):
        wanted = {None, asked, _ALSO_NAMED_AS.get(asked)}
        # The option may be there to overrule the names.
        return wanted if wanted & present else {"json", "csv", "text", "conll"}
    # Beside tables, a text file is more likely a note than a document.
    return present - {None, "no text", "private", "text"} or {"text"}


def _check_little_is_lost(unread: list[Listed], chosen: list[Listed], where: str) -> None:
    def size(listed: Listed) -> int:
        return listed.file.size if listed.file else 0

    lost = sum(map(size, unread))
    if lost > _MOST_LEFT_OUT * (total := lost + sum(map(size, chosen))):
        largest = [each.path for each in sorted(unread, key=size, reverse=True)]
        raise UsageError(
            f"{percent(lost / total)} of {where} may hold text, and would be left out because of "
            f"its files' names: {some(largest)}.",
            _HOW_TO_CHOOSE,
        )


def _without_map_results(found: list[Listed]) -> list[Listed]:
    """`datasets` keeps the result of each `map` or `filter` beside the rows that it was made of."""
    arrow = {each.path: _MAP_RESULT.search(each.path) for each in found if ".arrow" in each.path}
    with_rows = {os.path.dirname(path) for path, is_result in arrow.items() if not is_result}
    return [e for e in found if not (arrow.get(e.path) and os.path.dirname(e.path) in with_rows)]


def refuse_copies(paths: list[str], *, converted: bool) -> None:
    """A file beside its own compressed copy, or its `converted` one, would double its rows."""
    first: dict[str, str] = {}
    for path in paths:
        stem = formats.without_compression(path)
        if converted and formats.by_name(stem):
            stem = os.path.splitext(stem)[0] + ".*"
        if first.setdefault(stem, path) != path:
            raise UsageError(
                f"{first[stem]} and {path} differ only in their extension, so they may hold the "
                "same rows.",
                "Give a pattern that matches one kind, such as 'corpus/*.jsonl'. "
                "To read both, give a pattern in quotes for each.",
            )


def mention_unread(paths: list[str], why: str) -> None:
    if paths:
        warn(f"left out {some(list(dict.fromkeys(paths)))} ({why}).")
