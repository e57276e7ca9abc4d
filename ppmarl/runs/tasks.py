"""From what a user names, or passes, to something to train on."""

import functools
import pkgutil
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from ppmarl.envs import drone, iov
from ppmarl.errors import TaskError
from ppmarl.simulation.adapter import ParallelSimulator, describe_agents, make_parallel
from ppmarl.simulation.logs import Log, episode_starts, read_logs
from ppmarl.simulation.simulator import Simulator, TaskSpec

EnvSource = str | Callable[..., Any]
DRONE, IOV, LOGS = "drone", "iov", "logs"
SIMULATORS = {
    DRONE: "ppmarl.envs.drone.env:parallel_env",
    IOV: "ppmarl.envs.iov.env:parallel_env",
    "gridworld": "ppmarl.envs.gridworld:parallel_env",
}
"""The built-in tasks. Naming one runs no code from outside ppmarl."""


@dataclass(frozen=True)
class Task:
    spec: TaskSpec
    arguments: dict[str, Any]
    """What opens the task again, together with its name."""
    batch: Callable[[int, int], Simulator] | None = None
    """(copies, seed) -> a simulator. Logs have none."""
    logs: list[Log] | None = None
    logged_episodes: int = 0
    drone_rules: drone.DroneRules | None = None
    city: iov.City | None = None

    @property
    def one_team(self) -> bool:
        """Known without playing it."""
        return self.batch is None or self.drone_rules is not None or self.city is not None

    @property
    def trace_checksum(self) -> int | None:
        """Of the counts that a trace gave, so that saving it in another format changes nothing."""
        if self.city is None or self.city.synthetic:
            return None
        return zlib.crc32(self.city.vehicles.astype("<f4").tobytes())


def open_task(source: EnvSource, arguments: Mapping[str, Any]) -> Task:
    if source == LOGS:
        if list(arguments) != ["folder"]:
            raise TaskError("training on logs takes one argument: --env-arg folder=DIR")
        logs = read_logs(Path(str(arguments["folder"])))
        columns = list(logs.values())
        spec = TaskSpec(LOGS, tuple(logs), len(columns[0].step_id))
        return Task(
            spec, dict(arguments), logs=columns, logged_episodes=len(episode_starts(columns))
        )
    maker = _resolve(source) if isinstance(source, str) else source
    if not callable(maker):
        raise TaskError(f"pass a function that makes the environment, not a {type(maker).__name__}")
    factory = functools.partial(maker, **arguments)
    env = make_parallel(factory)
    agents = describe_agents(env)
    env.close()
    # A wrapper or subclass may change the rules, so only the task itself gets the fast path.
    if type(env) is drone.DroneEnv:
        rules = env.rules
        batch = functools.partial(drone.DroneSimulator, rules)
        return Task(TaskSpec(DRONE, agents), msgspec.to_builtins(rules), batch, drone_rules=rules)
    if type(env) is iov.IovEnv:
        city = env.city
        settled = msgspec.to_builtins(city.rules)
        return Task(
            TaskSpec(IOV, agents), settled, functools.partial(iov.IovSimulator, city), city=city
        )
    spec = TaskSpec(task_name(source), agents)
    return Task(spec, dict(arguments), functools.partial(ParallelSimulator, factory))


def task_name(source: EnvSource) -> str:
    """A built-in task has one name, however it is given."""
    name = source if isinstance(source, str) else name_of(source)
    return next((short for short, home in SIMULATORS.items() if name == home), name)


def name_of(factory: Any) -> str:
    named = factory if hasattr(factory, "__qualname__") else type(factory)
    return f"{named.__module__}:{named.__qualname__}"


def _resolve(name: str) -> Any:
    if name in SIMULATORS:
        return pkgutil.resolve_name(SIMULATORS[name])
    if ":" not in name:
        raise TaskError(
            f"unknown task {name!r}; use {', '.join(SIMULATORS)}, logs, or module:factory, "
            "as in mpe2.simple_spread_v4:parallel_env"
        )
    try:
        return pkgutil.resolve_name(name)
    except Exception as error:
        raise TaskError(f"cannot import {name}: {error!r}") from error
