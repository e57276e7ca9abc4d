"""Whether five homes with a shared peak charge gain by training together."""

import argparse

import numpy as np

import ppmarl
from ppmarl.comparison.report import tables, verdicts
from ppmarl.runs.tasks import open_task

TASK = "street:Street"
EPISODES = 20
# Few copies, so that a small budget still makes many updates.
SETTINGS = {"copies": 8, "steps_per_update": 4, "rows": 512, "eval_episodes": EPISODES}
RULES = {
    "Idle batteries": lambda hour: 0 * hour,
    "By the clock": lambda hour: np.select([(hour >= 9) & (hour < 15), hour >= 15], [0.15, -0.15]),
}


def score_of(rule):
    """On the days that score the trained arms. A home's first observation is the hour."""
    task = open_task(TASK, {})
    return task.score(lambda seen, *_: [rule(own[:, :1]) for own in seen], EPISODES, 0)["score"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=5000)
    parser.add_argument("--seeds", type=int, default=3)
    asked = parser.parse_args()
    comparison = ppmarl.compare(
        TASK, out=f"runs/citylearn-{asked.steps}", **vars(asked), **SETTINGS
    )
    for table in tables(comparison):
        print(*(" | ".join(row) for row in (table.header, *table.rows)), "", sep="\n")
    print(*verdicts(comparison), sep="\n")
    for name, rule in RULES.items():
        print(f"{name}: {score_of(rule):.2f}")
