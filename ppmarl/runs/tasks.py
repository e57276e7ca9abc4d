"""The table of tasks: from what a user names, or passes, to something to train on."""

import pkgutil
from collections.abc import Callable, Mapping
from typing import Any

from ppmarl.errors import TaskError
from ppmarl.simulation.logged import LOGS, LoggedTask
from ppmarl.simulation.outside import open_outside
from ppmarl.simulation.task import Task

EnvSource = str | Callable[..., Any]
SIMULATORS = {
    "drone": "ppmarl.envs.drone.env:parallel_env",
    "iov": "ppmarl.envs.iov.env:parallel_env",
    "gridworld": "ppmarl.envs.gridworld:parallel_env",
}
"""The built-in tasks. Naming one runs no code from outside ppmarl."""
_KINDS = {
    "drone": "ppmarl.envs.drone.task:DroneTask",
    "iov": "ppmarl.envs.iov.task:IovTask",
}


def open_task(source: EnvSource, arguments: Mapping[str, Any]) -> Task:
    if source == LOGS:
        return LoggedTask(arguments)
    maker = _resolve(source) if isinstance(source, str) else source
    if not callable(maker):
        raise TaskError(f"pass a function that makes the environment, not a {type(maker).__name__}")
    return open_outside(task_name(source), maker, arguments)


def task_kind(name: str) -> type[Task]:
    """For what is known of a task by its name alone, without opening it."""
    kind: type[Task] = pkgutil.resolve_name(_KINDS[name]) if name in _KINDS else Task
    return kind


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
