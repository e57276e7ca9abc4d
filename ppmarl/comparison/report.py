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

_COLOURS = {"alone": "#d55e00", "private": "#0072b2", "pooled": "#009e73", "no_loss": "#cc79a7"}
_PHRASES = {
    "alone": "training alone",
    "private": "private training",
    "pooled": "pooling the data",
    "no_loss": "the no_loss objective",
}


def with_margin(value: float, interval: Interval, digits: str = ".4g") -> str:
    return f"{value:{digits}}" + (f" ± {(interval[1] - interval[0]) / 2:.2g}" if interval else "")


def _finding(difference: Mapping[str, Any]) -> str:
    if not difference["interval"]:
        return "unknown from one seed"
    if difference["within_noise"]:
        return "within the noise"
    return "better" if difference["gain"] > 0 else "worse"


def _who_loses(difference: Mapping[str, Any], seeds: int) -> str:
    if not (losers := difference["losers"]):
        return "No member loses."
    return f"Worse off: {', '.join(f'{x} in {n} of {seeds} seeds' for x, n in losers.items())}."


def verdicts(comparison: Comparison) -> list[str]:
    lines = []
    for name, difference in comparison["differences"].items():
        arm, baseline = (_PHRASES[x] for x in name.split("_over_"))
        size = with_margin(difference["gain"], difference["interval"], "+.3g")
        finding, who = _finding(difference), _who_loses(difference, comparison["seeds"])
        line = f"{arm.capitalize()} against {baseline}: {finding} ({size})."
        lines.append(f"{line} {who}" if finding == "better" or name.endswith("alone") else line)
    if interval := comparison["share_interval"]:
        lines.append(
            f"Private training keeps {comparison['share_of_gain']:.0%} of pooling's gain "
            f"({interval[0]:.0%} to {interval[1]:.0%})."
        )
    elif len(lines) > 1 and comparison["seeds"] > 1:
        lines.append("Pooling shows no clear gain here, so no share of it can be stated.")
    for name, arm in comparison["arms"].items():
        ways = enumerate(arm["actions"], comparison["first_seed"])
        if seeds := [str(seed) for seed, way in ways if way == "sampled"]:
            which = f"seed{'s' * (len(seeds) > 1)} {', '.join(seeds)}"
            lines.append(f"The {name} arm was scored on sampled actions in {which}.")
    failed = {arm: x["error"] for arm, x in comparison["arms"].items() if "error" in x}
    return lines + [f"The {arm} arm could not run: {error}" for arm, error in failed.items()]


def tables(comparison: Comparison) -> list[Table]:
    def row(name: str, arm: Mapping[str, Any]) -> list[str]:
        score = "failed" if "error" in arm else with_margin(arm["score"], arm["interval"])
        scores = [score, "" if arm["worst_off"] is None else f"{arm['worst_off']:.4g}"]
        if "algo" not in arm:
            return [name, "", *scores, "", "", ""]
        cpu = with_margin(arm["cpu_seconds"], arm["cpu_seconds_interval"], ".1f")
        return [name, arm["algo"], *scores, f"{arm['steps']:,}", cpu, f"{arm['bytes'] / 1e6:,.1f}"]

    arms, better = comparison["arms"], "higher" if comparison["higher_is_better"] else "lower"
    header = [
        "Arm",
        "Algorithm",
        f"Score ({better} is better)",
        "Worst-off member",
        "Steps",
        "CPU seconds",
        "MB sent",
    ]
    worst = min if comparison["higher_is_better"] else max
    members = [
        [
            name,
            *(f"{arms[arm]['agent_scores'][name]:.4g}" for arm in ("alone", "private")),
            f"{worst(x[name] for x in arms['private']['agent_scores_by_seed']):.4g}",
            with_margin(own["gain"], own["interval"], "+.3g"),
            _finding(own),
            f"{comparison['settlement'][name]:+.4g}",
        ]
        for name, own in comparison["member_gains"].items()
    ]
    columns = ["Member", "Alone", "Private", "Its worst seed", "Gain", "Finding", "Settlement"]
    team = Table("The team", header, [row(*each) for each in arms.items()])
    return [team, Table("Each member", columns, members)] if members else [team]


def draw_curve(axes: Axes, name: str, arm: Mapping[str, Any]) -> None:
    """The mean over seeds, within a band from the lowest seed to the highest."""
    if curves := [np.transpose(curve) for curve in arm.get("curves", ()) if curve]:
        steps = curves[0][0]
        scores = np.array([np.interp(steps, *curve) for curve in curves])
        axes.plot(steps, scores.mean(axis=0), color=_COLOURS[name], label=name)
        axes.fill_between(
            steps, scores.min(axis=0), scores.max(axis=0), color=_COLOURS[name], alpha=0.2, lw=0
        )
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)


def draw_scores(axes: Axes, comparison: Comparison) -> None:
    """The table's scores and intervals, with a dot for each seed."""
    arms = {name: arm for name, arm in comparison["arms"].items() if "error" not in arm}
    for row, (name, arm) in enumerate(arms.items()):
        colour = _COLOURS.get(name, "grey")
        axes.plot(arm["interval"] or [], [row] * len(arm["interval"] or []), color=colour)
        axes.plot(arm["score"], row, "D", color=colour, gid=name)
        for score, way in zip(arm.get("scores", ()), arm["actions"], strict=False):
            fill = "none" if way == "sampled" else colour
            axes.plot(score, row + 0.25, "o", ms=4, color=colour, mfc=fill)
    axes.set_yticks(range(len(arms)), list(arms))
    better = "higher" if comparison["higher_is_better"] else "lower"
    axes.set(
        xlabel=f"{comparison['score_label']} ({better} is better)", ylim=(len(arms) - 0.4, -0.5)
    )
    axes.spines[["top", "right"]].set_visible(False)


def render_page(comparison: Comparison) -> str:
    """Curves include exploration, which costs each arm differently, so they share no scale."""
    scores, curves = (Figure(figsize=(7, 2.4), layout="constrained") for _ in range(2))
    draw_scores(scores.subplots(), comparison)
    trained = {name: arm for name, arm in comparison["arms"].items() if "curves" in arm}
    for place, (name, arm) in enumerate(trained.items(), 1):
        axes = curves.add_subplot(1, len(trained), place, title=name, xlabel="Simulator steps")
        draw_curve(axes, name, arm)
        axes.set_ylabel(comparison["score_label"] if place == 1 else "")
    return page_template("ppmarl.comparison", "page.html").render(
        comparison,
        verdicts=verdicts(comparison),
        tables=tables(comparison),
        scores=png_base64(scores, dpi=130),
        curves=png_base64(curves, dpi=130),
    )
