"""Defaults of the drone task."""

from ppmarl.envs.drone.core import STEPS, DroneRules
from ppmarl.runs.presets.modes import BY_MODE, Settings

_DRONE: Settings = {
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
    "episode_steps": STEPS,
    "eval_episodes": 2000,
}
_DRONE_BY_MODE = {
    "sgd": {"steps_per_update": 2, "exploration": 0.3, "discount": 0.6},
    "reward": {"steps_per_update": 4, "exploration": 0.3, "discount": 0.6},
}


def drone_defaults(rules: DroneRules, dp: str) -> Settings:
    sized = {
        "reward_range": (-rules.collision_penalty, 1.0),
        "copies": rules.copies_within_memory(1024),
    }
    return _DRONE | sized | BY_MODE.get(dp, {}) | _DRONE_BY_MODE.get(dp, {})
