"""Times ppmarl and the peers to the same scores, and writes results.md, .json and .png."""

import argparse
import json
import math
import statistics
import threading
from concurrent.futures import ThreadPoolExecutor

from libraries import HERE, PEERS, Worker, install
from matplotlib.figure import Figure
from race import RACES
from search import ranked

OURS = "ppmarl"
LABELS = {OURS: "ppmarl, encrypted"} | {peer: f"{peer}, plaintext" for peer in PEERS}
COLOURS = dict(zip(LABELS, ("tab:blue", "tab:orange", "tab:green"), strict=True))


def run_trials(seeds, at_once):
    """{task: {library: results by seed}}. Libraries take turns, so that they share the load."""
    workers = {}

    def run(task, seed, library):
        key = threading.get_ident(), library
        if key not in workers:
            workers[key] = Worker(library)
        settings = ranked(library, task)[0]["settings"] if library in PEERS else {}
        result = workers[key](task=task, settings=settings, seed=seed, cap=RACES[task].cap)
        print(f"{task}, {library}, seed {seed}: {shown(seconds(result), task)} s", flush=True)
        return result

    with ThreadPoolExecutor(at_once) as pool:
        jobs = [(task, seed, library) for task in RACES for seed in seeds for library in LABELS]
        done = dict(zip(jobs, pool.map(lambda job: run(*job), jobs), strict=True))
    for worker in workers.values():
        worker.close()
    return {task: {x: [done[task, seed, x] for seed in seeds] for x in LABELS} for task in RACES}


def seconds(result):
    return result["seconds"] if result["reached"] else math.inf


def shown(time, task):
    return f"{time:.1f}" if time < math.inf else f"over {RACES[task].cap}"


def table(results):
    lines = [
        "| Task | Library | Median CPU seconds | By seed | Times ppmarl's | Settings tried |",
        "|---" * 6 + "|",
    ]
    for task, libraries in results.items():
        medians = {x: statistics.median(map(seconds, runs)) for x, runs in libraries.items()}
        for library, runs in libraries.items():
            median, ratio, tried = medians[library], "", "defaults"
            if library in PEERS:
                tried = len(ranked(library, task))
                least = min(median, RACES[task].cap) / medians[OURS]
                ratio = (
                    f"{median / medians[OURS]:.1f}" if median < math.inf else f"over {least:.1f}"
                )
            by_seed = ", ".join(shown(seconds(run), task) for run in runs)
            cells = (task, LABELS[library], shown(median, task), by_seed, ratio, tried)
            lines.append(f"| {' | '.join(map(str, cells))} |")
    return "\n".join(lines) + "\n"


def draw(results, path):
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    for axes, (task, libraries) in zip(figure.subplots(1, 2), results.items(), strict=True):
        for library, runs in libraries.items():
            for index, run in enumerate(runs):
                axes.plot(
                    *zip(*run["curve"], strict=True), color=COLOURS[library], linewidth=1.2,
                    marker="o" if run["reached"] else "", markevery=[-1], markersize=4,
                    label=None if index else LABELS[library],
                )  # fmt: skip
        axes.axhline(RACES[task].goal, color="grey", linestyle="--", label="score to reach")
        unit = "Share of the oracle's score" if task == "drone" else "Return"
        axes.set(title=task, xlabel="CPU seconds", ylabel=unit, xlim=(0, None))
        if task != "drone":  # Early policies can be far worse than random.
            axes.set_ylim(RACES[task].goal - 10, RACES[task].goal + 3)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.legends[0].set_frame_on(False)
    figure.savefig(path, dpi=120)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--at-once", type=int, default=2, help="trials, each on one core")
    arguments = parser.parse_args()
    for peer in PEERS:
        install(peer)
    results = run_trials(range(arguments.seeds), arguments.at_once)
    (HERE / "results.json").write_text(json.dumps(results) + "\n")
    (HERE / "results.md").write_text(table(results))
    draw(results, HERE / "results.png")
    print(table(results))
