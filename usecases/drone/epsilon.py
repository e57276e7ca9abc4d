"""Score against epsilon for both end-to-end modes, each on its default settings."""

import csv
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from ppmarl.runs.sweep import run_folder, sweep

SEEDS = {1: 1, 2: 1, 4: 3, 8: 1}
MODES = {"sgd": {"delta": 1e-6}, "reward": {}}
OUT = Path("runs/epsilon")


def episodes_to_settle(key):
    """Until the score while exploring, averaged over five batches, is within 5% of its last."""
    with (run_folder(OUT, key) / "world/metrics.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["score"]]
    curve = np.convolve([float(row["score"]) for row in rows], np.ones(5) / 5, "valid")
    return int(rows[np.argmax(curve >= 0.95 * curve[-1]) + 4]["episodes"])


def draw(means, oracle):
    figure = Figure(figsize=(6, 3.8), layout="constrained")
    axes = figure.subplots()
    for mode in MODES:
        axes.plot(list(SEEDS), [means[mode, x] for x in SEEDS], "o-", label=f"--dp {mode}")
    axes.axhline(means["none", "none"], color="black", linestyle=":", label="no noise")
    axes.axhline(oracle, color="grey", linestyle="--", label="oracle")
    axes.set(xscale="log", xlabel="ε", ylabel="Targets covered in an episode", ylim=(0, 26))
    axes.set_xticks(list(SEEDS), SEEDS)
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(OUT / "epsilon.png", dpi=120)


if __name__ == "__main__":
    runs = {
        (mode, epsilon, seed): ("drone", {"dp": mode, "epsilon": epsilon, "seed": seed, **extra})
        for mode, extra in MODES.items()
        for epsilon, seeds in SEEDS.items()
        for seed in range(seeds)
    } | {("none", "none", seed): ("drone", {"seed": seed}) for seed in range(3)}
    done = sweep(runs, OUT)
    groups = {key[:2]: [other for other in runs if other[:2] == key[:2]] for key in runs}
    means = {group: np.mean([done[key]["score"] for key in keys]) for group, keys in groups.items()}
    draw(means, done["none", "none", 0]["oracle"])
    print("| Mode | ε | Score, by seed | Lowest share of no noise | Episodes to settle ", end="")
    print(f"| Episodes run | Most CPU seconds |\n{'|---' * 7}|")
    for (mode, epsilon), keys in groups.items():
        scores = [done[key]["score"] for key in keys]
        print(
            f"| {mode} | {epsilon} | {', '.join(f'{score:.1f}' for score in scores)} "
            f"| {min(scores) / means['none', 'none']:.0%} "
            f"| {np.mean([episodes_to_settle(key) for key in keys]):,.0f} "
            f"| {done[keys[0]]['training_episodes']:,} "
            f"| {max(done[key]['cpu_seconds'] for key in keys):.0f} |"
        )
