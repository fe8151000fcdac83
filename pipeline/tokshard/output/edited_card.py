"""Keeps the config of a card current after the user has edited it. The user's own text stays."""

import codecs
import re
from typing import Any

import yaml

from tokshard.errors import UsageError

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\r?\n(?P<yaml>.*?)^---[ \t]*\r?$", re.S | re.M)
_CONFIGS = re.compile(r"""^["']?configs["']?[ \t]*:.*\n(?:(?:(?:#.*|\r)?\n)*[- \t].*\n)*""", re.M)
"""The key and its value. Empty lines and comments after the value belong to the next key."""
_DIGEST = re.compile(r"parts [0-9a-f]{32}")
_OUR_PATH = re.compile(r"data(-[\w.]+)?/(part-)?\*(\.\w+)?")


def with_current_config(edited: bytes, rendered: bytes, url: str) -> bytes:
    """`rendered` is the card that tokshard would write."""
    front = _FRONT_MATTER.match(rendered.decode())
    assert front
    if not (ours := yaml.safe_load(front["yaml"]).get("configs")):
        return edited
    text = _decoded(edited)
    line_end = "\r\n" if "\r\n" in text else "\n"
    if not (front := _FRONT_MATTER.match(text)):
        return _encoded(f"---\n{_dumped(ours)}---\n".replace("\n", line_end) + text)
    if front["yaml"].lstrip().startswith("{"):  # YAML may be JSON, which has no lines to replace.
        raise UsageError(f"the top of {url} is written as JSON. Write it as YAML, a key to a line.")
    block = _CONFIGS.search(text, *front.span("yaml"))
    try:
        theirs = yaml.safe_load(block[0])["configs"] if block else []
        configs = [_current(each, ours[0], is_alone=len(theirs) < 2) for each in theirs or ours]
    except (yaml.YAMLError, TypeError, AttributeError, RecursionError):
        raise UsageError(
            f"the configs at the top of {url} cannot be read, so load_dataset could give old rows. "
            "Mend them, or remove them."
        ) from None
    if configs == theirs:
        return _encoded(text)
    start, stop = block.span() if block else [front.end("yaml")] * 2
    return _encoded(text[:start] + _dumped(configs).replace("\n", line_end) + text[stop:])


def _decoded(card: bytes) -> str:
    """`datasets` finds no config behind a byte order mark, and reads no UTF-16."""
    if card.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return card.decode("utf-16", errors="replace")
    return card.decode("utf-8-sig", errors="surrogateescape")


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _current(config: dict[str, Any], ours: dict[str, Any], *, is_alone: bool) -> dict[str, Any]:
    """Every config gets the digest of the parts. One that lists our folders gets today's splits."""
    description, found = _DIGEST.subn(ours["description"], str(config.get("description") or ""))
    current = config | {
        "description": description if found else f"{description} {ours['description']}".strip()
    }
    files = config.get("data_files")
    entries = [each for each in files if isinstance(each, dict)] if isinstance(files, list) else []
    are_ours = entries and all(_OUR_PATH.fullmatch(str(each.get("path"))) for each in entries)
    if are_ours and (is_alone or config.get("config_name") == "default"):
        current["data_files"] = ours["data_files"]
    return current


def _dumped(configs: list[dict[str, Any]]) -> str:
    return str(yaml.safe_dump({"configs": configs}, sort_keys=False, allow_unicode=True))
