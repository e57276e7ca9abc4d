"""The paper's Fig. 4: five algorithms, from a short observation range to a full one.

Every algorithm tries the same four settings on a seed of its own, and keeps its best.
"""

from pathlib import Path

from matplotlib.figure import Figure

from ppmarl.runs.algorithms import settings_for
from ppmarl.runs.sweep import estimate, sweep

NAMES = {
    "ppmarl": "PP-MARL",
    "maddpg": "MADDPG",
    "facmac": "FACMAC",
    "fedq": "FedQ",
    "ddpg": "DDPG",
}
RANGES = {"150 m": 150, "300 m": 300, "600 m": 600, "full": None}
CANDIDATES = [
    {"actor_lr": rate, "critic_lr": rate, "discount": discount}
    for rate in (0.004, 0.012)
    for discount in (0.5, 0.8)
]
TUNING_SEED, TUNING_RANGE, SEEDS = 100, 600, range(5)
OUT = Path("runs/figure4")


def job(algo, reach, seed, candidate):
    task = {"observation_range": reach, "discrete": algo == "fedq"}
    return "drone", settings_for(
        algo, {"seed": seed, "env_args": task, **CANDIDATES[candidate]}, NAMES
    )


def tune():
    candidates = range(len(CANDIDATES))
    runs = {("tune", a, n): job(a, TUNING_RANGE, TUNING_SEED, n) for a in NAMES for n in candidates}
    done = sweep(runs, OUT)
    return {a: max((done["tune", a, n]["score"], n) for n in candidates)[1] for a in NAMES}


def draw(scores, oracle):
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for place, (algo, name) in enumerate(NAMES.items()):
        means, margins = zip(*scores[algo], strict=True)
        positions = [index + (place - 2) * 0.16 for index in range(len(RANGES))]
        axes.bar(positions, means, 0.15, yerr=margins, capsize=2, label=name)
    axes.axhline(oracle, color="grey", linestyle="--", label="oracle, seeing all")
    axes.set_xticks(range(len(RANGES)), RANGES)
    axes.set(xlabel="Observation range", ylabel="Targets covered in an episode", ylim=(0, 30))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(ncols=3, frameon=False, loc="upper left")
    figure.savefig(OUT / "figure4.png", dpi=120)


if __name__ == "__main__":
    best = tune()
    done = sweep(
        {
            (algo, reach, seed): job(algo, reach, seed, best[algo])
            for algo in NAMES
            for reach in RANGES.values()
            for seed in SEEDS
        },
        OUT,
    )
    scores = {
        algo: [
            estimate([done[algo, reach, x]["score"] for x in SEEDS]) for reach in RANGES.values()
        ]
        for algo in NAMES
    }
    draw(scores, done["ppmarl", None, 0]["oracle"])
    print(f"| Algorithm | {' | '.join(RANGES)} | Learning rate, discount |\n{'|---' * 6}|")
    for algo, name in NAMES.items():
        chosen = "{actor_lr}, {discount}".format(**CANDIDATES[best[algo]])
        print(f"| {name} | {' | '.join(x.show() for x in scores[algo])} | {chosen} |")
