"""The report's plots, by the title of the table that each follows."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ppmarl.audit.cells import Row
from ppmarl.audit.verdicts import NOT_MEASURED
from ppmarl.pages import png_base64

_READ = {
    "reward_r2_coordinator": "Rewards",
    "q_r2_coordinator": "q-values",
    "observation_r2_coordinator": "Observations",
}


def titles(document: Row) -> list[str]:
    """One run has nothing to be plotted beside."""
    return [] if document.get("run") else ["Table I, measured", "Scaling"]


def draw_plots(document: Row) -> dict[str, str]:
    figures = (draw(document[key]) for draw, key in ((_overview, "rows"), (_scaling, "scaling")))
    return dict(zip(titles(document), map(_encoded, figures), strict=False))


def _encoded(figure: Figure) -> str:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    return png_base64(figure, dpi=100)


def _overview(all_rows: list[Row]) -> Figure:
    rows = [row for row in reversed(all_rows) if row["gains"] is not None]
    names = [row["approach"] for row in rows]
    figure = Figure(figsize=(11.5, 4.2), layout="constrained")
    gains, protection, traffic = figure.subplots(1, 3, sharey=True)
    margins = (
        [row["gains_margin"] or 0 for row in rows] if rows and rows[0]["gains_margin"] else None
    )
    # A row with no steps of its own borrows the gains of another.
    cut = [row.get("shortened") or "steps" not in row for row in rows]
    pale = any(row.get("shortened") for row in rows)
    colours = ["lightgray" if short and pale else "tab:gray" for short in cut]
    gains.barh(names, [row["gains"] for row in rows], xerr=margins, capsize=2, color=colours)
    gains.set_xlabel("Gains" + " (pale rows were cut short)" * pale)
    for shift, (key, label) in zip((0.27, 0, -0.27), _READ.items(), strict=True):
        shares = [row.get(key) or 0 for row in rows]
        protection.barh(np.arange(len(rows)) + shift, shares, 0.27, label=label)
    for place in (n for n, x in enumerate(rows) if "coordinator" in x.get("not_measured", ())):
        protection.text(0.01, place, NOT_MEASURED, va="center")
    protection.set(xlabel="What the coordinator reads, as R²", xlim=(0, 1))
    protection.legend(frameon=False, loc="lower right")
    sizes = [row["bytes_per_update"] / 1e3 for row in rows]
    traffic.bar_label(traffic.barh(names, sizes, color="tab:gray"), fmt="{:,.0f}", padding=3)
    traffic.set(xlabel="KB per update", xscale="symlog", xlim=(0, 8 * max(sizes, default=0) + 1))
    return figure


def _scaling(points: list[Row]) -> Figure:
    figure = Figure(figsize=(11.5, 3), layout="constrained")
    panels = [(varied, cost) for varied in ("agents", "rows") for cost in ("bytes", "ms")]
    axes: Any
    for axes, (varied, cost) in zip(figure.subplots(1, 4), panels, strict=True):
        own = [point for point in points if point["varied"] == varied]
        for critic in dict.fromkeys(point["critic"] for point in own):
            line = [(point[varied], point[cost]) for point in own if point["critic"] == critic]
            axes.loglog(*zip(*line, strict=True), "o-", label=critic)
        ticks = sorted({point[varied] for point in own})
        axes.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
        axes.set_xticks([], minor=True)
        axes.set(xlabel=varied.title(), ylabel="CPU ms" if cost == "ms" else "Bytes")
    if points:
        figure.axes[0].legend(frameon=False)
    return figure
