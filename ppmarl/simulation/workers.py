"""Copies of an environment, shared out among processes. Their episodes are the same as in one."""

import os
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ppmarl.arrays import Array, State
from ppmarl.errors import ConfigError
from ppmarl.simulation.adapter import ParallelSimulator
from ppmarl.simulation.processes import Worker
from ppmarl.simulation.simulator import Step
from ppmarl.simulation.video import Film

DEADLINE_VARIABLE = "PPMARL_WORKER_DEADLINE"
_STEP_SECONDS = 60.0
_START_FACTOR = 10  # Starting, or replaying a checkpoint, may take this many times longer.
_SLOW_FACTOR = 20

Seen = tuple[list[Array], Array]


def step_deadline() -> float:
    given = os.environ.get(DEADLINE_VARIABLE, str(_STEP_SECONDS))
    if not given.replace(".", "", 1).isdecimal() or not 0 < float(given) <= 1e5:
        raise ConfigError(f"{DEADLINE_VARIABLE} must be seconds, up to 100000; got {given!r}")
    return float(given)


def start_deadline() -> float:
    return _START_FACTOR * step_deadline()


class _Share:
    """A worker's copies. What follows a step travels with it, to spare a round trip."""

    def __init__(self, open_copies: Callable[[range], ParallelSimulator], copies: range) -> None:
        self._simulator = simulator = open_copies(copies)
        self.observe, self.footage = simulator.observe, simulator.footage
        self.state_dict, self.load_state_dict = simulator.state_dict, simulator.load_state_dict
        self.close = simulator.close

    def step(self, actions: Sequence[Array]) -> tuple[Step, Seen]:
        return self._simulator.step(actions), self._simulator.observe()


class WorkerSimulator:
    def __init__(
        self,
        open_copies: Callable[[range], ParallelSimulator],
        copies: int,
        workers: int,
        *,
        fresh: bool = False,
    ) -> None:
        edges = [copies * n // workers for n in range(workers + 1)]
        self._shares = list(map(slice, edges, edges[1:]))
        self._workers: list[Worker] = []
        self._deadline, began = step_deadline(), time.monotonic()
        try:
            for n, share in enumerate(self._shares):
                build = partial(_Share, open_copies, range(copies)[share])
                name = f"worker {n} (copies {share.start} to {share.stop - 1})"
                self._workers.append(Worker(name, build, fresh=fresh))
            self._results(start_deadline(), began)
            self._seen = _joined_seen(self._ask("observe"))
        except BaseException:
            self.close()
            raise

    def _results(self, deadline: float, began: float) -> list[Any]:
        results = [worker.result(deadline) for worker in self._workers]
        # A simulator that was slow once gets time for it. One reset is about as slow as another.
        self._deadline = max(self._deadline, _SLOW_FACTOR * (time.monotonic() - began))
        return results

    def _ask(self, method: str, each: Sequence[Any] = ()) -> list[Any]:
        began = time.monotonic()
        for n, worker in enumerate(self._workers):
            worker.call(method, *each[n : n + 1])
        return self._results(self._deadline, began)

    def observe(self) -> Seen:
        return self._seen

    def step(self, actions: Sequence[Array]) -> Step:
        each = [[own[share] for own in actions] for share in self._shares]
        steps, seen = zip(*self._ask("step", each), strict=True)
        self._seen = _joined_seen(seen)
        rewards, observations, continuing, ended, points = zip(*steps, strict=True)
        after = _joined_seen(list(zip(observations, continuing, strict=True)))
        return Step(np.hstack(rewards), *after, np.hstack(ended), np.hstack(points))

    def state_dict(self) -> State:
        """As one process would write it, so that a run can resume with any number of workers."""
        states = self._ask("state_dict")
        if not states[0]:
            return {}
        actions = {
            agent: self._joined_history([state["actions"][agent] for state in states])
            for agent in states[0]["actions"]
        }
        return {"places": np.vstack([state["places"] for state in states]), "actions": actions}

    def _joined_history(self, histories: list[Array]) -> Array:
        longest = max(histories, key=len)
        if not len(longest):
            return longest
        joined = np.zeros((len(longest), self._shares[-1].stop, longest.shape[2]), longest.dtype)
        for share, history in zip(self._shares, histories, strict=True):
            if len(history):
                joined[-len(history) :, share] = history
        return joined

    def load_state_dict(self, state: State) -> None:
        if not state:
            return
        for worker, share in zip(self._workers, self._shares, strict=True):
            actions = {key: x[:, share] if len(x) else x for key, x in state["actions"].items()}
            worker.call("load_state_dict", {"places": state["places"][share], "actions": actions})
        for worker in self._workers:
            worker.result(_START_FACTOR * self._deadline)
        self._seen = _joined_seen(self._ask("observe"))

    def footage(self) -> Film | None:
        film: Film | None = self._ask("footage")[0]
        return film

    def close(self) -> None:
        for worker in self._workers:
            worker.call("close")
        for worker in self._workers:
            worker.close()


def _joined_seen(parts: Sequence[Seen]) -> Seen:
    observations, marks = zip(*parts, strict=True)
    return list(map(np.concatenate, zip(*observations, strict=True))), np.hstack(marks)
