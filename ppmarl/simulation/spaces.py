"""How an agent's Gymnasium spaces map to flat vectors. Layouts are data, kept with each run."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from ppmarl.arrays import Array
from ppmarl.errors import TaskError
from ppmarl.simulation.fields import Field, Keys, Limits, as_bytes
from ppmarl.simulation.masks import MASK_KEY, find_mask, legal

__all__ = ["AgentSpec", "Field", "describe_agent", "parts_of"]

_HUGE = 1e30  # Environments write float32's largest number to mean "unbounded".
_SMALLEST_IMAGE = 5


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
        return self.action.mask_width

    @property
    def observation_width(self) -> int:
        return self.feature_width + self.mask_width

    @property
    def observation_dtype(self) -> str:
        fits_a_byte = all(f.kind == "choice" or f.dtype == "uint8" for f in self.observation)
        return "uint8" if fits_a_byte else "float32"

    def declared(self) -> "AgentSpec":
        """Equal for two agents whose names and spaces are, however their images are laid out."""
        return replace(self, observation=tuple(field.declared() for field in self.observation))

    def arranged(self, *, shrink: bool = True) -> "AgentSpec":
        """With its images laid out for training."""
        return replace(self, observation=tuple(x.arranged(shrink=shrink) for x in self.observation))

    def blank_observations(self, count: int) -> Array:
        """What stands in for an absent agent: zeros, with every action allowed."""
        flat = np.zeros((count, self.observation_width), self.observation_dtype)
        flat[:, self.feature_width :] = 1
        return flat

    def flatten_observations(self, observations: Sequence[Any], infos: Sequence[Any]) -> Array:
        """[n] observations as the environment gives them -> [n, observation_width]."""

        def values(path: Keys) -> Sequence[Any]:
            return [_follow(each, path) for each in observations] if path else observations

        def masks() -> Any:
            found = list(map(find_mask, observations, infos))
            return [legal(self.action, x) for x in found] if any(found) else 1

        return self._flatten(len(observations), values, masks)

    def flatten_batch(self, batch: Any, rows: int) -> Array:
        """The same for one observation, each of whose arrays has a first axis of `rows`."""

        def values(path: Keys) -> Array:
            array = np.asarray(_follow(batch, path))
            if array.shape[:1] != (rows,):
                raise ValueError(f"expected {rows} copies on the first axis, got {array.shape}")
            return array

        return self._flatten(rows, values, lambda: legal(self.action, find_mask(batch), (rows,)))

    def _flatten(self, rows: int, values: Callable[[Keys], Any], masks: Callable[[], Any]) -> Array:
        flat, start = np.empty((rows, self.observation_width), self.observation_dtype), 0
        in_bytes = flat.dtype == np.uint8
        try:
            with np.errstate(over="ignore", invalid="ignore"):
                for field in self.observation:
                    columns = field.flatten(values(field.path))
                    place = slice(start, start := start + columns.shape[1])
                    flat[:, place] = as_bytes(columns) if in_bytes else columns
            if self.mask_width:
                flat[:, start:] = masks()
        except (ValueError, TypeError, LookupError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise TaskError(f"{self.name}'s observation does not fit its space: {cause}") from error
        if not in_bytes and not np.isfinite(flat).all():
            raise TaskError(f"{self.name}'s observation holds NaN or infinity")
        return flat

    def unflatten_actions(self, actions: Array) -> list[Any]:
        """[n, numbers] -> n members of the action space."""
        return self.action.unflatten(actions)


def describe_agent(name: str, observation_space: Any, action_space: Any) -> AgentSpec:
    action = _describe_action(action_space, (), f"{name}'s action space")
    fields = tuple(
        _describe_field(space, path, f"{name}'s observation space", images=True)
        for path, space in _leaves(observation_space, ())
        if not (path[:1] == (MASK_KEY,) and action.mask_width)
    )
    if not fields:
        raise TaskError(f"{name}'s observation space holds nothing to observe")
    return AgentSpec(name, fields, action)


def _follow(observation: Any, path: Keys) -> Any:
    for key in path:
        observation = observation[key]
    return observation


def _is_a(space: Any, *names: str) -> bool:
    """By name, since Gym and JaxMARL have spaces of their own that mirror Gymnasium's."""
    return any(kind.__name__ in names for kind in type(space).__mro__)


def parts_of(space: Any) -> Mapping[Any, Any] | Sequence[Any] | None:
    """The spaces in a Dict, Tuple, dict or list. None for anything else."""
    parts = space.spaces if _is_a(space, "Dict", "Tuple") else space
    return parts if isinstance(parts, Mapping | list | tuple) else None


def _items(parts: Mapping[Any, Any] | Sequence[Any]) -> list[tuple[Any, Any]]:
    return list(parts.items() if isinstance(parts, Mapping) else enumerate(parts))


def _leaves(space: Any, path: Keys) -> Iterator[tuple[Keys, Any]]:
    if (parts := parts_of(space)) is None:
        yield path, space
    else:
        for key, part in _items(parts):
            yield from _leaves(part, (*path, key))


def _describe_action(space: Any, path: Keys, what: str) -> Field:
    if (inside := parts_of(space)) is None:
        return _describe_field(space, path, what, images=False)
    if not inside:
        raise TaskError(f"{what} holds an empty {type(space).__name__}")
    parts = tuple(_describe_action(part, (key,), what) for key, part in _items(inside))
    only_choices = all(part.kind == "choice" for part in parts)
    return Field(
        "choice" if only_choices else "mixed",
        (sum(math.prod(part.shape) for part in parts),),
        "int64" if only_choices else "float32",
        path,
        sizes=tuple(size for part in parts for size in part.sizes),
        starts=tuple(start for part in parts for start in part.starts),
        container="dict" if isinstance(inside, Mapping) else "tuple",
        parts=parts,
    )


def _describe_field(space: Any, path: Keys, what: str, *, images: bool) -> Field:
    if not _is_a(space, "Box", "Discrete", "MultiDiscrete", "MultiBinary"):
        raise TaskError(
            f"{what} uses {type(space).__name__}, which is not supported; use Box, Discrete, "
            "MultiDiscrete or MultiBinary, alone or inside Dict and Tuple"
        )
    dtype = np.dtype(space.dtype).name
    if _is_a(space, "Box"):
        shape = tuple(np.ravel(space.shape).astype(int).tolist())
        low, high = np.broadcast_to(space.low, shape), np.broadcast_to(space.high, shape)
        if images and len(shape) == 3 and sorted(shape)[1] >= _SMALLEST_IMAGE:
            return Field("image", shape, dtype, path, _limits(low.min()), _limits(high.max()))
        return Field("box", shape, dtype, path, _limits(low), _limits(high))
    if _is_a(space, "Discrete"):
        sizes = np.asarray(space.n)
    elif _is_a(space, "MultiBinary"):
        sizes = np.full(space.shape, 2)
    else:
        sizes = np.asarray(space.nvec if hasattr(space, "nvec") else space.num_categories)
    starts = np.broadcast_to(getattr(space, "start", 0), sizes.shape)
    return Field(
        "choice",
        sizes.shape,
        dtype,
        path,
        sizes=tuple(sizes.ravel().tolist()),
        starts=tuple(starts.ravel().tolist()),
    )


def _limits(bounds: Any) -> Limits:
    return tuple(float(x) if abs(float(x)) < _HUGE else None for x in np.ravel(bounds))
