"""Giving each agent its own log, and no other."""

from collections.abc import Sequence

import numpy as np

from ppmarl.algorithms.agent import Agent
from ppmarl.algorithms.local import to_array
from ppmarl.arrays import Array
from ppmarl.buffers.replay import Rows
from ppmarl.simulation.logs import Log, episode_starts


def hand_out_logs(agents: Sequence[Agent], logs: list[Log]) -> None:
    starts = episode_starts(logs)
    for agent, log in zip(agents, logs, strict=True):
        behaviour = agent.behaviour
        action = to_array(behaviour.actor.head.from_env(behaviour.tensor(log.action)))
        continuing = log.present & ~log.terminated
        rows = Rows(
            log.observation, action, log.reward, log.next_observation, log.present, continuing
        )
        if sampling := agent.session.sampling:
            _remember_by_episode(agent, rows, starts, sampling.steps)
        else:
            agent.remember(rows, np.zeros(len(log.step_id), bool))


def _remember_by_episode(agent: Agent, rows: Rows, starts: Array, steps: int) -> None:
    """As if each episode were a copy of a task, all running side by side."""
    ends = np.append(starts[1:], len(rows.reward))
    for step in range(steps):
        taken = Rows(*(column[np.minimum(starts + step, ends - 1)] for column in rows))
        for column in taken:
            column[starts + step >= ends] = 0
        agent.remember(taken, np.full(len(starts), step == steps - 1))
