"""The off-policy learners' defaults, by kind of task and of privacy."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import msgspec

from ppmarl.algorithms.budget import SgdSettings
from ppmarl.buffers.replay import ReplaySettings
from ppmarl.buffers.rollout import row_bytes
from ppmarl.config import RunSettings
from ppmarl.simulation.simulator import TaskSpec
from ppmarl.simulation.task import Settings, Task

if TYPE_CHECKING:
    from ppmarl.algorithms.replaying import OffPolicySettings

_MEMORY_BYTES = 1 << 30
_FEWEST_UPDATES = 4
CONTINUOUS: Settings = {
    "lookahead": 4,
    "critic_init_scale": 0.07,
    "local_steps": 6,
    "local_epochs": 2,
    "actor_every": 2,
    "error_gain": 2.1,
    "actor_lr": 1.4e-3,
    "critic_lr": 2.3e-3,
    "adam_betas": (0.6, 0.98),
    "target_rate": 0.9,
    "exploration": 0.55,
    "exploration_updates": 60,
    "action_penalty": 0.015,
}
BY_MODE: dict[str, Settings] = {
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


def rows_within_memory(task: TaskSpec) -> int:
    return max(_MEMORY_BYTES // sum(map(row_bytes, task.agents)), 1)


def is_continuous(task: TaskSpec) -> bool:
    return all(agent.action.kind == "box" for agent in task.agents)


def off_policy_defaults(
    task: Task, given: Mapping[str, Any], general: "OffPolicySettings"
) -> Settings:
    mode, defaults = BY_MODE.get(str(given.get("dp")), {}), {}
    if episodes := task.logged_episodes:
        defaults = {
            "memory_episodes": episodes,
            "sample_episodes": min(SgdSettings().sample_episodes, -(-episodes // 8)),
            # With no simulator to correct it, an actor must not stray far from the logged actions.
            "imitation": 0.02,
        }
    elif not (mode or task.tuned) and is_continuous(task.spec):
        releases = given.get("critic", "sum") != "sum" or given.get("release_loss")
        defaults = CONTINUOUS | ({"lookahead": 1} if releases else {})
    records = (RunSettings(), ReplaySettings(), general)
    usual = {key: x for record in records for key, x in msgspec.structs.asdict(record).items()}
    own = task.defaults("off-policy", given)
    defaults |= (mode | own) if "dp" in own else (own | mode)  # If it names the mode, it suits it.
    return defaults | _sizes(task, usual | defaults, given)


def _sizes(task: Task, defaults: Settings, given: Mapping[str, Any]) -> Settings:
    """Fit the sizes that the user left open to those given, to the budget and to a gigabyte."""
    sizes: Settings = {}

    def chosen(key: str) -> Any:
        value = given.get(key)  # A mistyped value is left for its record to name.
        return value if isinstance(value, int) and value > 0 else sizes.get(key, defaults[key])

    fitting = task.spec.logged_steps or rows_within_memory(task.spec)
    sizes["memory_rows"] = task.spec.logged_steps or min(defaults["memory_rows"], fitting)
    # A sample is held as floats several times over, so it takes only a part of the memory's size.
    most = max(fitting // 8, 1) if task.simulated else fitting
    if steps := chosen("steps"):
        most = min(most, max(steps // _FEWEST_UPDATES, 1))
    sizes["rows"] = min(defaults["rows"], most)
    sizes["copies"] = min(defaults["copies"], max(most // chosen("steps_per_update"), 1))
    if task.logged_episodes or "memory_rows" in given:
        sizes["rows"] = min(chosen("rows"), chosen("memory_rows"))
    else:
        sizes["memory_rows"] = max(chosen("rows"), chosen("memory_rows"))
    sizes["local_steps"] = min(chosen("local_steps"), chosen("rows"))
    sizes["actor_every"] = min(chosen("actor_every"), chosen("local_steps"))
    return sizes
