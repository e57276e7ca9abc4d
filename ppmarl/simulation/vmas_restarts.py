"""New episodes for some copies of a VMAS batch.

VMAS takes as long to reset one copy as to reset them all. So a spare batch is reset whole, and
its rows are handed out. That needs a scenario that keeps each copy's state in rows of tensors;
any other is reset by VMAS, a copy at a time, with a warning that names the cause.
"""

import warnings
from collections.abc import Callable, Iterator
from enum import Enum
from types import ModuleType
from typing import Any

import numpy as np
import torch

from ppmarl.arrays import Array

_FEWEST_COPIES = 32  # With fewer, other axes could pass for the batch's.
_Slot = tuple[Any, Any, Any]
"""A dict or list of the live batch, the spare's, and a key at which both hold rows."""


class _NotInRows(Exception):
    """Names what holds state outside the rows."""


class Restarter:
    def __init__(self, env: Any, make_spare: Callable[[], Any]) -> None:
        """`env` has just been reset."""
        self._env, self._width = env, env.num_envs
        self._slots: list[_Slot] = []
        self._obstacle = ""
        if self._width >= _FEWEST_COPIES:
            self._spare = make_spare()
            self._refill()
            try:
                self._slots = list(self._find(vars(env), vars(self._spare), set(), "Environment"))
            except _NotInRows as obstacle:
                self._obstacle = str(obstacle)
                del self._spare

    def _refill(self) -> None:
        self._begun, self._used = self._spare.reset(), 0

    def _find(self, live: Any, spare: Any, seen: set[int], path: str) -> Iterator[_Slot]:
        """Whatever is not a tensor of rows must be alike in both."""
        keys = live.keys() if isinstance(live, dict) else range(len(live))
        if len(live) != len(spare) or len(live) == self._width:
            raise _NotInRows(path)
        for key, other in zip(keys, spare if isinstance(spare, dict) else keys, strict=True):
            mine, theirs = live[key], spare[other]
            name = f"{path}.{key}" if isinstance(key, str) else path
            if mine is theirs or id(mine) in seen or key in ("action_space", "observation_space"):
                continue
            if isinstance(mine, torch.Tensor) and mine.shape[:1] == (self._width,):
                if key != other or isinstance(live, tuple):
                    raise _NotInRows(name)
                yield live, spare, key
            elif isinstance(mine, torch.Tensor | np.ndarray):
                batched = any(side and side % self._width == 0 for side in mine.shape)
                if batched or mine.tolist() != theirs.tolist():
                    raise _NotInRows(name)
            elif isinstance(mine, dict | list | tuple):
                seen.add(id(mine))
                yield from self._find(mine, theirs, seen, name)
            elif callable(mine) or isinstance(mine, ModuleType):
                continue
            elif hasattr(mine, "__dict__") and not isinstance(mine, Enum):
                seen.add(id(mine))
                yield from self._find(vars(mine), vars(theirs), seen, type(mine).__name__)
            elif mine != theirs:
                raise _NotInRows(name)

    def restart(self, ended: Array) -> Any:
        """Observations, of which the rows of `ended` are those of new episodes."""
        if ended.all():
            return self._env.reset()
        rows = torch.from_numpy(ended.nonzero()[0]).to(self._env.device)
        if self._slots:
            try:
                return self._hand_out(rows)
            except _NotInRows as obstacle:
                self._slots, self._obstacle = [], str(obstacle)
        if self._obstacle:
            slower = "so VMAS resets one copy at a time, which is slower"
            warnings.warn(f"{self._obstacle} is not kept in tensor rows, {slower}", stacklevel=1)
            self._obstacle = ""
        for row in rows.tolist():
            self._env.reset_at(row, return_observations=False)
        return self._observe()

    def _observe(self) -> Any:
        return self._env.get_from_scenario(True, False, False, False)[0]

    def _hand_out(self, rows: torch.Tensor) -> Any:
        if self._used + len(rows) > self._width:
            self._refill()
        taken = slice(self._used, self._used + len(rows))
        self._used = taken.stop
        try:
            for live, spare, key in self._slots:
                live[key] = live[key].index_copy(0, rows, spare[key][taken])
        except (AttributeError, LookupError, RuntimeError) as error:
            raise _NotInRows(key) from error
        # Each new spare must look the same from the live batch, or it holds state outside its rows.
        if not taken.start and not _alike(self._observe(), rows, self._begun, taken):
            raise _NotInRows("something that the agents observe")
        return _placed(self._begun, taken, rows)


def _alike(live: Any, rows: torch.Tensor, spare: Any, taken: slice) -> bool:
    if isinstance(live, dict):
        return all(_alike(live[key], rows, spare[key], taken) for key in live)
    return torch.allclose(live[rows], spare[taken], atol=1e-5)


def _placed(spare: Any, taken: slice, rows: torch.Tensor) -> Any:
    if isinstance(spare, dict):
        return {key: _placed(part, taken, rows) for key, part in spare.items()}
    return spare.index_copy(0, rows, spare[taken])
