"""Adds trials to search.jsonl: python usecases/peers/search.py LIBRARY TASK TRIALS

The first trials are the starting points of starts.toml. Each later one scales about half of the
settings of one of the two best so far, by random factors. No trial uses a seed of the final run.
"""

import json
import sys
import tomllib
from contextlib import closing

import numpy as np
from libraries import HERE, Worker
from race import RACES

RECORD = HERE / "search.jsonl"
_FIRST_SEED, _SPREAD = 100, 0.5
_LARGEST = {"discount": 0.95, "target_rate": 1.0, "forget_mean": 1.0}
_FIXED = ("hidden", "share_weights")


def ranked(library, task):
    """Best first: those that reached the score by their time, then the others by their score."""

    def rank(trial):
        return (0, trial["seconds"]) if trial["reached"] else (1, -trial["score"])

    trials = map(json.loads, RECORD.read_text().splitlines())
    return sorted((x for x in trials if (x["library"], x["task"]) == (library, task)), key=rank)


def varied(settings, rng):
    changed = dict(settings)
    for key, value in settings.items():
        if key not in _FIXED and rng.random() < 0.5:
            scaled = value * np.exp(rng.normal(0, _SPREAD / (3 if key == "discount" else 1)))
            scaled = float(f"{min(scaled, _LARGEST.get(key, np.inf)):.2g}")
            changed[key] = max(round(scaled), 1) if isinstance(value, int) else scaled
    return changed


def search(library, task, count):
    table = tomllib.loads((HERE / "starts.toml").read_text())[task]
    starts = [table["shared"] | start for start in table["starts"]]
    with closing(Worker(library)) as worker:
        for _ in range(count):
            past = ranked(library, task)
            seed = _FIRST_SEED + len(past)
            rng, tried = np.random.default_rng(seed), [trial["settings"] for trial in past]
            untried = [start for start in starts if start not in tried]
            settings = untried[0] if untried else varied(tried[rng.integers(2)], rng)
            # A trial that is well behind the best can stop.
            cap = min([RACES[task].cap, *(1.2 * x["seconds"] for x in past if x["reached"])])
            result = worker(task=task, settings=settings, seed=seed, cap=cap)
            trial = {"library": library, "task": task, "seed": seed, "settings": settings}
            trial |= {"score": result.pop("curve")[-1][1], **result}
            with RECORD.open("a") as record:
                print(json.dumps(trial), file=record)
            print(trial, flush=True)


if __name__ == "__main__":
    search(sys.argv[1], sys.argv[2], int(sys.argv[3]))
