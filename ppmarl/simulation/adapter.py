"""Copies of a PettingZoo or Gymnasium environment, stepped together in this process."""

import warnings
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ppmarl.arrays import Array, State
from ppmarl.errors import PpmarlError, TaskError
from ppmarl.simulation.apis import Api, adapt, describe_agents, running
from ppmarl.simulation.seeding import PublicSeeds, Seeds
from ppmarl.simulation.simulator import LONGEST_EPISODE, Step
from ppmarl.simulation.spaces import AgentSpec
from ppmarl.simulation.video import Film, render

Factory = Callable[[], Any]
SHORTEST_STAGGERED = 100
_GOLDEN = (5**0.5 - 1) / 2  # Its multiples spread evenly, for any number of copies.


class Kinds:
    """A factory for several kinds of environment, which the copies take in turn."""

    def __init__(self, factories: Sequence[Factory]) -> None:
        self._factories = factories

    def __call__(self, copy: int = 0) -> Any:
        return self._factories[copy % len(self._factories)]()


def make(factory: Factory, copy: int = 0) -> Any:
    with running("while it was being made"):
        return factory(copy) if isinstance(factory, Kinds) else factory()


def discard(env: Any) -> None:
    """Close what was never reset, or has failed. Many simulators then have nothing to close."""
    with suppress(Exception):
        env.close()


class _Copy:
    def __init__(self, api: Api, index: int, seeds: Seeds, staggered: bool) -> None:
        self.api, self._index, self._seeds = api, index, seeds
        self._phase = staggered * index * _GOLDEN % 1
        self.episode = self.age = self.first_length = 0
        self.cut = False

    def begin(self, episode: int) -> None:
        api, self.episode, self.age = self.api, episode, 0
        seed = self._seeds.next(api.env, self._index, episode)
        try:
            api.reset(seed)
            self._check()
        except Exception as error:
            raise _blamed(error, "at the start of an episode") from error
        if not api.acting:
            raise TaskError("the environment has no agents after reset")
        self.continuing = api.acting

    def advance(self, actions: dict[Any, Any]) -> None:
        api = self.api
        self.age += 1
        try:
            api.step(actions)
            self._check()
        except Exception as error:
            raise _blamed(error, f"at step {self.age} of an episode") from error
        self.continuing = api.acting.union(api.cut_short) if api.cut_short else api.acting
        long = self.episode == 1 and self.first_length >= SHORTEST_STAGGERED
        self.cut = long and not api.over and self.age == int(self._phase * self.first_length)
        api.over = api.over or self.cut or self.age == LONGEST_EPISODE
        if not self.episode:
            self.first_length = self.age

    def _check(self) -> None:
        api = self.api
        for agent in api.acting - api.known:
            raise TaskError(f"agent {agent!r} joined but is not in possible_agents")
        for agent in api.acting.difference(api.observations):
            raise TaskError(f"{agent} has no observation")


def _blamed(error: Exception, when: str) -> TaskError:
    if isinstance(error, PpmarlError):
        return TaskError(f"{error}, {when}")
    return TaskError(f"the environment raised {error!r} {when}")


