"""The paper's Fig. 5 under both kinds of reward: delay over 24 hours of unseen days, and a map."""

from pathlib import Path

import numpy as np
from assignment import draw_assignments
from cities import SEEDS, city_of, compare, print_table, read_cities, train_seeds
from matplotlib.figure import Figure

from ppmarl.envs.iov.picture import draw_day
from ppmarl.envs.iov.scoring import score_days
from ppmarl.runs.folder import RunFolder
from ppmarl.runs.sweep import estimate, run_folder

ARMS = {"PP-MARL": "private", "MADDPG": "pooled", "DDPG": "alone"}
HERE = Path(__file__).parent


def train_all(city, arguments, rewards):
    """{algorithm: each seed's summary}. All but FACMAC are the arms of a comparison."""
    out, seeds = Path(compare(city, arguments, rewards)["out"]), SEEDS[rewards]
    facmac = {"algo": "facmac", "env_args": arguments | {"rewards": rewards}}
    return {
        name: [RunFolder(run_folder(out, (arm, f"seed={n}"))).read_summary() for n in range(seeds)]
        for name, arm in ARMS.items()
    } | {"FACMAC": train_seeds((city, rewards, "facmac"), facmac, seeds)}


def draw_excess(axes, policies):
    """The best learners' lines lie on top of each other in milliseconds."""
    for runs in policies.values():
        hours = [entry["hour"] + 0.5 for entry in runs[0]["by_hour"]]
        ratios = [[entry["score"] / entry["oracle"] for entry in run["by_hour"]] for run in runs]
        axes.plot(hours, 100 * (np.mean(ratios, axis=0) - 1), ".-", linewidth=1.2, markersize=4)
    axes.set(xlabel="Hour of the day", ylabel="Above the optimum, %")
    axes.spines[["top", "right"]].set_visible(False)


def draw(results):
    figure = Figure(figsize=(13, 6.2), layout="constrained")
    panels = figure.subplots(2, len(results), sharex=True, sharey="row", height_ratios=(3, 2))
    for (above, below), ((city, rewards), policies) in zip(panels.T, results.items(), strict=True):
        draw_day(above, policies)
        draw_excess(below, policies)
        above.set_title(f"{city}, {rewards} rewards")
        above.label_outer()
        below.label_outer()
    below.set_yscale("symlog", linthresh=5)
    below.set_yticks(ticks := [0, 2, 5, 10, 20, 50], map(str, ticks))
    below.set_ylim(bottom=0)
    handles, labels = above.get_legend_handles_labels()
    figure.legend(handles, labels, ncols=len(labels), frameon=False, loc="outside lower center")
    figure.savefig(HERE / "figure5.png", dpi=100)


def delays_of(policies, city):
    """With the rules that learn nothing. Under equal bids, a zone's stations share it evenly."""
    days = len(city.scored_vehicles)
    equal = score_days(lambda seen: list(map(np.ones_like, seen)), city, days, None)
    fixed = {**equal["baselines"], "Equal bids": equal["score"], "Optimum": equal["oracle"]}
    learned = {name: [run["score"] for run in runs] for name, runs in policies.items()}
    return {name: estimate(x) for name, x in (learned | {k: [x] for k, x in fixed.items()}).items()}


if __name__ == "__main__":
    cities = read_cities(__doc__)
    results = {
        (city, rewards): train_all(city, arguments, rewards)
        for rewards in ("own", "shared")
        for city, arguments in cities.items()
    }
    draw(results)
    tested = {city: city_of(arguments) for city, arguments in cities.items()}
    folders = {city: results[city, "own"]["PP-MARL"][0]["out"] for city in cities}
    draw_assignments(folders, tested, HERE / "assignment.png")
    delays = [delays_of(policies, tested[city]) for (city, _), policies in results.items()]
    print_table(
        ["", *map(", ".join, results)],
        [[name, *(own[name].show(2) for own in delays)] for name in delays[0]],
    )
