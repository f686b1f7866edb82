"""Draws the tables of shapes in docs/performance.md, so that their figures stand in one place."""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parent.parent / "docs"
TABLE = re.compile(r"^### (.+)\n\n\| shape .*\n\| ---.*\n((?:\|.*×.*\n)+)", re.MULTILINE)
ROW = re.compile(r"^\| (.+?) \|.* ([\d.]+)× \| ([\d.]+)× \|$", re.MULTILINE)


def draw(axes, work, rows):
    for offset, column, label in ((-0.21, 1, "in process"), (0.21, 2, "as a command")):
        places, ratios = [place + offset for place in range(len(rows))], [float(row[column]) for row in rows]
        axes.bar_label(axes.barh(places, ratios, 0.4, label=label), fmt="%.2f", padding=2, fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8, zorder=0, label="the faster peer")
    axes.axvline(2, color="black", linewidth=0.8, linestyle="--", label="the goal")
    axes.set_yticks(range(len(rows)), [row[0] for row in rows])
    axes.set_title(work, loc="left")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)


def main():
    figure = Figure(figsize=(10, 8), layout="constrained")
    tables = TABLE.findall((DOCS / "performance.md").read_text())
    for axes, (work, table) in zip(figure.subplots(2, 2, sharex=True).flat, tables, strict=True):
        draw(axes, work, ROW.findall(table))
    figure.supxlabel("our speed, as a multiple of the faster peer's")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(DOCS / "images" / "speed.png", dpi=100)


if __name__ == "__main__":
    main()