class ParallelSimulator:
    """Every episode has a seed of its own, so a checkpoint needs only the actions taken so far."""

    def __init__(
        self,
        factory: Factory,
        copies: int | range,
        seeds: int | Seeds,
        agents: Sequence[AgentSpec] = (),
        film: Film | None = None,
        staggered: bool = False,
    ) -> None:
        """A range of `copies` is one worker's share. A `film` follows the first of them.

        If `staggered`, long second episodes are truncated at different steps. Otherwise copies
        keep in step, and each rollout shows only one part of an episode.
        """
        self._seeds = PublicSeeds(seeds) if isinstance(seeds, int) else seeds
        self._copies: list[_Copy] = []
        self._history: deque[Sequence[Array]] = deque()
        self.film = film
        try:
            for index in range(copies) if isinstance(copies, int) else copies:
                api = adapt(make(factory, index))
                self._copies.append(_Copy(api, index, self._seeds, staggered))
            apis = [copy.api for copy in self._copies]
            if len({id(getattr(api.env, "unwrapped", api.env)) for api in apis}) < len(apis):
                raise TaskError("the factory gave the same environment twice")
            self._ids = apis[0].possible_agents
            self._agents = agents or describe_agents(apis[0])
            self._flat = [agent.blank_observations(len(apis)) for agent in self._agents]
            self._restart(dict.fromkeys(range(len(apis)), 0))
        except BaseException:
            for copy in self._copies:
                discard(copy.api.env)
            raise

    def _restart(self, episodes: dict[int, int]) -> None:
        for index, episode in episodes.items():
            self._copies[index].begin(episode)
        self._read(list(episodes))

    def _read(self, indices: Sequence[int]) -> None:
        """An agent that got no new observation keeps its last."""
        copies, flats = self._copies, []
        for key, agent, flat in zip(self._ids, self._agents, self._flat, strict=True):
            seeing = [
                index
                for index in indices
                if key in (copy := copies[index]).continuing and key in copy.api.observations
            ]
            if len(seeing) == len(copies):
                flat = self._flatten(key, agent, copies)
            elif seeing:
                flat = flat.copy()
                flat[seeing] = self._flatten(key, agent, [copies[index] for index in seeing])
            flats.append(flat)
        self._flat = flats
        if self.film and not copies[0].episode:
            self.film.add(render(copies[0].api.env))

    def _flatten(self, key: Any, agent: AgentSpec, copies: list[_Copy]) -> Array:
        observations = [copy.api.observations[key] for copy in copies]
        try:
            return agent.flatten_observations(observations, [x.api.infos.get(key) for x in copies])
        except TaskError as error:
            if len(copies) == 1:
                raise TaskError(f"{error}, at step {copies[0].age} of an episode") from error
        # One at a time, to find the step at fault or to reconcile shapes that differ by copy.
        return np.concatenate([self._flatten(key, agent, [copy]) for copy in copies])

    def _marks(self, members: list[set[Any]]) -> Array:
        if sum(map(len, members)) == len(members) * len(self._ids):
            return np.ones((len(self._ids), len(members)), bool)
        return np.array([[key in each for each in members] for key in self._ids])

    def observe(self) -> tuple[list[Array], Array]:
        return self._flat, self._marks([copy.api.acting for copy in self._copies])

    def _advance(self, indices: Sequence[int], actions: Sequence[Array]) -> None:
        chosen = [a.unflatten_actions(x) for a, x in zip(self._agents, actions, strict=True)]
        by_agent = list(zip(self._ids, chosen, strict=True))
        for index in indices:
            copy = self._copies[index]
            acting = copy.api.acting
            copy.advance({key: own[index] for key, own in by_agent if key in acting})
        self._read(indices)

    def _rewards(self) -> Array:
        given = [[copy.api.rewards.get(key, 0.0) for copy in self._copies] for key in self._ids]
        with suppress(ValueError, TypeError):
            rewards = np.array(given, float).reshape(len(self._ids), len(self._copies))
            if np.isfinite(rewards).all():
                return rewards
        # One at a time, to find the reward at fault or to reconcile numbers with arrays of one.
        return np.array(
            [
                [_number(x, agent, copy) for x, copy in zip(own, self._copies, strict=True)]
                for agent, own in zip(self._agents, given, strict=True)
            ]
        )

    def step(self, actions: Sequence[Array]) -> Step:
        copies = self._copies
        self._advance(range(len(copies)), actions)
        rewards, continuing = self._rewards(), self._marks([copy.continuing for copy in copies])
        over = [copy.api.over for copy in copies]
        points = np.where([copy.cut for copy in copies], np.nan, rewards)
        step = Step(rewards, self._flat, continuing, np.array(over), points)
        if any(over):
            self._restart_ended()
        if self._seeds.repeatable:
            self._history.append(actions)
            for _ in range(len(self._history) - max(copy.age for copy in copies)):
                self._history.popleft()
        return step

    def _restart_ended(self) -> None:
        self._restart({n: copy.episode + 1 for n, copy in enumerate(self._copies) if copy.api.over})

    def state_dict(self) -> State:
        if not self._seeds.repeatable:
            return {}
        actions = {str(n): np.array([x[n] for x in self._history]) for n in range(len(self._ids))}
        places = np.array([(copy.episode, copy.age, copy.first_length) for copy in self._copies])
        return {"places": places, "actions": actions}

    def load_state_dict(self, state: State) -> None:
        if not state or not self._seeds.repeatable:
            return
        episodes, ages, *lengths = state["places"].T.tolist()
        for copy, length in zip(self._copies, *lengths, strict=True) if lengths else ():
            copy.first_length = length
        # An agent that joins late must not show what it last saw.
        self._flat = [agent.blank_observations(len(self._copies)) for agent in self._agents]
        self._restart(dict(enumerate(episodes)))
        by_agent = (state["actions"][str(agent)] for agent in range(len(self._ids)))
        self._history = deque(zip(*by_agent, strict=True))
        for ago, actions in zip(range(len(self._history), 0, -1), self._history, strict=True):
            due = [n for n, x in enumerate(self._copies) if ages[n] >= ago and not x.api.over]
            self._advance(due, actions)
        self._restart_ended()  # An environment that its seed does not fix may end early on replay.

    def footage(self) -> Film | None:
        return self.film

    def close(self) -> None:
        copies, self._copies = self._copies, []
        for copy in copies:
            try:
                copy.api.env.close()
            except Exception as error:  # What was learned or scored still stands.
                warnings.warn(f"the environment raised {error!r} on close()", stacklevel=1)


def _number(reward: Any, agent: AgentSpec, copy: _Copy) -> float:
    with suppress(ValueError, TypeError):
        if np.isfinite(number := np.asarray(reward, float).item()):
            return float(number)
    raise TaskError(f"{agent.name}'s reward is {reward!s:.60}, at step {copy.age} of an episode")
