"""Defaults of the drone task."""

from collections.abc import Mapping
from typing import Any

from ppmarl.envs.drone.core import reward_range
from ppmarl.envs.drone.rules import DroneRules
from ppmarl.simulation.task import Settings

_ANY_LEARNER: Settings = {"eval_episodes": 2000}
_STEADY: Settings = {
    "updates": 250,
    "decay_updates": 250,
    # More noise than this pays two drones for crowding one target, and they can stay that way.
    "exploration": 0.12,
    "exploration_updates": 90,
    "steps_per_update": 1,
    "memory_rows": 16_384,
    "hidden": (48, 48),
    "discount": 0.75,
    "actor_lr": 6e-3,
    "critic_lr": 6e-3,
    "target_rate": 0.3,
}
_BRISK: Settings = {
    "updates": 80,
    "decay_updates": 64,
    "exploration": 0.18,
    "exploration_updates": 14,
    # The drones settle who takes which target sooner when each sees the others' latest play.
    "copies": 700,
    "steps_per_update": 3,
    "memory_rows": 4096,
    "local_steps": 10,
    "local_epochs": 2,
    "actor_every": 2,
    "error_gain": 2.1,
    "network": "mlp",
    "hidden": (40, 40),
    "discount": 0.68,
    "actor_lr": 0.013,
    "critic_lr": 0.018,
    "adam_betas": (0.6, 0.975),
    "target_rate": 1.0,
    "action_penalty": 0.0025,
}
_QUICK: Settings = _BRISK | {
    "updates": 50, "decay_updates": 44, "exploration": 0.2, "exploration_updates": 9,
    "steps_per_update": 4, "memory_rows": 2800, "local_steps": 6, "local_epochs": 3,
    "error_gain": 2.0, "critic_init_scale": 0.28, "discount": 0.6, "action_penalty": 0.002,
    "optimiser": "soap", "adam_betas": (0.48, 0.86),
}  # fmt: skip
"""It is too hasty for discrete moves and the end-to-end DP modes."""
# An MLP must learn each target's place in the observation apart, and with six it learns nothing.
_MOST_FOR_AN_MLP = 3
_CROWD: Settings = _BRISK | {
    "updates": 100, "decay_updates": 96,
    "network": "pairwise", "hidden": (32, 32), "exploration": 0.25, "exploration_updates": 20,
    "copies": 128, "steps_per_update": 2, "memory_rows": 8192,
    "rows": 1024, "local_steps": 4, "local_epochs": 1, "error_gain": 1.8,
    "adam_betas": (0.6, 0.987),
    "discount": 0.6, "actor_lr": 6e-3, "critic_lr": 6e-3, "action_penalty": 1e-5,
}  # fmt: skip
_DRONE_BY_MODE: dict[str, Settings] = {
    "sgd": {"steps_per_update": 2, "exploration": 0.3, "discount": 0.6},
    "reward": {"steps_per_update": 4, "exploration": 0.3, "discount": 0.6},
}


_ON_POLICY: Settings = {"copies": 204, "steps_per_update": 10, "discount": 0.75}


def drone_defaults(rules: DroneRules, learner: str, given: Mapping[str, Any]) -> Settings:
    if learner == "on-policy":
        own = _ON_POLICY
    elif (dp := str(given.get("dp"))) in _DRONE_BY_MODE:
        own = _STEADY | _DRONE_BY_MODE[dp]
    else:
        own = _STEADY | (
            _CROWD if _suits_pairwise(rules, given) else _BRISK if rules.discrete else _QUICK
        )
    sized = {
        "reward_range": reward_range(rules),
        "episode_steps": rules.episode_steps,
        "copies": rules.copies_within_memory(own.get("copies", 1024)),
    }
    return _ANY_LEARNER | own | sized


def _suits_pairwise(rules: DroneRules, given: Mapping[str, Any]) -> bool:
    own_networks = given.get("actor_module") or given.get("critic_module")
    possible = not (rules.discrete or rules.hides or rules.rewards == "own" or own_networks)
    crowded = max(rules.drones, rules.targets) > _MOST_FOR_AN_MLP
    return possible and given.get("network", "pairwise" if crowded else "mlp") == "pairwise"
