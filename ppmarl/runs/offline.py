"""Giving each agent its own log, and no other."""

from collections.abc import Sequence

import numpy as np

from ppmarl.algorithms.agent import Agent
from ppmarl.buffers.rollout import Rollout, Transitions
from ppmarl.nn.actor import to_array
from ppmarl.privacy.cover import row_names
from ppmarl.simulation.logs import Log, episode_starts


def hand_out_logs(agents: Sequence[Agent], logs: list[Log]) -> None:
    starts = episode_starts(logs)
    ends = np.append(starts[1:], len(logs[0].reward))
    for agent, log in zip(agents, logs, strict=True):
        actor = agent.learner.actor
        action = to_array(actor.head.from_env(actor.tensor(log.action)))
        continuing = log.present & ~log.terminated
        rows = Transitions(
            log.observation,
            action,
            log.reward,
            log.next_observation,
            log.present,
            continuing,
            0 * log.reward,
        )
        if sampling := agent.privacy.sampling:  # As if each episode were a copy of a task.
            places = starts + np.arange(sampling.steps)[:, None]
            beyond = places >= ends
            starting, ended = places == starts, places == starts + sampling.steps - 1
        else:
            places = np.arange(len(log.reward))[:, None]
            beyond = np.zeros(places.shape, bool)
            starting, ended = np.isin(places, starts), np.isin(places + 1, ends)
        places = np.where(beyond, 0, places)
        steps = Transitions(*(column[places] for column in rows))
        for column in steps:
            column[beyond] = 0
        names = row_names(log.step_id, log.observation)[places]
        agent.remember(Rollout(steps, starting, ended), names)
