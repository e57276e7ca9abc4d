"""A finished run's learning curve and, for the drone and IoV tasks, the policy at work."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from ppmarl.envs import drone
from ppmarl.envs.iov.picture import draw_day
from ppmarl.protocol.party import WORLD
from ppmarl.runs.folder import RunFolder
from ppmarl.runs.metrics import read_curve
from ppmarl.runs.tasks import DRONE, IOV
from ppmarl.runs.training import Run

_CURVE_POINTS = 80
_EPISODES = 4
_FRAME_MS, _PAUSE_MS = 300, 900


def draw_pictures(run: Run) -> list[Path]:
    if run.summary["score"] is None:
        return []
    folder = run.path / WORLD
    pictures = [_draw_curve(run, folder / "learning_curve.png")]
    if run.summary["task"] == DRONE:
        pictures.append(_animate_drones(run, folder / "drones.gif"))
    if run.summary["task"] == IOV:
        pictures.append(_draw_delays(run, folder / "delay.png"))
    return pictures


def _draw_curve(run: Run, path: Path) -> Path:
    summary, (updates, scores) = run.summary, read_curve(path.parent)
    figure = Figure(figsize=(6.4, 3.8), layout="constrained")
    axes = figure.subplots()
    if updates:
        bins = np.array_split(np.transpose([updates, scores]), min(len(updates), _CURVE_POINTS))
        axes.plot(*np.transpose([x.mean(axis=0) for x in bins]), label="while exploring")
    final = f"final policy, {summary['score']:.3g}"
    axes.plot(summary["updates"], summary["score"], "o", color="tab:green", label=final)
    if oracle := summary.get("oracle"):
        axes.axhline(oracle, color="grey", linestyle="--", label=f"oracle, {oracle:.3g}")
    delay = summary["task"] == IOV
    axes.set_title(_title(run), parse_math=False)
    axes.set(xlabel="Update", ylabel="Mean delay, ms" if delay else "Score per episode")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper right" if delay else "lower right")
    figure.savefig(path, dpi=130)
    return path


def _title(run: Run) -> str:
    label = " (synthetic city)" if run.summary.get("demand") == "synthetic" else ""
    return f"{run.summary['algo']} on {run.summary['task']}{label}"


def _draw_delays(run: Run, path: Path) -> Path:
    figure = Figure(figsize=(7, 3.8), layout="constrained")
    axes = figure.subplots()
    draw_day(axes, {"policy": [run.summary]})
    axes.set_title(_title(run))
    figure.legend(frameon=False, loc="outside right center")
    figure.savefig(path, dpi=130)
    return path


def _animate_drones(run: Run, path: Path) -> Path:
    rules = RunFolder(run.path).read_manifest().config.env_args
    env = drone.parallel_env(render_mode="rgb_array", **rules)
    frames = []
    durations: list[int] = []
    for episode in range(_EPISODES):
        observations, _ = env.reset(seed=episode)
        frames.append(env.render())
        while env.agents:
            observations, *_ = env.step(run.policy(observations))
            frames.append(env.render())
        durations += [_FRAME_MS] * (len(frames) - len(durations) - 1) + [_PAUSE_MS]
    first, *rest = (
        Image.fromarray(np.asarray(frame)).quantize(64, Image.Quantize.FASTOCTREE)
        for frame in frames
    )
    first.save(path, save_all=True, append_images=rest, duration=durations, loop=0)
    return path
