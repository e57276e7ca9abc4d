"""Independent jobs, on this machine's cores or on a Dask cluster."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack
from multiprocessing.connection import Connection
from typing import Any, TypeVar

import cloudpickle

from ppmarl.errors import ConfigError, PpmarlError
from ppmarl.runs.interrupts import exit_when_saved

Key = TypeVar("Key")
Result = TypeVar("Result")
Workers = int | str | None
"""How many local processes (None: one a core), or a Dask scheduler's address."""
_ONE_AT_A_TIME = threading.Lock()


def in_parallel(
    function: Callable[..., Result], jobs: Mapping[Key, tuple[Any, ...]], workers: Workers = None
) -> Iterator[tuple[Key, Result]]:
    """Results as they finish. With one worker, jobs run in this process."""
    if isinstance(workers, str):
        return _on_cluster(function, jobs, workers)
    if (count := min(workers or os.cpu_count() or 1, len(jobs))) <= 1:
        return ((key, function(*arguments)) for key, arguments in jobs.items())
    return _on_processes(function, jobs, count)


def _start_worker(lifeline: Connection) -> None:
    """It lives until its parent closes the other end of `lifeline`, or dies."""

    def watch() -> None:
        lifeline.poll(None)
        exit_when_saved()

    sys.stdout = sys.stderr  # The parent's is for results, and environments print what they like.
    signal.signal(signal.SIGINT, lambda *_: None)  # The parent hears Ctrl-C too.
    threading.Thread(target=watch, daemon=True).start()


def _unpacked(function: Callable[..., Result], arguments: bytes) -> Result:
    """The standard pickle cannot carry a lambda, and a task's factory may be one."""
    return function(*cloudpickle.loads(arguments))


def _on_processes(
    function: Callable[..., Result], jobs: Mapping[Key, tuple[Any, ...]], count: int
) -> Iterator[tuple[Key, Result]]:
    """Each worker is a pool of one: a larger pool queues jobs beyond recall, and when one of its
    workers ends, it stops the others before they have saved."""
    context, waiting = multiprocessing.get_context("spawn"), list(jobs)[::-1]
    lifeline, held = context.Pipe(duplex=False)
    idle = [ProcessPoolExecutor(1, context, _start_worker, (lifeline,)) for _ in range(count)]
    running: dict[Future[Result], tuple[Key, ProcessPoolExecutor]] = {}
    with lifeline, held, ExitStack() as pools:
        for pool in idle:
            pools.enter_context(pool)
        try:
            while waiting or running:
                while waiting and idle:
                    key, pool = waiting.pop(), idle.pop()
                    arguments = cloudpickle.dumps(jobs[key])
                    running[pool.submit(_unpacked, function, arguments)] = key, pool
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    key, pool = running.pop(future)
                    idle.append(pool)
                    yield key, future.result()
        except BrokenProcessPool as error:
            raise PpmarlError("a worker was killed; the same command resumes") from error
        finally:
            if running:
                held.close()


def _alone(function: Callable[..., Result], arguments: tuple[Any, ...]) -> Result:
    """A Dask worker's threads would share torch's generator and the CPU clock."""
    with _ONE_AT_A_TIME:
        return function(*arguments)


def _on_cluster(
    function: Callable[..., Result], jobs: Mapping[Key, tuple[Any, ...]], scheduler: str
) -> Iterator[tuple[Key, Result]]:
    """Dask gives a dead worker's job to another."""
    try:
        import distributed
    except ImportError as error:
        raise ConfigError("a scheduler needs the extra: pip install '.[dask]'") from error
    try:
        client = distributed.Client(scheduler, set_as_default=False, timeout=10)
    except (OSError, ValueError) as error:
        raise ConfigError(f"cannot reach a Dask scheduler at {scheduler}: {error}") from error
    with client:
        keys = {
            client.submit(_alone, function, arguments, pure=False): key
            for key, arguments in jobs.items()
        }
        for future in distributed.as_completed(keys, loop=client.loop):
            yield keys.pop(future), future.result()
