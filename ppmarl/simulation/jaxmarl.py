"""JaxMARL, batched by `vmap` and compiled."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ppmarl.arrays import Array
from ppmarl.simulation.batched import BatchedEnv, ByAgent
from ppmarl.simulation.spaces import MASK_KEY

_QUICKLY = {"xla_backend_optimization_level": 1}
"""A third less time to compile, for code that runs as fast."""


def _where_ended(ended: Any, begun: Any, state: Any) -> Any:
    def pick(new: Any, old: Any) -> Any:
        return jnp.where(ended.reshape(-1, *[1] * (new.ndim - 1)), new, old)

    return jax.tree.map(pick, begun, state)


class JaxMarl(BatchedEnv):
    """Copies of this object share their compiled functions, which hold no state."""

    def __init__(self, env: Any) -> None:
        self._env, self.possible_agents = env, list(env.agents)
        self._widths: set[int] = set()
        self._begin = jax.jit(self._begun, static_argnums=1, compiler_options=_QUICKLY)
        self._step = jax.jit(self._stepped, compiler_options=_QUICKLY)
        self._where_ended = jax.jit(_where_ended)
        try:
            _, state = jax.eval_shape(env.reset, jax.random.PRNGKey(0))
            jax.eval_shape(env.get_avail_actions, state)
            self._masked = all(hasattr(env.action_space(x), "n") for x in env.agents)
        except NotImplementedError:
            self._masked = False

    def observation_space(self, agent: str) -> Any:
        space = self._env.observation_space(agent)
        return {"observation": space} if self._masked else space

    def action_space(self, agent: str) -> Any:
        return self._env.action_space(agent)

    def _own(self, values: ByAgent) -> ByAgent:
        return {agent: values[agent] for agent in self.possible_agents}

    def _seen(self, observations: ByAgent, state: Any) -> ByAgent:
        if not self._masked:
            return self._own(observations)
        masks = jax.vmap(self._env.get_avail_actions)(state)
        return {
            x: {"observation": observations[x], MASK_KEY: masks[x]} for x in self.possible_agents
        }

    def _begun(self, key: Any, copies: int) -> Any:
        keys = jax.random.split(key, copies)
        observations, state = jax.vmap(self._env.reset)(keys)
        # With weak types left in, the step would be compiled once more for its own results.
        return self._seen(observations, state), jax.tree.map(lambda x: x.astype(x.dtype), state)

    def _stepped(self, key: Any, state: Any, actions: ByAgent) -> Any:
        keys = jax.random.split(key, len(jax.tree.leaves(actions)[0]))
        # `step` would restart by itself, and lose the last observation.
        observations, state, rewards, dones, _ = jax.vmap(self._env.step_env)(keys, state, actions)
        return (self._seen(observations, state), self._own(rewards), dones["__all__"]), state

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
        observations, rewards, done = self._cut(results)
        self._ages += 1
        out_of_time = self._ages >= getattr(self._env, "max_steps", np.inf)
        return observations, rewards, done & ~out_of_time, done & out_of_time

    def restart(self, ended: Array) -> ByAgent:
        self._ages[ended] = 0
        observations, begun = self._begin(self._key(), self._width)
        if not ended.all():
            begun = self._where_ended(self._padded(ended), begun, self._state)
        self._state = begun
        return dict(self._cut(observations))
