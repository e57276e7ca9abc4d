"""Giving each agent its own log, and no other."""

from collections.abc import Sequence

import numpy as np

from ppmarl.algorithms.agent import Agent
from ppmarl.arrays import Array
from ppmarl.buffers.rollout import Rollout, Transitions
from ppmarl.nn.actor import to_array
from ppmarl.simulation.logs import Log, episode_starts


def hand_out_logs(agents: Sequence[Agent], logs: list[Log]) -> None:
    starts = episode_starts(logs)
    for agent, log in zip(agents, logs, strict=True):
        actor = agent.learner.actor
        action = to_array(actor.head.from_env(actor.tensor(log.action)))
        continuing = log.present & ~log.terminated
        rows = Transitions(
            log.observation, action, log.reward, log.next_observation, log.present, continuing
        )
        sampling = agent.privacy.sampling
        steps = (
            _by_episode(rows, starts, sampling.steps)
            if sampling
            else Transitions(*(x[None] for x in rows))
        )
        starting, ended = np.zeros((2, *steps.reward.shape), bool)
        starting[0] = ended[-1] = True
        agent.remember(Rollout(steps, starting, ended))


def _by_episode(rows: Transitions, starts: Array, steps: int) -> Transitions:
    """As if each episode were a copy of a task, all running side by side."""
    places, ends = starts + np.arange(steps)[:, None], np.append(starts[1:], len(rows.reward))
    taken = Transitions(*(column[np.minimum(places, ends - 1)] for column in rows))
    for column in taken:
        column[places >= ends] = 0
    return taken
