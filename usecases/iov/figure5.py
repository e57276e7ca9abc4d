"""The paper's Fig. 5: delay over 24 hours, on days that training did not see, and a map.

Every algorithm tries the same three learning rates on Austin's training day, and keeps its best.
"""

from pathlib import Path

import numpy as np
from assignment import draw_assignments
from cities import OUT, city_of, print_table, read_cities, train_and_test
from matplotlib.figure import Figure

from ppmarl.envs.iov.picture import draw_day
from ppmarl.envs.iov.scoring import score_days
from ppmarl.runs.sweep import estimate, sweep

NAMES = {"ppmarl": "PP-MARL", "maddpg": "MADDPG", "ddpg": "DDPG", "facmac": "FACMAC"}
PAPER = {"MADDPG": 8.5, "DDPG": 12.1, "FACMAC": 21.5, "DB": 43, "RC": 72.6}
CANDIDATES = [{"actor_lr": rate, "critic_lr": 2 * rate} for rate in (0.003, 0.0015, 0.006)]
TUNING_SEED = 100
HERE = Path(__file__).parent


def tune(training):
    shared, candidates = {"seed": TUNING_SEED, "env_args": training}, range(len(CANDIDATES))
    runs = {
        ("tune", algo, n): ("iov", {"algo": algo, **shared, **CANDIDATES[n]})
        for algo in NAMES
        for n in candidates
    }
    done = sweep(runs, OUT)
    return {algo: min((done["tune", algo, n]["score"], n) for n in candidates)[1] for algo in NAMES}


def draw_excess(axes, policies):
    """The learners' lines lie on top of each other in milliseconds."""
    for runs in policies.values():
        hours = [entry["hour"] + 0.5 for entry in runs[0]["by_hour"]]
        ratios = [[entry["score"] / entry["oracle"] for entry in run["by_hour"]] for run in runs]
        axes.plot(hours, 100 * (np.mean(ratios, axis=0) - 1), ".-", linewidth=1.2, markersize=4)
    axes.set(xlabel="Hour of the day", ylabel="Above the optimum, %")
    axes.spines[["top", "right"]].set_visible(False)


def draw(results, cities):
    figure = Figure(figsize=(10, 6.2), layout="constrained")
    panels = figure.subplots(2, len(cities), sharex=True, sharey="row", height_ratios=(3, 2))
    for (above, below), city in zip(panels.T, cities, strict=True):
        policies = {name: by_city[city] for name, by_city in results.items()}
        draw_day(above, policies)
        draw_excess(below, policies)
        above.set_title(city)
        above.label_outer()
        below.label_outer()
    below.set_ylim(bottom=0)
    handles, labels = above.get_legend_handles_labels()
    figure.legend(handles, labels, ncols=len(labels), frameon=False, loc="outside lower center")
    figure.savefig(HERE / "figure5.png", dpi=120)


def equal_bids(city):
    """A control that learns nothing: a zone's stations share it evenly."""
    return score_days(lambda seen: list(map(np.ones_like, seen)), city, len(city.vehicles), None)


def delays_in(results, city, testing):
    delays = {name: [run["score"] for run in runs[city]] for name, runs in results.items()}
    first = results["PP-MARL"][city][0]
    control = equal_bids(city_of(first["out"], testing))["score"]
    fixed = {**first["baselines"], "Equal bids": control, "Optimum": first["oracle"]}
    return {name: estimate(x) for name, x in (delays | {k: [x] for k, x in fixed.items()}).items()}


if __name__ == "__main__":
    cities = read_cities(__doc__)
    best = tune(cities["Austin"][0])
    results = {
        NAMES[algo]: train_and_test(cities, f"{algo}-{n}", {"algo": algo, **CANDIDATES[n]})
        for algo, n in best.items()
    }
    draw(results, cities)
    folders = {city: runs[0]["out"] for city, runs in results["PP-MARL"].items()}
    draw_assignments(folders, cities, HERE / "assignment.png")
    delays = [delays_in(results, city, testing) for city, (_, testing) in cities.items()]
    print_table(
        ["", *(f"{city}, ms" for city in cities), *cities, "Paper"],
        [
            [
                name,
                *(own[name].show(2) for own in delays),
                *(f"{1 - own['PP-MARL'].mean / own[name].mean:.1%}" for own in delays),
                f"{PAPER[name]}%" if name in PAPER else "",
            ]
            for name in delays[0]
        ],
    )
    print("\nActors' rates:", {NAMES[a]: CANDIDATES[n]["actor_lr"] for a, n in best.items()})
