"""Many runs on this machine's cores, and their means. Finished runs are never repeated."""

import json
import math
import multiprocessing
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from scipy.special import stdtrit

from ppmarl.runs.training import train

Key = TypeVar("Key")
Result = TypeVar("Result")


class Estimate(NamedTuple):
    mean: float
    margin: float | None
    """Half the width of Student's 95% interval, where there are two values or more."""

    def show(self, digits: int = 1) -> str:
        margin = "" if self.margin is None else f" ± {self.margin:,.{digits}f}"
        return f"{self.mean:,.{digits}f}{margin}"


def estimate(values: Sequence[float]) -> Estimate:
    mean, count = float(np.mean(values)), len(values)
    if count < 2:
        return Estimate(mean, None)
    return Estimate(
        mean, float(stdtrit(count - 1, 0.975) * np.std(values, ddof=1) / math.sqrt(count))
    )


def _print_to_stderr() -> None:
    """The parent's stdout is for results, and environments print what they like."""
    sys.stdout = sys.stderr


def in_parallel(
    function: Callable[..., Result], jobs: Mapping[Key, tuple[Any, ...]], workers: int | None = None
) -> Iterator[tuple[Key, Result]]:
    """Results as they finish. With one worker, jobs run in this process."""
    workers = min(workers or os.cpu_count() or 1, len(jobs))
    if workers <= 1:
        yield from ((key, function(*arguments)) for key, arguments in jobs.items())
        return
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _print_to_stderr)
    try:
        keys = {pool.submit(function, *arguments): key for key, arguments in jobs.items()}
        yield from ((keys[future], future.result()) for future in as_completed(keys))
    finally:
        pool.shutdown(cancel_futures=True)


def finish_run(env: str, out: Path, settings: Mapping[str, Any]) -> dict[str, Any]:
    """The summary of the run in `out`, after starting or resuming it if it has none."""
    if (out / "summary.json").exists():
        summary: dict[str, Any] = json.loads((out / "summary.json").read_text())
        return summary
    return train(env, out=out, resume=True, **settings).summary


def sweep(
    runs: Mapping[tuple[Any, ...], tuple[str, Mapping[str, Any]]],
    out: Path,
    workers: int | None = None,
) -> dict[tuple[Any, ...], dict[str, Any]]:
    """{key: (task, settings)} -> {key: summary}. A run's folder is named after its key."""
    jobs = {key: (env, run_folder(out, key), settings) for key, (env, settings) in runs.items()}
    return dict(in_parallel(finish_run, jobs, workers))


def run_folder(out: Path, key: tuple[Any, ...]) -> Path:
    return out / "-".join(map(str, key))
