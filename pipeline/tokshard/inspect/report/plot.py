"""Draws the histogram of lengths, as SVG that takes its colours and its font from the page."""

import io
import re

import matplotlib
from markupsafe import Markup
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from tokshard.inspect.lengths import Bin

# matplotlib knows no CSS variables, so it draws in these colours, which are then replaced.
_BAR, _TEXT, _GRID = "#000001", "#000002", "#000003"
_VARIABLES = {_BAR: "var(--accent)", _TEXT: "var(--faint)", _GRID: "var(--line)"}
_MOST_LABELS = 8


def plot_lengths(bins: list[Bin]) -> Markup:
    """The plot holds only numbers and words of ours, so it is safe to mark it as markup."""
    with matplotlib.rc_context():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tokshard"})
        drawing = io.StringIO()
        metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        _figure(bins).savefig(drawing, format="svg", transparent=True, metadata=metadata)
    # Inside HTML, SVG needs neither its XML heading nor its namespaces.
    svg = re.sub(r' xmlns(:\w+)?="[^"]*"', "", "<svg" + drawing.getvalue().partition("<svg")[2])
    for colour, variable in _VARIABLES.items():
        svg = svg.replace(colour, variable)
    return Markup(svg)


def _figure(bins: list[Bin]) -> Figure:
    figure = Figure(figsize=(4.4, 2), layout="constrained")
    axes = figure.subplots()
    everything = sum(each.rows for each in bins)
    axes.bar(range(len(bins)), [each.rows / everything for each in bins], 0.86, color=_BAR)
    labelled = range(len(bins) - 1, -1, -1 - (len(bins) - 1) // _MOST_LABELS)
    axes.set_xticks(labelled, [_short(bins[index].max) for index in labelled])
    axes.set_xlim(min(-0.6, len(bins) / 2 - 3.5), max(len(bins) - 0.4, len(bins) / 2 + 2.5))
    axes.set_xlabel("tokens, up to", color=_TEXT)
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.locator_params("y", nbins=5, steps=[1, 2, 5, 10])
    axes.tick_params(length=0, pad=6, labelcolor=_TEXT)
    axes.grid(axis="y", color=_GRID)
    axes.set_axisbelow(True)
    axes.spines[:].set_visible(False)
    return figure


def _short(length: int) -> str:
    """For a power of two, as people speak of context lengths: 4096 is 4k."""
    for unit, shift in (("M", 20), ("k", 10)):
        if length >> shift:
            return f"{length >> shift}{unit}"
    return str(length)
