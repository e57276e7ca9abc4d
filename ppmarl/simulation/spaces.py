"""How an agent's Gymnasium spaces map to flat vectors. Layouts are data, kept with each run."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np
from gymnasium import spaces
from msgspec import Struct

from ppmarl.arrays import Array
from ppmarl.errors import TaskError

MASK_KEY = "action_mask"
Limits = tuple[float | None, ...]
"""One bound per number; None where there is none, as JSON has no infinity."""
_HUGE = 1e30  # Environments write float32's largest number to mean "unbounded".
_SMALLEST_IMAGE = 5


class Field(Struct, frozen=True):
    """One space that is not a container: numbers, an image, or choices among `sizes` options."""

    kind: Literal["box", "image", "choice"]
    shape: tuple[int, ...]
    dtype: str
    path: tuple[str | int, ...] = ()
    low: Limits = ()
    high: Limits = ()
    sizes: tuple[int, ...] = ()
    starts: tuple[int, ...] = ()

    @property
    def width(self) -> int:
        return sum(self.sizes) if self.kind == "choice" else math.prod(self.shape)

    def bounds(self) -> tuple[Array, Array]:
        """Lowest and highest value of each flat number, infinite where unbounded."""
        if self.kind == "choice":
            return np.zeros(self.width), np.ones(self.width)
        low = [-math.inf if limit is None else limit for limit in self.low]
        high = [math.inf if limit is None else limit for limit in self.high]
        return np.resize(low, self.width), np.resize(high, self.width)

    def flatten(self, values: Sequence[Any] | Array) -> Array:
        """[n] values -> [n, width]; choices become one-hot."""
        stacked = np.asarray(values).reshape(len(values), -1)
        if stacked.shape[1] != math.prod(self.shape):
            raise ValueError(f"expected shape {self.shape}, got {np.shape(values[0])}")
        if self.kind != "choice":
            return stacked
        picks = stacked - self.starts
        if ((picks < 0) | (picks >= self.sizes) | (picks % 1 != 0)).any():
            raise ValueError("a discrete value lies outside its space")
        one_hot = np.zeros((len(values), self.width), np.uint8)
        offsets = np.cumsum((0, *self.sizes[:-1]))
        np.put_along_axis(one_hot, picks.astype(int) + offsets, 1, axis=1)
        return one_hot


class AgentSpec(Struct, frozen=True):
    """An agent's name and spaces. Its flat observation is its fields, then its action mask."""

    name: str
    observation: tuple[Field, ...]
    action: Field

    @property
    def feature_width(self) -> int:
        return sum(field.width for field in self.observation)

    @property
    def mask_width(self) -> int:
        return self.action.width if self.action.kind == "choice" else 0

    @property
    def observation_width(self) -> int:
        return self.feature_width + self.mask_width

    @property
    def observation_dtype(self) -> str:
        fits_a_byte = all(f.kind == "choice" or f.dtype == "uint8" for f in self.observation)
        return "uint8" if fits_a_byte else "float32"

    def blank_observations(self, count: int) -> Array:
        """What stands in for an absent agent: zeros, with every action allowed."""
        flat = np.zeros((count, self.observation_width), self.observation_dtype)
        flat[:, self.feature_width :] = 1
        return flat

    def flatten_observations(self, observations: Sequence[Any], infos: Sequence[Any]) -> Array:
        """[n] observations as the environment gives them -> [n, observation_width]."""
        try:
            columns = [
                field.flatten([_follow(observation, field.path) for observation in observations])
                for field in self.observation
            ]
            if self.mask_width:
                masks = [self._mask(*pair) for pair in zip(observations, infos, strict=True)]
                columns.append(np.array(masks).reshape(len(masks), self.mask_width) != 0)
            with np.errstate(over="ignore"):
                flat: Array = np.concatenate(columns, axis=1).astype(np.float32, copy=False)
        except (ValueError, TypeError, LookupError) as error:
            raise TaskError(f"{self.name}'s observation does not fit its space: {error}") from error
        if not np.isfinite(flat).all():
            raise TaskError(f"{self.name}'s observation holds NaN or infinity")
        return flat.astype(self.observation_dtype, copy=False)

    def _mask(self, observation: Any, info: Any) -> Any:
        for holder in (observation, info):
            if isinstance(holder, dict) and (mask := holder.get(MASK_KEY)) is not None:
                # Gymnasium gives a MultiDiscrete space one mask per component.
                return np.hstack(mask) if isinstance(mask, tuple) else mask
        return [1] * self.mask_width

    def unflatten_actions(self, actions: Array) -> list[Any]:
        """[n, numbers] -> n members of the action space."""
        field = self.action
        if field.kind == "box":
            whole = np.issubdtype(field.dtype, np.integer)
            actions = np.clip(np.rint(actions) if whole else actions, *field.bounds())
        shaped = actions.astype(field.dtype).reshape(len(actions), *field.shape)
        return shaped.tolist() if field.kind == "choice" and not field.shape else list(shaped)


def describe_agent(name: str, observation_space: Any, action_space: Any) -> AgentSpec:
    action = _describe_field(action_space, (), f"{name}'s action space", images=False)
    fields = tuple(
        _describe_field(space, path, f"{name}'s observation space", images=True)
        for path, space in _leaves(observation_space, ())
        if not (path[:1] == (MASK_KEY,) and action.kind == "choice")
    )
    if not fields:
        raise TaskError(f"{name}'s observation space holds nothing to observe")
    return AgentSpec(name, fields, action)


def _follow(observation: Any, path: tuple[str | int, ...]) -> Any:
    for key in path:
        observation = observation[key]
    return observation


def _leaves(space: Any, path: tuple[str | int, ...]) -> Iterator[tuple[tuple[str | int, ...], Any]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.spaces
        for key, part in parts.items() if isinstance(parts, Mapping) else enumerate(parts):
            yield from _leaves(part, (*path, key))
    else:
        yield path, space


def _describe_field(space: Any, path: tuple[str | int, ...], what: str, *, images: bool) -> Field:
    if isinstance(space, spaces.Box):
        shape, dtype = tuple(space.shape), str(space.dtype)
        if images and len(shape) == 3 and sorted(shape)[1] >= _SMALLEST_IMAGE:
            low, high = _limits(space.low.min()), _limits(space.high.max())
            return Field("image", shape, dtype, path, low, high)
        return Field("box", shape, dtype, path, _limits(space.low), _limits(space.high))
    sizes: Any
    if isinstance(space, spaces.Discrete):
        sizes, starts = space.n, np.ravel(space.start)
    elif isinstance(space, spaces.MultiDiscrete):
        sizes, starts = space.nvec, np.ravel(space.start)
    elif isinstance(space, spaces.MultiBinary):
        sizes, starts = np.full(space.shape, 2), np.zeros(math.prod(space.shape), int)
    else:
        containers = ", alone or inside Dict and Tuple" if images else ""
        raise TaskError(
            f"{what} uses {type(space).__name__}, which is not supported; "
            f"use Box, Discrete, MultiDiscrete or MultiBinary{containers}"
        )
    return Field(
        "choice",
        np.shape(sizes),
        str(space.dtype),
        path,
        sizes=tuple(np.ravel(sizes).tolist()),
        starts=tuple(starts.tolist()),
    )


def _limits(bounds: Any) -> Limits:
    return tuple(float(x) if abs(float(x)) < _HUGE else None for x in np.ravel(bounds))
