"""VMAS, kept batched."""

import inspect
import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import cloudpickle
import numpy as np
import torch

from ppmarl.arrays import Array
from ppmarl.simulation.apis import running
from ppmarl.simulation.batched import BatchedEnv, ByAgent
from ppmarl.simulation.spaces import parts_of
from ppmarl.simulation.vmas_restarts import Restarter

HORIZON = 100
"""Steps in an episode unless `max_steps` is given, since many scenarios never end."""
_TWISTER = slice(24, 24 + 8 * 624)  # Where torch's saved generator keeps its 624 words.


class Vmas(BatchedEnv):
    _generators: list[Any]

    def __init__(self, factory: Any, first: Any, copies_given: bool) -> None:
        """`first` came from `factory`. Without a `num_envs`, several go side by side."""
        self._resizable = "num_envs" in inspect.signature(factory.func).parameters
        self._factory: Callable[..., Any] = factory
        self._scenario = first.scenario
        self._shared: list[Any] = first.vmas_random_state
        self.possible_agents = [agent.name for agent in first.agents]
        self._observation_spaces = self._by_agent(parts_of(first.observation_space))
        self._action_spaces = self._by_agent(parts_of(first.action_space))
        if copies_given or not self._resizable:
            self.copies_wanted = first.num_envs

    def _by_agent(self, values: Any) -> dict[str, Any]:
        if isinstance(values, Mapping):
            return dict(values)
        return dict(zip(self.possible_agents, values, strict=True))

    def observation_space(self, agent: str) -> Any:
        return self._observation_spaces[agent]

    def action_space(self, agent: str) -> Any:
        return self._action_spaces[agent]

    @contextmanager
    def _generators_kept(self) -> Iterator[None]:
        kept = self._shared[:]
        try:
            yield
        finally:
            self._shared[:] = kept

    @contextmanager
    def _own_generators(self) -> Iterator[None]:
        """VMAS keeps one random state for all its environments, so a score would reseed a run."""
        with self._generators_kept(), torch.inference_mode():
            self._shared[:] = self._generators
            yield
            self._generators = self._shared[:]

    def _make(self, copies: int) -> Any:
        # Making one seeds VMAS, if the user gave a seed.
        with self._generators_kept():
            env = self._factory(num_envs=copies) if self._resizable else self._factory()
        if env.scenario is self._scenario:
            # A Scenario serves only the last world that it made. Unlike `deepcopy`, this also
            # copies the closures that refer to it.
            with running("when copied, as its factory uses one Scenario object for every call"):
                env = cloudpickle.loads(cloudpickle.dumps(env))
        env.max_steps = env.max_steps or HORIZON
        env.dict_spaces = env.terminated_truncated = True
        return env

    def reset(self, copies: int, rng: np.random.Generator) -> ByAgent:
        self._copies, self._envs = copies, [self._make(copies)]
        self._width = self._envs[0].num_envs
        self._envs += [self._make(copies) for _ in range((copies - 1) // self._width)]
        self._generators = _generator_states(rng)
        with self._own_generators():
            begun = [env.reset() for env in self._envs]
            self._restarters = [Restarter(x, partial(self._make, copies)) for x in self._envs]
        return self._joined(begun)  # type: ignore[no-any-return]

    def _joined(self, parts: list[Any]) -> Any:
        if isinstance(parts[0], dict):
            return {key: self._joined([part[key] for part in parts]) for key in parts[0]}
        return (torch.cat(parts) if parts[1:] else parts[0]).numpy(force=True)[: self._copies]

    def _split(self, values: Array) -> Array:
        """[copies, ...] -> [envs, width, ...]. Rows past the last copy repeat the first ones."""
        shape = (len(self._envs), self._width, *values.shape[1:])
        return values[None] if len(values) == self._width else np.resize(values, shape)

    def step(self, actions: ByAgent) -> tuple[ByAgent, ByAgent, Any, Any]:
        each = [self._split(actions[agent]) for agent in self.possible_agents]
        with self._own_generators():
            results = [
                env.step([torch.from_numpy(own[n]).to(env.device) for own in each])
                for n, env in enumerate(self._envs)
            ]
        return tuple(self._joined([result[n] for result in results]) for n in range(4))

    def restart(self, ended: Array) -> ByAgent:
        with self._own_generators():
            begun = list(map(Restarter.restart, self._restarters, self._split(ended)))
        return self._joined(begun)  # type: ignore[no-any-return]

    def render(self) -> Any:
        with self._own_generators():
            return self._envs[0].render(mode="rgb_array")


def _generator_states(rng: np.random.Generator) -> list[Any]:
    """Whole states for torch, NumPy and Python. VMAS's own seeding takes 32 bits."""
    twister = torch.Generator().manual_seed(0).get_state()
    twister[_TWISTER] = torch.from_numpy(rng.integers(2**32, size=624).view(np.uint8))
    numpy_state = np.random.RandomState(rng.integers(2**32, size=8)).get_state()
    return [twister, numpy_state, random.Random(rng.bytes(32)).getstate()]
