"""Defaults that depend on the task or on other settings. What the user sets always wins."""

from collections.abc import Mapping
from typing import Any

from ppmarl.buffers.replay import row_bytes
from ppmarl.config import ENCRYPTED_ALGORITHMS, Config, make_config
from ppmarl.runs.presets.continuous import CONTINUOUS, is_continuous
from ppmarl.runs.presets.drone import QUICK, drone_defaults
from ppmarl.runs.presets.iov import iov_defaults
from ppmarl.runs.presets.modes import BY_MODE, Settings
from ppmarl.runs.tasks import DRONE, Task, open_task

_MEMORY_BYTES = 1 << 30


def resolve(task: Task, given: Mapping[str, Any]) -> Config:
    base = Config()
    algo, dp = given.get("algo", base.algo), str(given.get("dp"))
    defaults = _for_task(task, dp, given)
    if algo != "ppmarl":
        defaults["dp"] = "none"
    if algo not in ENCRYPTED_ALGORITHMS:
        defaults["scheme"] = "none"
    fitting_rows = _MEMORY_BYTES // sum(map(row_bytes, task.spec.agents))
    if not task.logged_episodes:
        defaults["memory_rows"] = min(defaults.get("memory_rows", base.memory_rows), fitting_rows)

    def chosen(key: str) -> int:
        value = given.get(key)  # A mistyped value is left for make_config to name.
        return (
            value if isinstance(value, int) and value > 0 else defaults.get(key, getattr(base, key))
        )

    if task.logged_episodes or "memory_rows" in given:
        defaults["rows"] = min(chosen("rows"), chosen("memory_rows"))
    else:
        defaults["memory_rows"] = max(chosen("rows"), chosen("memory_rows"))
    defaults["local_steps"] = min(chosen("local_steps"), chosen("rows"))
    defaults["actor_every"] = min(chosen("actor_every"), chosen("local_steps"))
    return make_config({**defaults, **given, "env_args": task.arguments})


def _for_task(task: Task, dp: str, given: Mapping[str, Any]) -> Settings:
    mode = BY_MODE.get(dp, {})
    if rules := task.drone_rules:
        return drone_defaults(rules, dp, given)
    if task.city:
        return iov_defaults(task.city, dp)
    if episodes := task.logged_episodes:
        return mode | {
            "memory_rows": task.spec.logged_steps,
            "memory_episodes": episodes,
            "sample_episodes": min(Config().sample_episodes, -(-episodes // 8)),
            # With no simulator to correct it, an actor must not stray far from the logged actions.
            "imitation": 0.02,
        }
    if not mode and given.get("algo", "ppmarl") == "ppmarl" and is_continuous(task.spec):
        releases = given.get("critic", "sum") != "sum" or given.get("release_loss")
        return CONTINUOUS | ({"lookahead": 1} if releases else {})
    return dict(mode)


def shared_with_baselines(given: Mapping[str, Any], env: str = DRONE) -> Settings:
    """The settings that put PP-MARL on the baselines' schedule."""
    keys = (*QUICK, *CONTINUOUS, "rows")
    schedule = {key: given[key] for key in keys if key in given}
    config = resolve(open_task(env, given.get("env_args", {})), schedule | {"algo": "ddpg"})
    return {key: getattr(config, key) for key in keys}
