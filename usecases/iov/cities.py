"""The two cities: what each is trained on and tested on, and the runs that the scripts share."""

import argparse
from pathlib import Path

import ppmarl
from ppmarl.envs import iov
from ppmarl.runs.folder import RunFolder
from ppmarl.runs.sweep import run_folder, sweep

OUT = Path("runs/iov")
SEEDS = range(3)


def read_cities(description):
    """{city: (the task's arguments to train with, those to test with)}."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder of traces that README.md describes")
    data = parser.parse_args().data
    austin = [{"trace": str(data / f"austin_2015-03-{day}.csv")} for day in (18, 19)]
    rio = {"trace": str(data / "rio_10km_counts.npz"), "days": [1, 2, 3, 4]}
    # Rio's day 6 helped to choose the defaults, so it is no test.
    return {"Austin": austin, "Rio": [rio, {"days": [5, 7]}]}


def train_and_test(cities, label, settings, seeds=SEEDS):
    """{city: each seed's training summary, with the test days' scores in place of its own}."""
    runs = {
        (city, label, seed): ("iov", {**settings, "seed": seed, "env_args": training})
        for city, (training, _) in cities.items()
        for seed in seeds
    }
    results = {city: [] for city in cities}
    for key, summary in sweep(runs, OUT).items():
        tested = ppmarl.evaluate(run_folder(OUT, key), env_args=cities[key[0]][1])
        results[key[0]].append(summary | tested)
    return results


def city_of(folder, testing):
    """A run's network, with the demand of the test days."""
    trained = RunFolder(folder).read_arguments()
    return iov.parallel_env(**trained | testing).city


def print_table(header, rows):
    print()
    for cells in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(cells)} |")
