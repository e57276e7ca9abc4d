"""Agents' own logs, in place of a simulator. Rows are matched across agents by step id."""

import math
import zlib
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from ppmarl.arrays import Array
from ppmarl.errors import TaskError
from ppmarl.simulation.spaces import AgentSpec, Field
from ppmarl.storage import read_state, write_state

FORMAT = 1
SUFFIX = ".safetensors"
_MOST_OUTSIDE = 0.1  # A few logged actions may overshoot a bound, and count as on it.


class Log(NamedTuple):
    """Columns, one row a step. Actions are as the environment takes them, flattened."""

    step_id: Array
    observation: Array
    action: Array
    reward: Array
    next_observation: Array
    present: Array
    terminated: Array
    truncated: Array

    @property
    def checksum(self) -> int:
        """The same however the rows were split among files."""
        return zlib.crc32(b"".join(column.tobytes() for column in self))


def write_log(path: Path, agent: AgentSpec, log: Log) -> None:
    write_state(path, "log", FORMAT, {"agent": msgspec.to_builtins(agent), **log._asdict()})


def read_logs(folder: Path) -> dict[AgentSpec, Log]:
    """Every log in `folder`, by agent and in order of step id. An agent may have several files."""
    parts: dict[AgentSpec, list[Log]] = {}
    for path in sorted(folder.glob(f"[!.]*{SUFFIX}")):  # macOS leaves a ._ file beside each.
        state = read_state(path, "log", FORMAT)
        agent = msgspec.convert(state.pop("agent"), AgentSpec)
        if any(other.name == agent.name and other != agent for other in parts):
            raise TaskError(f"{path} gives {agent.name} other spaces than its earlier logs do")
        parts.setdefault(agent, []).append(Log(**state))
    if not parts:
        raise TaskError(f"there are no logs (*{SUFFIX}) in {folder}")
    logs = {agent: _in_order(agent, parts[agent]) for agent in sorted(parts, key=lambda x: x.name)}
    every_step = np.unique(np.concatenate([log.step_id for log in logs.values()]))
    for agent, log in logs.items():
        _check_units(agent.name, agent.action, log.action[log.present])
        if len(missing := np.setdiff1d(every_step, log.step_id, assume_unique=True)):
            raise TaskError(
                f"the logs are misaligned: {agent.name} lacks step {missing[0]}, and "
                f"{len(missing) - 1} more; if it was away, log that with record_absence"
            )
    return logs


def _check_units(name: str, field: Field, actions: Array) -> None:
    for part in field.parts:
        numbers, actions = np.split(actions, [math.prod(part.shape)], axis=1)
        _check_units(name, part, numbers)
    if field.kind != "box" or not len(actions):
        return
    for low, high, own in zip(*field.bounds(), actions.T, strict=True):
        if (share := 1 - np.isclose(own, own.clip(low, high), atol=1e-6).mean()) > _MOST_OUTSIDE:
            raise TaskError(
                f"{share:.0%} of {name}'s logged actions lie outside their space: they run from "
                f"{own.min():.4g} to {own.max():.4g}, and the space from {low:g} to {high:g}; "
                "record actions in the space's units, after any clipping"
            )


def _in_order(agent: AgentSpec, parts: list[Log]) -> Log:
    log = Log(*map(np.concatenate, zip(*parts, strict=True)))
    steps, order, counts = np.unique(log.step_id, return_index=True, return_counts=True)
    if (counts > 1).any():
        raise TaskError(
            f"the logs are misaligned: {agent.name} has step {steps[counts > 1][0]} twice"
        )
    return Log(*(column[order] for column in log))


def episode_starts(logs: list[Log]) -> Array:
    """An episode ends at a step after which no agent plays on."""
    playing_on = np.any([log.present & ~log.terminated & ~log.truncated for log in logs], axis=0)
    someone = np.any([log.present for log in logs], axis=0)
    return np.append(0, np.nonzero((someone & ~playing_on)[:-1])[0] + 1)
