"""Who trains together: as the user says, or as the rewards show."""

from collections.abc import Sequence

import numpy as np

from ppmarl.arrays import Array
from ppmarl.errors import ConfigError
from ppmarl.simulation.simulator import Simulator, TaskSpec, random_actions

Teams = tuple[tuple[int, ...], ...]
PROBE_COPIES = 8
_PROBE_STEPS = 100
_OPPOSED = -0.3


def named_teams(names: Sequence[str], teams: Sequence[Sequence[str]]) -> Teams:
    listed = [name for team in teams for name in team]
    if sorted(listed) != sorted(names) or not all(teams):
        raise ConfigError(f"teams must list each of {list(names)} once, and they list {listed}")
    return tuple(tuple(sorted(names.index(name) for name in team)) for team in teams)


def probe_teams(task: TaskSpec, batch: Simulator) -> Teams:
    """Play at random, and keep apart the agents whose rewards move against each other."""
    rng, rewards = np.random.default_rng(0), []
    for _ in range(_PROBE_STEPS):
        observations, present = batch.observe()
        seen = zip(task.agents, observations, strict=True)
        step = batch.step([random_actions(*pair, rng) for pair in seen])
        rewards.append(np.where(present, step.rewards, np.nan))
    # Changes from step to step, since slow drifts correlate by chance; and only while both play.
    changes = np.diff(rewards, axis=0).swapaxes(0, 1).reshape(len(task.agents), -1)
    playing, changes = np.isfinite(changes), np.nan_to_num(changes)
    sizes = np.sqrt(changes**2 @ playing.T)
    return _split(changes @ changes.T / np.maximum(sizes * sizes.T, np.finfo(float).tiny))


def _split(correlation: Array) -> Teams:
    teams: list[list[int]] = []
    for agent, own in enumerate(correlation):
        friendly = [team for team in teams if own[team].min() > _OPPOSED]
        if friendly:
            max(friendly, key=lambda team: own[team].mean()).append(agent)
        else:
            teams.append([agent])
    return tuple(map(tuple, teams))
