"""Draws time against peak memory, for each workload in the results that run.py has kept."""

import json
import sys
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from run import OVERHEAD_MIB

# Each engine's label, colour and marker.
ENGINES = {
    "weir": ("Weir", "#d55e00", "o"),
    "deltalake": ("deltalake", "#0072b2", "s"),
    "duckdb": ("DuckDB", "#009e73", "^"),
    "ducklake": ("DuckLake", "#56b4e9", "D"),
    "pyiceberg": ("PyIceberg", "#cc79a7", "v"),
}
COLUMNS = 4


def panel(axes: Any, name: str, outcomes: list[dict[str, Any]]) -> None:
    ours, *peers = finished = [outcome for outcome in outcomes if not outcome["error"]]
    for outcome in finished:
        _, colour, marker = ENGINES[outcome["engine"]]
        axes.plot(outcome["peak_mib"], outcome["seconds"], marker, color=colour, markersize=8)
    axes.axvspan(1, ours["limit_mib"] + OVERHEAD_MIB, color=ENGINES["weir"][1], alpha=0.08, linewidth=0)
    ratio = min(peer["seconds"] for peer in peers) / ours["seconds"]
    axes.set(title=f"{name}: {ratio:.3g}x", xscale="log", xlim=(40, 20_000))
    axes.set_ylim(0, 1.15 * max(outcome["seconds"] for outcome in finished))
    axes.xaxis.set(major_locator=LogLocator(), major_formatter=FuncFormatter(lambda mib, _: f"{mib:,.0f}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.spines[["top", "right"]].set_visible(False)


def main(results: Path, picture: Path) -> None:
    workloads = json.loads(results.read_text())
    rows = len(workloads) // COLUMNS + 1
    figure = Figure(figsize=(2.6 * COLUMNS, 2.1 * rows), layout="constrained")
    panels = list(figure.subplots(rows, COLUMNS, squeeze=False).flat)
    for axes, (name, outcomes) in zip(panels, workloads.items(), strict=False):
        panel(axes, name, outcomes)
    for axes in panels[len(workloads) :]:
        axes.set_axis_off()
    keys = [Line2D([], [], marker=m, color=c, label=label, linestyle="") for label, c, m in ENGINES.values()]
    panels[-1].legend(handles=keys, loc="center", frameon=False)
    figure.supxlabel("Peak memory, MiB. The shaded part is within Weir's promise; the others have no limit.")
    figure.supylabel("Seconds")
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "weir"}):
        figure.savefig(picture, metadata={"Date": None, "Creator": None} if picture.suffix == ".svg" else None)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
