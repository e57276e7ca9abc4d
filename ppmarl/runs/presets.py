"""Defaults that depend on the task or on other settings. What the user sets always wins."""

from collections.abc import Mapping
from typing import Any

from ppmarl.config import ENCRYPTED_ALGORITHMS, Config, make_config
from ppmarl.envs.drone.core import STEPS
from ppmarl.envs.logs import episode_starts
from ppmarl.envs.tasks import Task
from ppmarl.learning.memory import row_bytes

Settings = dict[str, Any]
_MEMORY_BYTES = 1 << 30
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
_BY_MODE: dict[str, Settings] = {
    # Noise grows with the number of weights, and one sample buys one step.
    "sgd": {
        "updates": 1200, "decay_updates": 1200, "exploration_updates": 600, "local_steps": 1,
        "hidden": (32, 32), "actor_lr": 5e-3, "critic_lr": 1e-2, "target_rate": 0.1,
    },
    # Noise averages out over many rewards. On one number, Laplace noise is much the smaller.
    "reward": {
        "updates": 600, "decay_updates": 600, "exploration_updates": 300, "memory_rows": 100_000,
        "rows": 4096, "local_steps": 2, "actor_every": 1, "hidden": (32, 32),
        "actor_lr": 5e-3, "critic_lr": 1e-2, "mechanism": "laplace",
    },
}  # fmt: skip
_DRONE_BY_MODE = {
    "sgd": {"steps_per_update": 2, "exploration": 0.3, "discount": 0.6},
    "reward": {"steps_per_update": 4, "exploration": 0.3, "discount": 0.6},
}


def resolve(task: Task, given: Mapping[str, Any]) -> Config:
    base = Config()
    algo, dp = given.get("algo", base.algo), str(given.get("dp"))
    defaults = _for_task(task, dp)
    if algo != "ppmarl":
        defaults["dp"] = "none"
    if algo not in ENCRYPTED_ALGORITHMS:
        defaults["scheme"] = "none"
    fitting_rows = _MEMORY_BYTES // sum(map(row_bytes, task.spec.agents))
    if not task.logs:
        defaults["memory_rows"] = min(defaults.get("memory_rows", base.memory_rows), fitting_rows)

    def chosen(key: str) -> int:
        value = given.get(key)  # A mistyped value is left for make_config to name.
        return (
            value if isinstance(value, int) and value > 0 else defaults.get(key, getattr(base, key))
        )

    if task.logs or "memory_rows" in given:
        defaults["rows"] = min(chosen("rows"), chosen("memory_rows"))
    else:
        defaults["memory_rows"] = max(chosen("rows"), chosen("memory_rows"))
    defaults["local_steps"] = min(chosen("local_steps"), chosen("rows"))
    defaults["actor_every"] = min(chosen("actor_every"), chosen("local_steps"))
    return make_config({**defaults, **given, "env_args": task.arguments})


def _for_task(task: Task, dp: str) -> Settings:
    mode = _BY_MODE.get(dp, {})
    if rules := task.drone_rules:
        sized = {
            "reward_range": (-rules.collision_penalty, 1.0),
            "copies": rules.copies_within_memory(1024),
        }
        return _DRONE | sized | mode | _DRONE_BY_MODE.get(dp, {})
    if task.logs:
        episodes = len(episode_starts(task.logs))
        return mode | {
            "memory_rows": task.spec.logged_steps,
            "memory_episodes": episodes,
            "sample_episodes": min(Config().sample_episodes, -(-episodes // 8)),
            # With no simulator to correct it, an actor must not stray far from the logged actions.
            "imitation": 0.02,
        }
    return dict(mode)
