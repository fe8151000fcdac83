"""Lays out other people's text in columns."""

from collections.abc import Sequence

import wcwidth

_WIDEST = 200
"""A wider cell runs over its column, rather than widen every row."""


def align(rows: Sequence[Sequence[str]], right: Sequence[bool]) -> list[list[str]]:
    """Pads each cell to its column's width on a terminal. `right` marks the numeric columns."""
    widths = [
        max((width for width in map(wcwidth.width, column) if width <= _WIDEST), default=0)
        for column in zip(*rows, strict=True)
    ]
    pads = [wcwidth.rjust if is_right else wcwidth.ljust for is_right in right]
    return [
        [pad(cell, width) for pad, cell, width in zip(pads, row, widths, strict=True)]
        for row in rows
    ]


def join(rows: Sequence[Sequence[str]]) -> list[str]:
    return ["  ".join(row).rstrip() for row in rows]
