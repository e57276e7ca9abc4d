"""A budget in simulator steps, as a number of updates and the schedules that follow it."""

from collections.abc import Mapping
from typing import Any

from ppmarl.algorithms import Algorithm
from ppmarl.config import Config
from ppmarl.errors import ConfigError
from ppmarl.simulation.task import Task


def updates_within(algorithm: Algorithm, config: Config, steps: int) -> int:
    run = config.run
    return (steps // run.copies - algorithm.warm_up_steps(config)) // run.steps_per_update


def within_steps(
    algorithm: Algorithm, config: Config, task: Task, given: Mapping[str, Any], planned: int
) -> Config:
    """`config`'s schedules were made for `planned` updates. Those not `given` stretch with it."""
    run = config.run
    if task.spec.logged_steps:
        raise ConfigError("steps counts a simulator's steps, and logs have none; use updates")
    if (updates := updates_within(algorithm, config, run.steps or 0)) < 1:
        least = (algorithm.warm_up_steps(config) + run.steps_per_update) * run.copies
        raise ConfigError(
            f"steps = {run.steps} is too few: the warm-up and one update take {least}"
        )
    if given.get("updates", updates) != updates:
        raise ConfigError(
            f"steps = {run.steps} makes {updates} updates, not {given['updates']}; give one of them"
        )
    settings = config.flat()
    stretched = {
        key: max(round(settings[key] * updates / planned), 1)
        for key in algorithm.schedules
        if key in settings and key not in given
    }
    return config.changed(updates=updates, **stretched)
