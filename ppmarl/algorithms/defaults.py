"""Each learner's defaults for a task: its presets, the task's, and sizes that fit them."""

from collections.abc import Mapping
from typing import Any

from ppmarl.algorithms.budget import SgdSettings
from ppmarl.buffers.rollout import row_bytes
from ppmarl.config import PrivacySettings
from ppmarl.presets import presets
from ppmarl.simulation.simulator import TaskSpec
from ppmarl.simulation.task import Settings, Task

_MEMORY_BYTES = 1 << 30
_FEWEST_SAMPLES, _FEWEST_ROLLOUTS, _FEWEST_STEPS = 4, 16, 8


def rows_within_memory(task: TaskSpec) -> int:
    return max(_MEMORY_BYTES // sum(map(row_bytes, task.agents)), 1)


def is_continuous(task: TaskSpec) -> bool:
    return all(agent.action.kind == "box" for agent in task.agents)


def _presets(learner: str, task: Task, given: Mapping[str, Any]) -> Settings:
    given = {"dp": PrivacySettings().dp, **given}
    general = presets(
        f"algorithms/{learner.replace('-', '_')}.toml", dp=given["dp"], tuned=task.tuned,
        logs=bool(task.logged_episodes), batched=task.batched, continuous=is_continuous(task.spec),
    )  # fmt: skip
    return general | task.defaults(learner, given)


def on_policy_defaults(task: Task, given: Mapping[str, Any]) -> Settings:
    defaults = _presets("on-policy", task, given)
    # A rollout is held as floats several times over, and a small budget still needs updates.
    most = max(rows_within_memory(task.spec) // 8, 1)
    if isinstance(steps := given.get("steps"), int):
        most = min(most, max(steps // _FEWEST_ROLLOUTS, 1))
    length = min(defaults["steps_per_update"], max(most // defaults["copies"], _FEWEST_STEPS))
    return defaults | {
        "steps_per_update": length,
        "copies": max(min(defaults["copies"], most // length), 1),
    }


def off_policy_defaults(task: Task, given: Mapping[str, Any], usual: Settings) -> Settings:
    """`usual` holds the records' own defaults."""
    defaults = _presets("off-policy", task, given)
    if episodes := task.logged_episodes:
        sample = min(SgdSettings().sample_episodes, -(-episodes // 8))
        defaults |= {"memory_episodes": episodes, "sample_episodes": sample}
    if given.get("critic", "sum") != "sum" or given.get("release_loss"):
        defaults |= {"lookahead": 1}  # A release's noise is sized for a step in one row only.
    sizes = _sizes(task, usual | defaults, given)
    return defaults | {key: x for key, x in sizes.items() if x != (usual | defaults)[key]}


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
        most = min(most, max(steps // _FEWEST_SAMPLES, 1))
    sizes["rows"] = min(defaults["rows"], most)
    sizes["copies"] = min(defaults["copies"], max(most // chosen("steps_per_update"), 1))
    if task.logged_episodes or "memory_rows" in given:
        sizes["rows"] = min(chosen("rows"), chosen("memory_rows"))
    else:
        sizes["memory_rows"] = max(chosen("rows"), chosen("memory_rows"))
    sizes["local_steps"] = min(chosen("local_steps"), chosen("rows"))
    sizes["actor_every"] = min(chosen("actor_every"), chosen("local_steps"))
    return sizes
