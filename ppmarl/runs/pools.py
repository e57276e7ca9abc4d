"""Independent jobs, on this machine's cores or on a Dask cluster."""

import multiprocessing
import os
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from typing import Any, TypeVar

import cloudpickle

from ppmarl.errors import ConfigError, PpmarlError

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


def _print_to_stderr() -> None:
    """The parent's stdout is for results, and environments print what they like."""
    sys.stdout = sys.stderr


def _unpacked(function: Callable[..., Result], arguments: bytes) -> Result:
    """The standard pickle cannot carry a lambda, and a task's factory may be one."""
    return function(*cloudpickle.loads(arguments))


def _on_processes(
    function: Callable[..., Result], jobs: Mapping[Key, tuple[Any, ...]], count: int
) -> Iterator[tuple[Key, Result]]:
    pool = ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), _print_to_stderr)
    try:
        keys = {
            pool.submit(_unpacked, function, cloudpickle.dumps(arguments)): key
            for key, arguments in jobs.items()
        }
        yield from ((keys[future], future.result()) for future in as_completed(keys))
    except BrokenProcessPool as error:
        raise PpmarlError("a worker was killed; the same command resumes") from error
    finally:
        pool.shutdown(cancel_futures=True)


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
