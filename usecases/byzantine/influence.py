"""One liar among five members with rewards of their own, and the bound's price without one."""

from pathlib import Path

import numpy as np

from ppmarl.runs.sweep import sweep

DISCRETE, CONTINUOUS = ({"steps": 40_000}, "ippo"), ({"updates": 60}, "ddpg")
"""A budget, and the control of the learner that such a task gets by default."""
TASKS = {
    "commons": ("tasks:Commons", {}, *DISCRETE),
    "neighbours": ("tasks:Neighbours", {}, *CONTINUOUS),
    "commons, rare penalty": ("tasks:Commons", {"rare": True}, *DISCRETE),
}
BLIND = ("sign_flip", "gaussian", "garbage")
OVERHEARING = ("little_is_enough", "inner_product", "mimic", "dissensus")
SEEDS = range(2)
ARMS = {"alone": {}, "no liar": {}, "no liar, no bound": {"bound_influence": False}}
ARMS |= {x: {"attacks": {"member_0": x}} for x in (*BLIND, *OVERHEARING)}
ARMS |= {"sign_flip, no bound": ARMS["sign_flip"] | {"bound_influence": False}}


def mean_return(summary, arm):
    """Of the honest members: everyone, or all but the liar."""
    return np.mean(list(summary["agent_scores"].values())["attacks" in ARMS[arm] :])


if __name__ == "__main__":
    runs = {
        (task, arm, seed): (
            env,
            {"env_args": arguments, "seed": seed, "algo": control if arm == "alone" else None}
            | budget
            | settings,
        )
        for task, (env, arguments, budget, control) in TASKS.items()
        for arm, settings in ARMS.items()
        for seed in SEEDS
        if not (arguments and "attacks" in settings)
    }
    done = sweep(runs, Path("runs/influence"), workers=1)
    print("| |", " | ".join(TASKS), "|\n" + "|---" * (1 + len(TASKS)) + "|")
    for arm in ARMS:
        cells = (
            [mean_return(done[task, arm, x], arm) for x in SEEDS if (task, arm, x) in done]
            for task in TASKS
        )
        shown = (f"{np.mean(x):.2f} ({min(x):.1f} to {max(x):.1f})" if x else "" for x in cells)
        print(f"| {arm} |", " | ".join(shown), "|")
