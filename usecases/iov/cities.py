"""The two cities: what each is trained on and tested on, and the runs that the scripts share."""

import argparse
from pathlib import Path

import ppmarl
from ppmarl.envs import iov
from ppmarl.runs.sweep import sweep

OUT = Path("runs/iov")
SEEDS = {"own": 3, "shared": 2}


def read_cities(description):
    """{city: the task's arguments}."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder of traces that README.md describes")
    data = parser.parse_args().data
    first, second = (str(data / f"austin_2015-03-{day}.csv") for day in (18, 19))
    # Rio's day 6 helped to choose the defaults, so it is no test.
    rio = {"trace": str(data / "rio_10km_counts.npz"), "days": [1, 2, 3, 4], "test_days": [5, 7]}
    return {"Austin": {"trace": first, "test_trace": second}, "Rio": rio}


def compare(city, arguments, rewards):
    given, out = arguments | {"rewards": rewards}, OUT / f"{city}-{rewards}"
    return ppmarl.compare("iov", env_args=given, seeds=SEEDS[rewards], out=out)


def train_seeds(label, settings, seeds):
    """Each seed's summary."""
    runs = {(*label, seed): ("iov", settings | {"seed": seed}) for seed in range(seeds)}
    return list(sweep(runs, OUT, workers=1).values())


def city_of(arguments):
    return iov.parallel_env(**arguments).city


def print_table(header, rows):
    print()
    for cells in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(cells)} |")
