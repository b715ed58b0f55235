"""Draw the speed table of docs/benchmarks.md as docs/images/speed.png.

python -m benchmarks.plot
"""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"
ROW = re.compile(r"^\| (.+?) \| (VW.*?) \| .+? \| \*\*([\d.]+)×.*? \| ([\d.]+)× \|", re.MULTILINE)


def main():
    works, _, ratios, aims = zip(*ROW.findall((DOCS / "benchmarks.md").read_text()), strict=True)
    ratios, aims = list(map(float, ratios)), list(map(float, aims))
    axes = Figure(figsize=(8, 4.5), layout="constrained").subplots()
    colours = [
        "#1667b8" if ratio >= aim else "#8fbbe6" for ratio, aim in zip(ratios, aims, strict=True)
    ]
    labels = (f"{work}: {ratio:.2f}×" for work, ratio in zip(works, ratios, strict=True))
    axes.barh([label.replace("`", "") for label in labels], ratios, color=colours)
    axes.scatter(aims, range(len(aims)), marker="|", s=150, color="#d9622b", label="aim", zorder=3)
    axes.axvline(1, color="#5d6b7a", linewidth=1)
    axes.set(xlabel="speed, as a multiple of Vowpal Wabbit's", ylim=(len(works) - 0.4, -0.6))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    axes.figure.savefig(DOCS / "images" / "speed.png", dpi=100)


if __name__ == "__main__":
    main()
