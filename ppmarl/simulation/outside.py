"""A task whose simulator comes from outside ppmarl."""

import functools
import secrets
from collections.abc import Callable, Mapping
from typing import Any

from ppmarl.simulation.adapter import ParallelSimulator, describe_agents, make_parallel
from ppmarl.simulation.simulator import Simulator, TaskSpec
from ppmarl.simulation.task import Task


class OutsideTask(Task):
    simulated = True

    def __init__(
        self, name: str, maker: Callable[..., Any], arguments: Mapping[str, Any], env: Any = None
    ) -> None:
        """`env` is an environment that `maker` has already made."""
        self._factory = functools.partial(maker, **arguments)
        env = make_parallel(self._factory) if env is None else env
        super().__init__(TaskSpec(name, describe_agents(env)), arguments)
        env.close()

    def simulator(self, copies: int, seed: int | None, workers: int = 1) -> Simulator:
        seed = secrets.randbits(128) if seed is None else seed
        return ParallelSimulator(self._factory, copies, seed)


def open_outside(name: str, maker: Callable[..., Any], arguments: Mapping[str, Any]) -> Task:
    """A wrapper or subclass of a built-in task may change its rules, so it counts as outside."""
    env = make_parallel(functools.partial(maker, **arguments))
    if "as_task" in vars(type(env)):
        task: Task = env.as_task()
        return task
    return OutsideTask(name, maker, arguments, env)
