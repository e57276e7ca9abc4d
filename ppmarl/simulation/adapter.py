"""Copies of any PettingZoo environment, stepped together."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from pettingzoo import AECEnv
from pettingzoo.utils.conversions import aec_to_parallel

from ppmarl.arrays import Array, State
from ppmarl.errors import PpmarlError, TaskError
from ppmarl.simulation.simulator import Step
from ppmarl.simulation.spaces import AgentSpec, describe_agent

LONGEST_EPISODE = 10_000
"""An episode is truncated here, so that one that never ends can still be scored."""


@contextmanager
def _running(what: str) -> Iterator[None]:
    try:
        yield
    except PpmarlError:
        raise
    except Exception as error:
        raise TaskError(f"the environment raised {error!r} {what}") from error


def make_parallel(factory: Callable[[], Any]) -> Any:
    with _running("while it was being made"):
        env = factory()
    if isinstance(env, AECEnv):
        if not env.metadata.get("is_parallelizable"):
            raise TaskError(
                f"{env} takes turns and is not marked is_parallelizable; "
                "ppmarl needs agents that act at the same time"
            )
        env = aec_to_parallel(env)
    if not getattr(env, "possible_agents", None):
        raise TaskError(f"{type(env).__name__} is no PettingZoo environment with possible_agents")
    return env


def describe_agents(env: Any) -> tuple[AgentSpec, ...]:
    with _running("when asked for its spaces"):
        agents = tuple(
            describe_agent(str(agent), env.observation_space(agent), env.action_space(agent))
            for agent in env.possible_agents
        )
    if len({agent.name for agent in agents}) < len(agents):
        raise TaskError(f"two agent ids read the same as text: {env.possible_agents}")
    return agents


class _Copy:
    """One environment, and what it last said."""

    acting: set[Any]

    def __init__(self, env: Any, seed: tuple[int, int]) -> None:
        self.env, self._seed = env, seed
        self._known = set(env.possible_agents)

    def begin(self, episode: int) -> None:
        self.episode, self.age = episode, 0
        seed = int(np.random.SeedSequence([*self._seed, episode]).generate_state(1)[0] >> 1)
        with _running(f"on reset(seed={seed})"):
            self.observations, self.infos = self.env.reset(seed=seed)
        self._set_acting(set(self.env.agents))
        if not self.acting:
            raise TaskError("the environment has no agents after reset")
        self.continuing = self.acting

    def advance(self, actions: dict[Any, Any]) -> None:
        self.age += 1
        with _running(f"at step {self.age} of an episode"):
            self.observations, self.rewards, terminated, truncated, self.infos = self.env.step(
                actions
            )
        over = {agent for agent, flag in terminated.items() if flag}
        cut_short = {agent for agent in self.acting if truncated.get(agent)} - over
        self._set_acting(set(self.env.agents) - over - cut_short)
        self.continuing = self.acting | cut_short
        if self.age == LONGEST_EPISODE:
            self.acting = set()

    def _set_acting(self, acting: set[Any]) -> None:
        for agent in acting - self._known:
            raise TaskError(
                f"agent {agent!r} joined at step {self.age} but is not in possible_agents"
            )
        for agent in acting - self.observations.keys():
            raise TaskError(f"{agent} has no observation at step {self.age} of an episode")
        self.acting = acting


class ParallelSimulator:
    """Every episode has a seed of its own, so a checkpoint needs only the actions taken so far."""

    def __init__(self, factory: Callable[[], Any], copies: int, seed: int) -> None:
        envs = [make_parallel(factory) for _ in range(copies)]
        if len({id(getattr(env, "unwrapped", env)) for env in envs}) < copies:
            raise TaskError("the factory gave the same environment twice; it must make a new one")
        self._ids = list(envs[0].possible_agents)
        self._agents = describe_agents(envs[0])
        self._copies = [_Copy(env, (seed, index)) for index, env in enumerate(envs)]
        self._history: deque[Sequence[Array]] = deque()
        self._flat = [agent.blank_observations(copies) for agent in self._agents]
        self._restart(dict.fromkeys(range(copies), 0))

    def _restart(self, episodes: dict[int, int]) -> None:
        for index, episode in episodes.items():
            self._copies[index].begin(episode)
        self._read(list(episodes))

    def _read(self, indices: Sequence[int]) -> None:
        """An agent that got no new observation keeps its last."""
        self._flat = [flat.copy() for flat in self._flat]
        for key, agent, flat in zip(self._ids, self._agents, self._flat, strict=True):
            copies = {
                index: copy
                for index in indices
                if key in (copy := self._copies[index]).continuing and key in copy.observations
            }
            if copies:
                flat[list(copies)] = self._flatten(key, agent, list(copies.values()))

    def _flatten(self, key: Any, agent: AgentSpec, copies: list[_Copy]) -> Array:
        observations = [copy.observations[key] for copy in copies]
        try:
            return agent.flatten_observations(
                observations, [copy.infos.get(key) for copy in copies]
            )
        except TaskError as error:
            if len(copies) == 1:
                raise TaskError(f"{error}, at step {copies[0].age} of an episode") from error
        # One at a time, to find the step at fault or to reconcile shapes that differ by copy.
        return np.concatenate([self._flatten(key, agent, [copy]) for copy in copies])

    def _marks(self, members: list[set[Any]]) -> Array:
        return np.array([[key in each for each in members] for key in self._ids])

    def observe(self) -> tuple[list[Array], Array]:
        return self._flat, self._marks([copy.acting for copy in self._copies])

    def _advance(self, indices: Sequence[int], actions: Sequence[Array]) -> None:
        chosen = [a.unflatten_actions(x) for a, x in zip(self._agents, actions, strict=True)]
        by_agent = list(zip(self._ids, chosen, strict=True))
        for index in indices:
            copy = self._copies[index]
            copy.advance({key: own[index] for key, own in by_agent if key in copy.acting})
        self._read(indices)

    def step(self, actions: Sequence[Array]) -> Step:
        copies = self._copies
        self._advance(range(len(copies)), actions)
        with _running("or gave a reward that is no number"):
            given = [[copy.rewards.get(key, 0.0) for copy in copies] for key in self._ids]
            rewards = np.array([np.hstack(each) for each in given], dtype=float)
            rewards = rewards.reshape(len(self._ids), len(copies))
        for agent, index in zip(*np.nonzero(~np.isfinite(rewards)), strict=True):
            raise TaskError(
                f"{self._agents[agent].name}'s reward is {rewards[agent, index]}, "
                f"at step {copies[index].age} of an episode"
            )
        continuing = self._marks([copy.continuing for copy in copies])
        ended = np.array([not copy.acting for copy in copies])
        step = Step(rewards, self._flat, continuing, ended, rewards)
        if ended.any():
            self._restart(
                {index: copies[index].episode + 1 for index in ended.nonzero()[0].tolist()}
            )
        self._history.append(actions)
        for _ in range(len(self._history) - max(copy.age for copy in copies)):
            self._history.popleft()
        return step

    def state_dict(self) -> State:
        actions = {str(n): np.array([x[n] for x in self._history]) for n in range(len(self._ids))}
        places = np.array([(copy.episode, copy.age) for copy in self._copies])
        return {"places": places, "actions": actions}

    def load_state_dict(self, state: State) -> None:
        episodes, ages = state["places"].T.tolist()
        self._restart(dict(enumerate(episodes)))
        by_agent = (state["actions"][str(agent)] for agent in range(len(self._ids)))
        self._history = deque(zip(*by_agent, strict=True))
        for ago, actions in zip(range(len(self._history), 0, -1), self._history, strict=True):
            due = [n for n, copy in enumerate(self._copies) if ages[n] >= ago and copy.acting]
            self._advance(due, actions)
        # An environment that its seed does not fix may end early on replay.
        self._restart({n: x.episode + 1 for n, x in enumerate(self._copies) if not x.acting})

    def close(self) -> None:
        for copy in self._copies:
            copy.env.close()
