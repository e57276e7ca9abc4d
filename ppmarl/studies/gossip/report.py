"""The gossip study's tables, and the paper's Fig. 1 with both controls."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from ppmarl.arrays import Array
from ppmarl.studies.gossip.study import GossipResult
from ppmarl.studies.reports import empty_folder, write_report
from ppmarl.tables import Table

_POINTS = 100
_AGENTS_NAMED = 8


def tables(result: GossipResult) -> list[Table]:
    summary = result.summary
    returns = [
        [
            _title(name),
            f"{np.mean(by_seed):.1f}",
            f"{min(by_seed):.1f} to {max(by_seed):.1f}",
            f"{result.outcomes[name].returns.mean():.1f}",
        ]
        for name, by_seed in summary["by_seed"].items()
    ]
    shares = [
        [label, "none" if summary[key] is None else f"{summary[key]:.1%}"]
        for key, label in [
            ("recovered", "Won back, of what the attack takes"),
            ("cost_without_attack", "Cost to all agents, with no attacker"),
        ]
    ]
    return [
        Table("Return per agent", ["Condition", "Honest", "Over seeds", "All agents"], returns),
        Table("The defence", ["Measure", "Share"], shares),
    ]


def write(result: GossipResult, out: str | Path | None = None) -> Path:
    folder = empty_folder("gossip", out)
    write_report(folder, result.summary, tables(result), {"figure1.png": figure_one(result)})
    return folder


def figure_one(result: GossipResult) -> Figure:
    """Above, each agent's return while it explores. Below, the team's, with the seeds' range."""
    s = result.settings
    figure = Figure(figsize=(13, 5.4), layout="constrained")
    panels = figure.subplots(2, len(result.outcomes), sharex=True, sharey=True)
    for (name, outcome), (each, team) in zip(result.outcomes.items(), panels.T, strict=True):
        batches, curves = _binned(outcome.curves)
        episodes = batches * s.copies
        for agent in range(s.agents):
            label = f"agent {agent}" + (", the attacker if any" if agent < s.liars else "")
            label = label if agent < _AGENTS_NAMED else ""
            style = "--" if agent < s.liars else "-"
            each.plot(episodes, curves[..., agent].mean(axis=0), style, lw=1.2, label=label)
        honest = curves[..., s.liars :].mean(axis=-1)
        team.plot(episodes, curves.mean(axis=(0, 2)), color="tab:gray", label="all agents")
        team.plot(episodes, honest.mean(axis=0), color="tab:purple", label="honest agents")
        team.fill_between(
            episodes, honest.min(0), honest.max(0), color="tab:purple", alpha=0.2, lw=0
        )
        each.set_title(_title(name))
        team.set_xlabel("Episode")
    for axes, label in zip(panels[:, 0], ("Return by agent", "Team-averaged return"), strict=True):
        axes.set_ylabel(label)
        axes.legend(frameon=False, loc="lower right", fontsize="small")
    return figure


def _binned(curves: Array) -> tuple[Array, Array]:
    bins = np.array_split(np.arange(curves.shape[1]), min(_POINTS, curves.shape[1]))
    means = np.stack([curves[:, each].mean(axis=1) for each in bins], axis=1)
    return np.array([each[-1] + 1 for each in bins]), means


def _title(condition: str) -> str:
    return condition.replace("_", " ").capitalize()
