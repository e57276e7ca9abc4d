"""The report's plots, by the title of the table that each follows."""

import base64
import io
from typing import Any

from matplotlib.figure import Figure

from ppmarl.audit.cells import Row

TITLES = ("Table I, measured", "Scaling")


def draw_plots(document: Row) -> dict[str, str]:
    figures = (_overview(document["rows"]), _scaling(document["scaling"]))
    return {title: _encoded(figure) for title, figure in zip(TITLES, figures, strict=True)}


def _encoded(figure: Figure) -> str:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(image := io.BytesIO(), format="png", dpi=100)
    return base64.b64encode(image.getvalue()).decode()


def _overview(all_rows: list[Row]) -> Figure:
    rows = [row for row in reversed(all_rows) if row["gains"] is not None]
    names = [row["approach"] for row in rows]
    figure = Figure(figsize=(11.5, 3.6), layout="constrained")
    gains, protection, traffic = figure.subplots(1, 3, sharey=True)
    margins = [row["gains_margin"] or 0 for row in rows]
    gains.barh(names, [row["gains"] for row in rows], xerr=margins, capsize=2)
    gains.set_xlabel("Gains")
    shares = [100 * row["rmse_coordinator"] / max(row["blind_coordinator"], 1e-30) for row in rows]
    protection.bar_label(protection.barh(names, shares, color="tab:green"), fmt="{:.0f}", padding=3)
    protection.set(xlabel="Coordinator's error, % of a blind guess's", xlim=(0, 115))
    sizes = [row["bytes_per_update"] / 1e3 for row in rows]
    traffic.bar_label(traffic.barh(names, sizes, color="tab:orange"), fmt="{:,.0f}", padding=3)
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
