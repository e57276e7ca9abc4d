"""Prints the table of results.json, and draws results.png."""

import json
import math
import statistics

from matplotlib.figure import Figure
from race import RACES
from run import OURS, RESULTS


def seconds(trial):
    return trial["curve"][-1][0] if trial["reached"] else math.inf


def shown(trial):
    time, _, score = trial["curve"][-1]
    return f"{time:.0f}" if trial["reached"] else f"over {time:.0f} (at {score:.3g})"


def row(task, libraries):
    race, medians, cells = RACES[task], [], []
    for library in (OURS, race.peer):
        trials = [trial for _, trial in sorted(libraries[library].items())]
        medians.append(sorted(trials, key=seconds)[len(trials) // 2])
        compiling = statistics.median(trial["compiling"] for trial in trials)
        cells.append(
            ", ".join(map(shown, trials)) + f"; {compiling:.0f} compiling" * (compiling > 0)
        )
    ours, peer = medians
    ratio = "over " * (not peer["reached"]) + f"{peer['curve'][-1][0] / seconds(ours):.1f}"
    steps = ", ".join(f"{x['curve'][-1][1] // 1000:,}k" for x in medians)
    return f"| {task}, {race.goal:g} | {cells[0]} | {race.peer}: {cells[1]} | {ratio} | {steps} |"


def draw(results):
    figure = Figure(figsize=(10.5, 5.6), layout="constrained")
    for place, task in enumerate(RACES, 1):
        axes, race = figure.add_subplot(2, 3, place), RACES[task]
        sides = {OURS: ("ppmarl, encrypted", "C0"), race.peer: ("The peer, in the clear", "C1")}
        for library, (label, colour) in sides.items():
            for trial in results[task][library].values():
                times, _, scores = zip(*trial["curve"], strict=True)
                marker = "o" if trial["reached"] else ""
                axes.plot(times, scores, colour, lw=1, marker=marker, markevery=[-1], label=label)
        axes.axhline(race.goal, color="grey", linestyle="--", label="Return to reach")
        axes.set(title=f"{task}, against {race.peer}", xlabel="CPU seconds", ylabel="Return")
        axes.set_xlim(left=0)
        axes.spines[["top", "right"]].set_visible(False)
    handles = {line.get_label(): line for line in axes.get_lines()}
    figure.legend(
        handles.values(), handles, loc="center", bbox_to_anchor=(0.84, 0.27), frameon=False
    )
    figure.savefig(RESULTS.with_name("results.png"), dpi=90)


if __name__ == "__main__":
    results = json.loads(RESULTS.read_text())
    print("| Task, return | ppmarl, encrypted | Peer, in the clear | Times sooner | Steps |")
    print("|---" * 5 + "|")
    print(*(row(task, results[task]) for task in RACES), sep="\n")
    draw(results)
