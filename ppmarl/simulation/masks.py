"""Where simulators keep their action masks, and the forms that those take."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ppmarl.arrays import Array
from ppmarl.simulation.fields import Field

MASK_KEY = "action_mask"
_MASKS = (MASK_KEY, "action_masks", "avail_actions", "avail_agent_actions")
_LISTS = ("legal_moves", "legal_actions", "valid_actions", "available_actions")
"""Under these names some simulators list the legal actions, and others give a mask."""
_NAMES = (*_MASKS, *_LISTS)
_ANY_NAME = frozenset(_NAMES)
_METHODS = [start + name for name in _NAMES[:-2] for start in ("", "get_")]


def find_mask(*places: Any) -> tuple[str, Any] | None:
    """The name and value of the mask in these observations or infos, if they hold one."""
    if dicts := [x for x in places if isinstance(x, dict) and not _ANY_NAME.isdisjoint(x)]:
        for name in _NAMES:
            for place in dicts:
                if (mask := place.get(name)) is not None and not np.isscalar(mask):
                    return name, mask
    return None


def mask_method(env: Any) -> tuple[str, Callable[..., Any], bool] | None:
    """The name of the masks that a method gives, the method, and whether it takes an agent."""
    for owner in (env, getattr(env, "unwrapped", env)):
        for name in _METHODS:
            if inspect.isroutine(inspect.getattr_static(owner, name, None)):
                method = getattr(owner, name)
                parameters = inspect.signature(method).parameters.values()
                names = [x.name for x in parameters if x.default is x.empty]
                if not names or (len(names) == 1 and ("agent" in names[0] or "player" in names[0])):
                    return name.removeprefix("get_"), method, bool(names)
    return None


def legal(action: Field, found: tuple[str, Any] | None, rows: tuple[int, ...] = ()) -> Array:
    """What `find_mask` gave -> [*rows, mask_width] of booleans."""
    name, mask = found or (MASK_KEY, None)
    if name in _LISTS and len(action.sizes) == 1 and not rows and not action.parts:
        mask = _unlisted(action, name, mask)
    return _legal(action, mask, rows)


def _unlisted(action: Field, name: str, given: Any) -> Any:
    values = np.array(given if isinstance(given, np.ndarray) else list(given)).ravel()
    size, advice = action.mask_width, f"give booleans under {MASK_KEY}"
    if values.dtype == bool:
        return values
    if values.dtype.kind in "iuf":
        listed = np.isin(np.arange(size) + action.starts[0], values)
        if listed.sum() == len(values) and (size != 2 or values.tolist() != [1, 0]):
            return listed
        if len(values) == size != 2:
            return values
        if len(values) == size:  # Read as a mask, its [0, 1] would be taken for a list.
            raise ValueError(
                f"{name} is {values}, and with two actions it must be a list; {advice}"
            )
    raise ValueError(f"{name} is no mask and no list of its actions: {given!r:.60}; {advice}")


def _legal(action: Field, mask: Any, rows: tuple[int, ...]) -> Array:
    """From a mask as Gymnasium's `sample` takes it, or a flat one."""
    if mask is None or not action.mask_width:
        return np.ones((*rows, action.mask_width), bool)
    if action.parts and (_nested(mask) or isinstance(mask, Mapping)):
        parts = [_legal(x, mask[x.path[0]], rows) for x in action.parts if x.mask_width]
        return np.concatenate(parts, axis=-1)
    flat = _joined(mask, rows)
    if 2 * flat.shape[-1] == action.mask_width and set(action.sizes) == {2}:
        # MultiBinary's: 0 and 1 force a bit, and 2 leaves it free.
        return np.stack([flat != 1, flat != 0], axis=-1).reshape(*rows, -1)
    if flat.shape[-1] != action.mask_width:
        raise ValueError(f"its mask has {flat.shape[-1]} entries, not {action.mask_width}")
    # With nothing above 0, it is one for adding to logits, where the highest value is legal.
    highest = flat.max(axis=-1, keepdims=True)
    if np.isnan(highest).any():
        raise ValueError("its mask holds NaN")
    allowed: Array = (flat > 0) | (flat == highest)
    return allowed


def _nested(mask: Any) -> bool:
    return isinstance(mask, list | tuple) and not np.isscalar(mask[0])


def _joined(mask: Any, rows: tuple[int, ...]) -> Array:
    if _nested(mask):
        return np.concatenate([_joined(part, rows) for part in mask], axis=-1)
    return np.asarray(mask, float).reshape(*rows, -1)
