"""A comparison as sentences, tables and one self-contained page."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from ppmarl.comparison.statistics import Comparison, Interval
from ppmarl.pages import page_template, png_base64
from ppmarl.tables import Table

_COLOURS = {"alone": "#d55e00", "private": "#0072b2", "pooled": "#009e73"}
_PHRASES = {"alone": "training alone", "private": "private training", "pooled": "pooling the data"}


def with_margin(value: float, interval: Interval, digits: str = ".4g") -> str:
    return f"{value:{digits}}" + (f" ± {(interval[1] - interval[0]) / 2:.2g}" if interval else "")


def _finding(difference: Mapping[str, Any]) -> str:
    if not difference["interval"]:
        return "unknown from one seed"
    if difference["within_noise"]:
        return "within the noise"
    return "better" if difference["gain"] > 0 else "worse"


def verdicts(comparison: Comparison) -> list[str]:
    lines = []
    for name, difference in comparison["differences"].items():
        arm, baseline = (_PHRASES[x] for x in name.split("_over_"))
        size = with_margin(difference["gain"], difference["interval"], "+.3g")
        lines.append(f"{arm.capitalize()} against {baseline}: {_finding(difference)} ({size}).")
    if interval := comparison["share_interval"]:
        lines.append(
            f"Private training keeps {comparison['share_of_gain']:.0%} of pooling's gain "
            f"({interval[0]:.0%} to {interval[1]:.0%})."
        )
    elif len(lines) > 1 and comparison["seeds"] > 1:
        lines.append("Pooling shows no clear gain here, so no share of it can be stated.")
    failed = {arm: x["error"] for arm, x in comparison["arms"].items() if "error" in x}
    return lines + [f"The {arm} arm could not run: {error}" for arm, error in failed.items()]


def tables(comparison: Comparison) -> list[Table]:
    def row(name: str, arm: Mapping[str, Any]) -> list[str]:
        score = "failed" if "error" in arm else with_margin(arm["score"], arm["interval"])
        if "algo" not in arm:
            return [name, "", score, "", "", ""]
        cpu = with_margin(arm["cpu_seconds"], arm["cpu_seconds_interval"], ".1f")
        return [name, arm["algo"], score, f"{arm['steps']:,}", cpu, f"{arm['bytes'] / 1e6:,.1f}"]

    arms, better = comparison["arms"], "higher" if comparison["higher_is_better"] else "lower"
    header = ["Arm", "Algorithm", f"Score ({better} is better)", "Steps", "CPU seconds", "MB sent"]
    members = [
        [
            name,
            *(f"{arms[arm]['agent_scores'][name]:.4g}" for arm in ("alone", "private")),
            with_margin(own["gain"], own["interval"], "+.3g"),
            _finding(own),
        ]
        for name, own in comparison["member_gains"].items()
    ]
    by_member = Table("Each member", ["Member", "Alone", "Private", "Gain", "Finding"], members)
    team = Table("The team", header, [row(*each) for each in arms.items()])
    return [team, by_member] if members else [team]


def draw_curves(axes: Axes, comparison: Comparison) -> None:
    """Each arm's mean over seeds, within a band from the lowest seed to the highest."""
    for name, arm in comparison["arms"].items():
        if curves := [np.transpose(curve) for curve in arm.get("curves", ()) if curve]:
            steps = curves[0][0]
            scores = np.array([np.interp(steps, *curve) for curve in curves])
            axes.plot(steps, scores.mean(axis=0), color=_COLOURS[name], label=name)
            axes.fill_between(
                steps, scores.min(axis=0), scores.max(axis=0), color=_COLOURS[name], alpha=0.2, lw=0
            )
    axes.axhline(comparison["arms"]["random"]["score"], color="grey", ls="--", label="random")
    axes.set(xlabel="Simulator steps", ylabel=comparison["score_label"])
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)


def render_page(comparison: Comparison) -> str:
    figure = Figure(figsize=(7, 3.8), layout="constrained")
    draw_curves(axes := figure.subplots(), comparison)
    axes.legend(frameon=False)
    return page_template("ppmarl.comparison", "page.html").render(
        comparison,
        verdicts=verdicts(comparison),
        tables=tables(comparison),
        curves=png_base64(figure, dpi=130),
    )
