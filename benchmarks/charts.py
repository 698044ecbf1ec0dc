"""A chart of what an operation costs each server, for every scenario that has peers."""

import textwrap
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from benchmarks.report import Report, number
from benchmarks.results import Result
from benchmarks.systems import STARFIRE, STARFIRE_ALL

_OURS, _THEIRS = "#e8590c", "#868e96"
_COLUMNS = 2


def _is_ours(row: str) -> bool:
    """A row's name may start with a label and a colon."""
    return row.rpartition(": ")[2] in (STARFIRE, STARFIRE_ALL)


def _is_comparison(result: Result) -> bool:
    return len(result.rows) > 1 and any(_is_ours(name) and "cpu_us" in row for name, row in result.rows.items())


def draw(report: Report, path: Path) -> None:
    results = [each for each in report.results.values() if _is_comparison(each)]
    rows = max(1, -(-len(results) // _COLUMNS))
    figure = Figure(figsize=(11, 0.5 + 1.6 * rows), layout="constrained")
    figure.suptitle(
        "Server CPU for each request, document or delivery, in µs. Shorter is better; each panel has its own scale.",
        fontsize=10,
    )
    for place, result in enumerate(results, 1):
        axes = figure.add_subplot(rows, _COLUMNS, place, frame_on=False, xticks=[])
        costs = {name.replace("`", ""): row["cpu_us"] for name, row in result.rows.items()}
        bars = axes.barh(
            list(costs), list(costs.values()), color=[_OURS if _is_ours(name) else _THEIRS for name in costs]
        )
        axes.bar_label(bars, [number(cost) for cost in costs.values()], padding=3, fontsize=8)
        axes.set_title(textwrap.fill(result.title, 48), loc="left", fontsize=9, fontweight="bold")
        axes.tick_params(left=False, labelsize=8)
        axes.margins(x=0.15)
        axes.invert_yaxis()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Creator": None, "Date": None} if path.suffix == ".svg" else None)
