"""Rows of results as Markdown."""

import itertools
import statistics

HEADER = "| Work | Threads | evenflame | Peers | Speed (range of rounds) | Target | Notes |\n" + "| --- " * 7 + "|"
# For each group that has them: the geometric mean to reach, and the least for any row.
GOALS = {
    "compiled inference": (1.4, 1.0),
    "eager models": (1.7, 1.15),
    "hub models": (1.3, 1.1),
    "libraries": (1.3, 1.0),
    "compiled training": (1.1, None),
    "awkward shapes": (None, 0.7),
}
LISTED_IN_FULL = (
    *("compiled inference", "eager models", "hub models", "libraries", "transforms", "convolution", "products"),
    *("compiling", "compiled training", "ONNX files in use", "distributed", "overhead"),
)
"""The groups whose rows someone would look up."""


def ratio(row):
    return statistics.median(row["ratios"])


def _duration(seconds):
    return f"{seconds * 1e6:.3g} us" if seconds < 1e-3 else f"{seconds * 1e3:,.{2 if seconds < 0.1 else 0}f} ms"


def line(row):
    (_, ours), *peers = row["seconds"].items()
    notes = {True: [], False: ["**OUTPUTS DIFFER**"], None: ["outputs not compared"]}[row["agrees"]]
    if row["share"]:
        notes.append(f"{row['share'][1]:.0%} of {row['share'][0]}")
    if row["peaks"]:
        notes.append("peak MiB: " + ", ".join(f"{side} {peak / 2**20:.0f}" for side, peak in row["peaks"].items()))
    cells = [
        row["name"],
        str(row["threads"]),
        _duration(ours),
        ", ".join(f"{side} {_duration(seconds)}" for side, seconds in peers),
        f"**{ratio(row):.2f}x** ({min(row['ratios']):.2f}-{max(row['ratios']):.2f})",
        f"{row['goal']:.3g}x" + (" missed" if ratio(row) < row["goal"] else "") if row["goal"] else "",
        "; ".join(notes),
    ]
    return f"| {' | '.join(cells)} |"


def grouped(rows):
    groups = {}
    for row in rows:
        groups.setdefault(row["group"], []).append(row)
    return groups


def summary(rows):
    lines = ["| Group | Threads | Rows | Geometric mean | Worst | Best | Target |", "| --- " * 7 + "|"]
    for group, members in grouped(rows).items():
        for threads, same in itertools.groupby(sorted(members, key=lambda x: x["threads"]), lambda x: x["threads"]):
            ratios = [ratio(row) for row in same]
            found = statistics.geometric_mean(ratios), min(ratios)
            goals = [
                f"{label} {goal}x" + (" missed" if value < goal else "")
                for label, goal, value in zip(("mean", "worst"), GOALS.get(group, ()), found, strict=False)
                if goal
            ]
            figures = [f"{value:.2f}x" for value in (*found, max(ratios))]
            lines.append(f"| {' | '.join([group, str(threads), str(len(ratios)), *figures, ', '.join(goals)])} |")
    return "\n".join(lines)


def tables(rows):
    """The main groups row by row, and of the others only the rows that miss their targets."""
    parts, missed = [], []
    for group, members in grouped(rows).items():
        if group in LISTED_IN_FULL:
            parts.append("\n".join([f"## {group[0].upper()}{group[1:]}\n", HEADER, *map(line, members)]))
        else:
            missed += [row for row in members if ratio(row) < row["goal"]]
    if missed:
        parts.append("\n".join(["## Missed targets in the other groups\n", HEADER, *map(line, missed)]))
    return "\n\n".join(parts)
