"""Prints the table of results.json, and draws curves.png."""

import json

from matplotlib.figure import Figure
from run import RESULTS, TASKS

from ppmarl.comparison.report import draw_curve, with_margin
from ppmarl.comparison.statistics import ARMS

results = json.loads(RESULTS.read_text())
names = sorted(results, key=lambda name: list(TASKS).index(name.partition(",")[0]))
print("| Task, learner | Steps | Seeds | Random | Alone | Private | Pooled | Share | CPU seconds |")
print("|---" * 9 + "|")
for name in names:
    arms = results[name]["arms"]
    floor, _, private, pooled = (arms[arm]["score"] for arm in ARMS)
    cells = [
        name,
        f"{round(arms['private']['steps'], -4) // 1000}k",
        str(results[name]["seeds"]),
        f"{floor:.3g}",
        *(with_margin(arms[arm]["score"], arms[arm]["interval"], ".4g") for arm in ARMS[1:]),
        f"{(private - floor) / (pooled - floor):.0%}",
        ", ".join(f"{arms[arm]['cpu_seconds']:.0f}" for arm in ARMS[1:]),
    ]
    print("|", " | ".join(cells), "|")

rows = -(-len(names) // 3)
figure = Figure(figsize=(10.5, 2.7 * rows), layout="constrained")
for place, name in enumerate(names, 1):
    axes, arms = figure.add_subplot(rows, 3, place), results[name]["arms"]
    for arm, own in arms.items():
        draw_curve(axes, arm, own)
    axes.axhline(arms["random"]["score"], color="grey", ls="--", label="random")
    axes.set(title=name, xlabel="Simulator steps", ylabel="Mean return")
figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
figure.savefig(RESULTS.with_name("curves.png"), dpi=90)
