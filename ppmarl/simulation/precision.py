"""Finding the observed numbers whose changes float32 would lose, such as a Unix time's."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from msgspec.structs import replace

from ppmarl.arrays import Array
from ppmarl.simulation.fields import Field, coarse
from ppmarl.simulation.spaces import AgentSpec

Agents = tuple[AgentSpec, ...]


def all_fine(agents: Sequence[AgentSpec]) -> Agents:
    return _marked(agents, lambda field: range(field.width))


def fine_where_needed(agents: Agents, seen: Sequence[Sequence[Array]]) -> Agents:
    """`agents` are from `all_fine`, and `seen` is their observations at each step."""
    needed: dict[Field, set[int]] = {}  # Agents with one space keep one layout.
    for agent, flats in zip(agents, zip(*seen, strict=True), strict=True):
        rows = np.array([flat[0] for flat in flats])
        parts = np.hsplit(rows, np.cumsum([field.width for field in agent.observation]))
        for field, part in zip(agent.observation, parts, strict=False):
            if field.fine:
                lost = _lost(*np.hsplit(part.astype(float), 2))
                needed.setdefault(field.declared(), set()).update(lost)
    return _marked(agents, lambda field: sorted(needed.get(field, ())))


def _marked(agents: Sequence[AgentSpec], places: Callable[[Field], Iterable[int]]) -> Agents:
    def marked(field: Field) -> Field:
        wide = field.kind == "box" and field.dtype != "uint8"
        return replace(field, fine=tuple(places(field.declared()))) if wide else field

    return tuple(replace(x, observation=tuple(map(marked, x.observation))) for x in agents)


def _lost(rounded: Array, rest: Array) -> list[int]:
    """Those whose usual change is within a few of float32's steps, and is no rounding error."""
    exact, size = coarse(rounded) + rest, np.abs(rounded).max(axis=0)
    changes = np.sort(np.abs(np.diff(exact, axis=0)), axis=0)
    middle = len(changes) - 1 - (changes > 0).sum(axis=0) // 2  # Of those that are not 0.
    usual = changes[middle, np.arange(len(size))]
    rounds = (exact != rounded).any(axis=0) & (usual > size / 2**44)
    return np.flatnonzero((usual <= size / 2**20) & (rounds | (size > 2**24))).tolist()
