"""Who trains together: everyone, unless the user says otherwise or must be asked."""

import json
import re
import shlex
from collections.abc import Sequence

import numpy as np

from ppmarl.arrays import Array
from ppmarl.errors import ConfigError
from ppmarl.simulation.simulator import Simulator, TaskSpec, random_play

Teams = tuple[tuple[int, ...], ...]
_ENOUGH_STEPS = 800
_ROUNDING = 1e-5
_NUMBER = re.compile(r"[_\- ]\d+$")


def named_teams(names: Sequence[str], teams: Sequence[Sequence[str]]) -> Teams:
    listed = [name for team in teams for name in team]
    if sorted(listed) != sorted(names) or not all(teams):
        raise ConfigError(f"teams must list each of {list(names)} once, and they list {listed}")
    return tuple(tuple(sorted(names.index(name) for name in team)) for team in teams)


def check_names(task: TaskSpec) -> None:
    if len(groups := _groups(task)) > 1:
        raise _question(
            task,
            f"the agents are named as groups ({', '.join(groups)}), and under differential "
            "privacy their rewards may not be compared",
        )


def check_rewards(task: TaskSpec, simulator: Simulator) -> None:
    """Play at random, to the end of an episode unless the answer is clear before that."""
    groups, play = list(_groups(task).values()), random_play(simulator, task.agents)
    copies = simulator.observe()[1].shape[1]
    finished, steps = np.zeros(copies, bool), 0
    lowest, highest, size, paid_apart = np.inf, -np.inf, 0.0, False
    while not (finished.all() and steps >= _ENOUGH_STEPS):
        _, present, step = next(play)
        finished, steps = finished | step.ended, steps + copies
        rewards, totals = step.rewards, step.rewards.sum(axis=0)
        size = max(size, _ROUNDING * np.abs(rewards).max())
        if len(groups) > 1 and _paid_differently(groups, rewards, present, size):
            raise _question(task, f"the groups {', '.join(_groups(task))} are paid differently")
        lowest, highest = min(lowest, totals.min()), max(highest, totals.max())
        if steps == copies:
            first = rewards[:, :1]
        paid_apart |= np.abs(rewards - first).max() > size
        if highest - lowest > size and len(groups) == 1:
            return
    # A total that never changes leaves a team nothing to gain, whether or not it is zero.
    cancel = size > 0 and max(-lowest, highest) <= size
    if highest - lowest <= size and (paid_apart or cancel):
        raise _question(task, "the rewards are zero-sum: what one agent gains, the others lose")


def _groups(task: TaskSpec) -> dict[str, list[int]]:
    """By the name before a number. Where no name has a number, there is one group."""
    numbered = any(map(_NUMBER.search, task.names))
    groups: dict[str, list[int]] = {}
    for agent, name in enumerate(task.names):
        groups.setdefault(_NUMBER.sub("", name) if numbered else "", []).append(agent)
    return groups


def _paid_differently(groups: list[list[int]], rewards: Array, present: Array, size: float) -> bool:
    """Is a group's mean reward unlike another's, in a copy where both are playing?"""
    paid = np.ma.masked_array(rewards, ~present)
    means = np.ma.stack([paid[group].mean(axis=0) for group in groups])
    return bool((means.max(axis=0) - means.min(axis=0) > size).any())


def _question(task: TaskSpec, doubt: str) -> ConfigError:
    apart = [[task.names[agent] for agent in group] for group in _groups(task).values()]
    apart = apart if len(apart) > 1 else [[name] for name in task.names]
    rivals, together = (shlex.quote(f"teams={json.dumps(x)}") for x in (apart, [task.names]))
    return ConfigError(
        f"{doubt}, so set teams. A team shares a key and maximises its members' mean reward. "
        f"For rivals: --set {rivals}. For one team: --set {together}"
    )
