"""Draws the engines' speeds. Usage: chart.py FILE JSON, by corpus, tokenizer and engine."""

import json
import sys

import numpy as np
from matplotlib.figure import Figure


def main(path: str, content: str) -> None:
    results: dict[str, dict[str, dict[str, float]]] = json.loads(content)
    figure = Figure((1.5 + 3.2 * len(results), 3.8), layout="constrained")
    panels = figure.subplots(1, len(results), sharey=True, squeeze=False)[0]
    for panel, (corpus, cells) in zip(panels, results.items(), strict=True):
        rows = np.arange(len(cells))
        ours = [speeds.pop("tokshard") for speeds in cells.values()]
        peers = [max(speeds.values(), default=0) for speeds in cells.values()]
        for shift, speeds, colour, label in (
            (-0.2, ours, "#1f6fb2", "tokshard: ids, offsets and mask"),
            (0.2, peers, "#b0b0b0", "the fastest peer: ids alone"),
        ):
            bars = panel.barh(rows + shift, speeds, 0.4, color=colour, label=label)
            panel.bar_label(bars, fmt="%.0f", padding=2, fontsize=8)
        panel.set(title=corpus, xlabel="MB/s on one core", yticks=rows, yticklabels=list(cells))
        panel.spines[["top", "right"]].set_visible(False)
        panel.margins(x=0.12)
    panels[0].invert_yaxis()
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    figure.savefig(path, dpi=110, metadata={"Software": None})


if __name__ == "__main__":
    main(*sys.argv[1:])
