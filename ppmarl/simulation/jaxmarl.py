"""JaxMARL, batched by `vmap` and compiled."""

import copy
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete

from ppmarl.arrays import Array
from ppmarl.errors import TaskError
from ppmarl.simulation.batched import BatchedEnv, ByAgent
from ppmarl.simulation.masks import MASK_KEY
from ppmarl.simulation.spaces import describe_agent

_QUICKLY = {"xla_backend_optimization_level": 1}
"""A third less time to compile, for code that runs as fast."""


def _where_ended(ended: Any, begun: Any, state: Any) -> Any:
    def pick(new: Any, old: Any) -> Any:
        return jnp.where(ended.reshape(-1, *[1] * (new.ndim - 1)), new, old)

    return jax.tree.map(pick, begun, state)


def _as_traced(declared: Any, traced: Any) -> Any:
    """The declared space if what `reset` gives fits it, and otherwise the space of that."""
    with suppress(TaskError):
        zeros = jax.tree.map(lambda x: np.zeros((1, *x.shape), x.dtype), traced)
        describe_agent("", declared, Discrete(1)).flatten_batch(zeros, 1)
        return declared
    return jax.tree.map(
        lambda x: (
            Box(0, 255, x.shape, np.uint8) if x.dtype == np.uint8 else Box(-np.inf, np.inf, x.shape)
        ),
        traced,
    )


class JaxMarl(BatchedEnv):
    """Copies of this object share their compiled functions, which hold no state."""

    def __init__(self, env: Any) -> None:
        if type(getattr(env, "env", None)).__name__ == "AutoResetWrapper":
            env = copy.copy(env)  # MABrax would restart within `step_env`.
            env.env = env.env.env
        self._env, self.possible_agents = env, list(env.agents)
        self._widths: set[int] = set()
        self._begin = jax.jit(self._begun, static_argnums=1, compiler_options=_QUICKLY)
        self._step = jax.jit(self._stepped, compiler_options=_QUICKLY)
        self._where_ended = jax.jit(_where_ended)
        seen, state = jax.eval_shape(env.reset, jax.random.PRNGKey(0))
        self._in_order = not self._is_by_agent(seen)
        self._traced = jax.eval_shape(self._own, seen)
        self._masks: Any = None
        chooses = not all(hasattr(env.action_space(x), "low") for x in env.agents)
        for name in ("get_legal_moves", "get_avail_actions"):
            with suppress(NotImplementedError):
                if chooses and hasattr(env, name):
                    jax.eval_shape(getattr(env, name), state)
                    self._masks = getattr(env, name)

    def observation_space(self, agent: Any) -> Any:
        space = _as_traced(self._env.observation_space(agent), self._traced[agent])
        return {"observation": space} if self._masks else space

    def action_space(self, agent: Any) -> Any:
        return self._env.action_space(agent)

    def _is_by_agent(self, values: Any) -> bool:
        return isinstance(values, Mapping) and values.keys() >= set(self.possible_agents)

    def _own(self, values: Any) -> ByAgent:
        """From a dict by agent, or else from a tuple or arrays in the agents' order."""
        agents = self.possible_agents
        if self._is_by_agent(values):
            return {agent: values[agent] for agent in agents}
        if isinstance(values, tuple | list):
            return dict(zip(agents, values, strict=True))
        return {x: jax.tree.map(partial(self._part, n), values) for n, x in enumerate(agents)}

    def _part(self, place: int, array: Any) -> Any:
        """The agents are on the first axis, or on either one of a table."""
        sides, agents = array.shape[: 2 if array.ndim == 2 else 1], len(self.possible_agents)
        if sides.count(agents) != 1:
            raise TaskError(f"cannot tell which axis of {array.shape} is for its {agents} agents")
        return array.take(place, sides.index(agents))

    def _seen(self, observations: Any, state: Any) -> ByAgent:
        seen = self._own(observations)
        if not self._masks:
            return seen
        masks = self._own(self._masks(state))
        return {x: {"observation": seen[x], MASK_KEY: masks[x]} for x in seen}

    def _begun(self, key: Any, copies: int) -> Any:
        observations, state = jax.vmap(self._env.reset)(jax.random.split(key, copies))
        seen = jax.vmap(self._seen)(observations, state)
        # With weak types left in, the step would be compiled once more for its own results.
        return seen, jax.tree.map(lambda x: x.astype(x.dtype), state)

    def _stepped(self, key: Any, state: Any, actions: ByAgent) -> Any:
        keys = jax.random.split(key, len(jax.tree.leaves(actions)[0]))
        return jax.vmap(self._one_step)(keys, state, actions)

    def _one_step(self, key: Any, state: Any, actions: Any) -> Any:
        if self._in_order:
            actions = jnp.stack([actions[agent] for agent in self.possible_agents])
        # `step` would restart by itself, and lose the last observation.
        observations, state, rewards, dones, infos = self._env.step_env(key, state, actions)
        ends = dones["__all__"], (infos or {}).get("truncation", 0)  # The second is Brax's.
        return (self._seen(observations, state), self._own(rewards), *ends), state

    def _key(self) -> Array:
        return self._rng.integers(2**32, size=2, dtype=np.uint32)

    def reset(self, copies: int, rng: np.random.Generator) -> ByAgent:
        # Spare rows cost less than compiling for another width.
        self._width = min((width for width in self._widths if width >= copies), default=copies)
        self._widths.add(self._width)
        self._rng, self._ages = rng, np.zeros(copies, int)
        observations, self._state = self._begin(self._key(), self._width)
        return dict(self._cut(observations))

    def _padded(self, values: Any) -> Any:
        if self._width == len(self._ages):
            return values
        return jax.tree.map(lambda x: np.resize(x, (self._width, *x.shape[1:])), values)

    def _cut(self, values: Any) -> Any:
        return jax.tree.map(lambda x: np.asarray(x)[: len(self._ages)], values)

    def step(self, actions: ByAgent) -> tuple[ByAgent, ByAgent, Any, Any]:
        results, self._state = self._step(self._key(), self._state, self._padded(actions))
        observations, rewards, done, truncation = self._cut(results)
        self._ages += 1
        out_of_time = (truncation > 0) | (self._ages >= getattr(self._env, "max_steps", np.inf))
        done = done > 0
        return observations, rewards, done & ~out_of_time, done & out_of_time

    def restart(self, ended: Array) -> ByAgent:
        self._ages[ended] = 0
        observations, begun = self._begin(self._key(), self._width)
        if not ended.all():
            begun = self._where_ended(self._padded(ended), begun, self._state)
        self._state = begun
        return dict(self._cut(observations))
