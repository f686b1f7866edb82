"""Draws the table of shapes in docs/performance.md, so that its figures stand in one place."""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parent.parent / "docs"


def main():
    table = (DOCS / "performance.md").read_text().partition("| shape | collect")[2].partition("\n\n")[0]
    rows = re.findall(r"^\| ([\w-]+)[^|]*\|.*?([\d.]+)×.*?([\d.]+)×", table, re.MULTILINE)
    figure = Figure(figsize=(8, 3.8), layout="constrained")
    axes = figure.subplots()
    for offset, column, label in ((-0.2, 1, "collect Parquet"), (0.2, 2, "one cycle")):
        ratios = [float(row[column]) for row in rows]
        axes.bar_label(axes.barh([place + offset for place in range(len(rows))], ratios, 0.38, label=label), padding=2)
    axes.axvline(1, color="black", linewidth=0.8, label="the faster peer")
    axes.axvline(2, color="black", linewidth=0.8, linestyle="--", label="the goal")
    axes.set_yticks(range(len(rows)), [row[0] for row in rows])
    axes.set_xlabel("our speed, as a multiple of the faster peer's")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(DOCS / "images" / "speed.png", dpi=100)


if __name__ == "__main__":
    main()
