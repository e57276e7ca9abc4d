"""A finished run's learning curve, and its task's own pictures of the policy."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from ppmarl.protocol.party import WORLD
from ppmarl.runs.evaluation import playing
from ppmarl.runs.metrics import read_curve
from ppmarl.runs.training import Run

_CURVE_POINTS = 80


def draw_pictures(run: Run) -> list[Path]:
    if run.summary["score"] is None:
        return []
    folder, title = run.path / WORLD, f"{run.summary['algo']} on {run.summary['task']}"
    curve = _draw_curve(run, title, folder / "learning_curve.png")
    return [curve, *run.task.draw(playing(run.policy, run.task), run.summary, title, folder)]


def _draw_curve(run: Run, title: str, path: Path) -> Path:
    summary, (updates, scores) = run.summary, read_curve(path.parent)
    figure = Figure(figsize=(6.4, 3.8), layout="constrained")
    axes = figure.subplots()
    if updates:
        bins = np.array_split(np.transpose([updates, scores]), min(len(updates), _CURVE_POINTS))
        axes.plot(*np.transpose([x.mean(axis=0) for x in bins]), label="while exploring")
    if (scored := read_curve(path.parent, "eval_score"))[0]:
        axes.plot(*scored, ".-", color="tab:orange", label="on fresh episodes")
    final = f"final policy, {summary['score']:.3g}"
    axes.plot(summary["updates"], summary["score"], "o", color="tab:green", label=final)
    if oracle := summary.get("oracle"):
        axes.axhline(oracle, color="grey", linestyle="--", label=f"oracle, {oracle:.3g}")
    axes.set_title(title, parse_math=False)
    axes.set(xlabel="Update", ylabel=run.task.score_label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right" if summary["higher_is_better"] else "upper right")
    figure.savefig(path, dpi=130)
    return path
