"""Federated averaging with two liars among nine. Prints a Markdown table."""

from pathlib import Path
from typing import ClassVar

import numpy as np
from gymnasium.spaces import Box
from pettingzoo import ParallelEnv

from ppmarl import robust
from ppmarl.envs.drone import DroneRules, DroneSimulator
from ppmarl.runs.sweep import sweep

OWNERS = [f"owner_{n}" for n in range(9)]
RULES, SEEDS = ("mean", "nnm+trimmed_mean"), range(2)
SETTINGS = {
    "algo": "fedavg", "scheme": "none", "teams": [OWNERS], "tolerate": 2, "reward_range": [0, 1],
    "updates": 60, "decay_updates": 60, "exploration": 0.2, "exploration_updates": 20,
    "rows": 256, "copies": 16, "steps_per_update": 1, "local_steps": 8, "actor_every": 2,
    "hidden": [32], "discount": 0.7, "actor_lr": 0.02, "critic_lr": 0.02, "target_rate": 1.0,
    "adam_betas": [0.6, 0.987], "action_penalty": 0.003, "average_every": 1, "eval_episodes": 100,
}  # fmt: skip


class Fields(ParallelEnv):
    """Each owner has the drone task to itself, with one drone and one target."""

    metadata: ClassVar = {}
    possible_agents = OWNERS
    spaces = Box(-1, 1, (4,)), Box(-1, 1, (2,))

    def observation_space(self, agent):
        return self.spaces[0]

    def action_space(self, agent):
        return self.spaces[1]

    def reset(self, seed=None, options=None):
        self.agents = list(OWNERS)
        self.fields = DroneSimulator(DroneRules(drones=1, targets=1), len(OWNERS), seed)
        return dict(zip(OWNERS, self.fields.observe()[0][0], strict=True)), {}

    def step(self, actions):
        step = self.fields.step([np.array([actions[owner] for owner in OWNERS])])
        self.agents = [] if step.ended[0] else self.agents
        columns = step.observations[0], step.rewards[0], [False] * 9, step.ended, [{}] * 9
        return tuple(dict(zip(OWNERS, column, strict=True)) for column in columns)


def honest_return(summary):
    return np.mean([summary["agent_scores"][owner] for owner in OWNERS[2:]])


if __name__ == "__main__":
    attacks = ("none", *robust.ATTACKS)
    runs = {
        (attack, rule, seed): (
            "averaging:Fields",
            SETTINGS
            | {"aggregator": rule, "seed": seed}
            | {"attacks": {} if attack == "none" else dict.fromkeys(OWNERS[:2], attack)},
        )
        for attack in attacks
        for rule in RULES
        for seed in SEEDS
    }
    done = sweep(runs, Path("runs/averaging"))
    clean = np.mean([honest_return(done["none", "mean", seed]) for seed in SEEDS])
    print(f"The clean mean returns {clean:.2f}.\n\n| Attack | `{'` | `'.join(RULES)}` |")
    print("|---" * (1 + len(RULES)) + "|")
    for attack in attacks:
        cells = []
        for rule in RULES:
            own = [done[attack, rule, seed] for seed in SEEDS]
            shares = ", ".join(f"{honest_return(run) / clean:.0%}" for run in own)
            cells.append(shares + " (liars quarantined)" * all(run["quarantined"] for run in own))
        print(f"| `{attack}` | {' | '.join(cells)} |")
