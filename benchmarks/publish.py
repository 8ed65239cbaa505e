"""Write results into the docs: for each target, a page of tables and a chart."""

import math
import statistics
from html import escape
from pathlib import Path

from benchmarks import report

PAGES = Path(__file__).parent.parent / "docs" / "performance"
LEFT, WIDTH, ROW, TOP = 190, 560, 30, 44
OCTAVES = 2


def _place(ratio):
    return LEFT + WIDTH * (0.5 + max(-OCTAVES, min(math.log2(ratio), OCTAVES)) / (2 * OCTAVES))


def chart(rows, title):
    """A dot for each row, and a bar for each group's geometric mean."""
    groups = report.grouped(rows)
    bottom = TOP + ROW * len(groups)
    shapes = [f'<rect width="100%" height="100%" fill="white"/><text x="10" y="22">{escape(title)}</text>']
    for octave in range(-OCTAVES, OCTAVES + 1):
        x = _place(2**octave)
        shapes.append(f'<path d="M{x} {TOP}V{bottom}" stroke="{"#ddd" if octave else "#555"}"/>')
        shapes.append(f'<text x="{x}" y="{bottom + 18}" text-anchor="middle">{2**octave:g}x</text>')
    for at, (group, members) in enumerate(groups.items()):
        y, ratios = TOP + ROW * at + ROW // 2, list(map(report.ratio, members))
        shapes.append(f'<text x="{LEFT - 14}" y="{y + 4}" text-anchor="end">{escape(group)}</text>')
        for ratio in ratios:
            colour = "#2a7ab9" if ratio >= 1 else "#d9692a"
            shapes.append(f'<circle cx="{_place(ratio):.0f}" cy="{y}" r="4" fill="{colour}" opacity=".5"/>')
        mean = statistics.geometric_mean(ratios)
        shapes.append(f'<path d="M{_place(mean):.0f} {y - 10}v20" stroke="black" stroke-width="2.5"/>')
        shapes.append(f'<text x="{LEFT + WIDTH + 14}" y="{y + 4}">{mean:.2f}x</text>')
    size = f'width="{LEFT + WIDTH + 70}" height="{bottom + 30}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">',
            *shapes,
            "</svg>\n",
        ]
    )


def publish(target, results):
    """`results` has the machine's description, its limits and the rows. Other targets' pages stay as they are."""
    rows = results["rows"]
    threads = max(row["threads"] for row in rows)
    title = f"Speed against the fastest peer ({target}, {threads} threads): each benchmark, and geometric means"
    limits = "; ".join(f"on {count}, {text}" for count, text in sorted(results["limits"].items()))
    sections = [
        f"# Figures on {target}",
        "<!-- `make bench ARGS=--write` writes this page. -->",
        f"Measured by [this method](../performance.md) on {results['machine']}. Limits by threads: {limits}.",
        f"![{title}]({target}.svg)",
        report.summary(rows),
        report.tables(rows),
    ]
    PAGES.mkdir(exist_ok=True)
    (PAGES / f"{target}.svg").write_text(chart([row for row in rows if row["threads"] == threads], title))
    (PAGES / f"{target}.md").write_text("\n\n".join(sections) + "\n")
