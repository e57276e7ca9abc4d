"""Many runs, and their means. A finished run is reused while nothing behind it has changed."""

import hashlib
import itertools
import json
import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from ppmarl.config import given_settings
from ppmarl.errors import ConfigError, PpmarlError, RunFolderError
from ppmarl.protocol.party import WORLD
from ppmarl.runs.algorithms import settings_for
from ppmarl.runs.fingerprint import DATA, Fingerprints
from ppmarl.runs.folder import RunFolder, exclusively
from ppmarl.runs.metrics import read_curve
from ppmarl.runs.planning import make_plan, refuse_ignored
from ppmarl.runs.pools import Workers, in_parallel
from ppmarl.runs.private import PrivateFolder
from ppmarl.runs.results import Outcome, Results, Summary
from ppmarl.runs.tasks import EnvSource
from ppmarl.runs.training import Run, run_in

RunKey = tuple[Any, ...]
_MOST_RUNS = 10_000
_LONGEST_NAME = 100
_CURVE_POINTS = 50
_TASK_ARGUMENT = "env_args."
_AVERAGED = ("score", "oracle", "cpu_seconds", "bytes_per_update")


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


def finish_run(env: str, out: Path, settings: Mapping[str, Any]) -> Summary:
    """The summary of the run in `out`, after starting it or resuming it with these settings."""
    return _finish(env, out, settings).summary


def _finish(env: EnvSource, out: Path, settings: Mapping[str, Any]) -> Run:
    own = {key: x for key, x in settings.items() if key not in ("config", "start_from")}
    given = given_settings(own, settings.get("config"))
    return run_in(RunFolder(out), env, given, start_from=settings.get("start_from"))


def _finish_for_sharing(
    env: EnvSource, out: Path, settings: Mapping[str, Any], curves: bool
) -> Outcome | PpmarlError:
    try:
        run = _finish(env, out, settings)
    except PpmarlError as error:
        return error
    summary = run.summary | ({"curve": _coarse_curve(run.path / WORLD)} if curves else {})
    task = run.task
    return Outcome(
        summary, [*task.public_arguments], ("curve", *task.private_scores), task.checksum
    )


def _coarse_curve(folder: Path) -> list[list[float]]:
    """[steps, score] pairs, each a mean over consecutive updates."""
    points = np.transpose(read_curve(folder, along="steps"))
    parts = np.array_split(points, min(len(points), _CURVE_POINTS)) if len(points) else []
    return [part.mean(axis=0).tolist() for part in parts]


def repeatable_folder(command: str, env: str, options: Any) -> Path:
    """The same for the same command, so that repeating it resumes."""
    digest = hashlib.sha256(json.dumps([env, options], sort_keys=True, default=str).encode())
    return Path("runs", f"{command}-{digest.hexdigest()[:8]}")


def run_folder(out: Path, key: RunKey) -> Path:
    name = "-".join(map(str, key))
    plain = re.sub(r"[^\w.=+-]", "_", name)[:_LONGEST_NAME].lstrip(".")
    return out / (
        name if plain == name else f"{plain}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
    )


def sweep(
    runs: Mapping[RunKey, tuple[EnvSource, Mapping[str, Any]]],
    out: Path,
    workers: Workers = None,
    progress: Callable[[int, int], None] | None = None,
    *,
    failures: dict[RunKey, PpmarlError] | None = None,
    curves: bool = False,
    derived: Collection[RunKey] = (),
) -> dict[RunKey, Summary]:
    """{key: (task, settings)} -> {key: summary}. A run's folder is named after its key.

    Each result is written here as it arrives, so a cluster's workers need not share this disk.
    Given `failures`, a run that fails is noted there, and the others go on.
    The settings of `derived` runs follow from the others' and from the release's defaults.
    """
    folders, fingerprints = {key: run_folder(out, key) for key in runs}, Fingerprints()
    results = Results(out, {folders[key].name: run for key, run in runs.items()})
    now = {folders[key].name: fingerprints.of(*run) for key, run in runs.items()}

    def stored() -> dict[RunKey, Summary]:
        found = results.read(now, [folders[key].name for key in derived])
        return {key: found[x.name] for key, x in folders.items() if x.name in found}

    if len(done := stored()) == len(runs):
        return done
    with exclusively(out):
        done = stored()
        results.begin(now)
        jobs = {
            key: (env, folders[key].absolute(), settings, curves)
            for key, (env, settings) in runs.items()
            if key not in done
        }
        for key, outcome in in_parallel(_finish_for_sharing, jobs, workers):
            if isinstance(outcome, PpmarlError):
                if failures is None or isinstance(outcome, RunFolderError):
                    raise outcome
                failures[key] = outcome
                continue
            if outcome.checksum != now[folders[key].name][DATA]:
                raise RunFolderError(f"{DATA} changed during the runs; choose another --out")
            results.write(folders[key].name, outcome)
            done[key] = outcome.summary
            if progress:
                progress(len(done), len(runs))
    return {key: done[key] for key in runs if key in done}


def sweep_grid(
    env: str,
    out: Path,
    varied: Mapping[str, Sequence[Any]],
    settings: Mapping[str, Any],
    seeds: int = 3,
    workers: Workers = None,
    progress: Callable[[int, int], None] | None = None,
) -> list[dict[str, Any]]:
    """A row for each combination of `varied`, whose keys are settings or `env_args.NAME`."""
    if "seed" in varied:
        raise ConfigError("a sweep varies the seed itself; say how many with --seeds")
    if not 1 <= (count := seeds * math.prod(map(len, varied.values()))) <= _MOST_RUNS:
        raise ConfigError(f"a sweep has from 1 to {_MOST_RUNS:,} runs, and this has {count:,}")
    checked, ignored, heeded = [], dict[str, str](), set[str]()
    for values in itertools.product(*varied.values()):
        point = dict(zip(varied, values, strict=True))
        given = _with_changes(settings, point)
        if "algo" in varied:
            given = settings_for(given["algo"], given, varied["algo"])
        plan = make_plan(env, given)  # Finds bad settings before anything is written.
        ignored |= plan.ignored(given)
        heeded |= {*given} - {*plan.algorithm.ignored(plan.session.config, plan.task.spec)}
        checked.append((point, given, plan.session.config.run.seed, plan.task.public_arguments))
    if not out.exists():  # What was accepted once stays open.
        refuse_ignored({key: need for key, need in ignored.items() if key not in heeded})
    points = {}
    runs: dict[RunKey, tuple[str, Mapping[str, Any]]] = {}
    for point, given, first, public in checked:
        label = _label(point, public, out, first)
        own = {
            (*label, f"seed={x}"): (env, given | {"seed": x}) for x in range(first, first + seeds)
        }
        points[label], runs = (point, list(own)), runs | own
    done = sweep(runs, out, workers, progress)
    return [_row(point, [done[key] for key in keys]) for point, keys in points.values()]


def _label(point: Mapping[str, Any], public: Collection[str], out: Path, seed: int) -> RunKey:
    """It names folders, so a private argument that may be a path or a password gets a pseudonym."""
    plain = tuple(f"{name}={value}" for name, value in point.items())
    earlier = run_folder(out, (*plain, f"seed={seed}"))
    if earlier.exists() or Path(f"{earlier}.json").exists():  # As 0.2.0 named it.
        return plain

    def shown(name: str, value: Any) -> Any:
        private = name.startswith(_TASK_ARGUMENT) and name.partition(".")[2] not in public
        wordy = isinstance(value, str | Path | list | tuple | dict)
        return PrivateFolder(out).pseudonym(value) if private and wordy else value

    return tuple(f"{name}={shown(name, value)}" for name, value in point.items())


def _with_changes(settings: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    given = dict(settings)
    for name, value in changes.items():
        if name.startswith(_TASK_ARGUMENT):
            given["env_args"] = {
                **given.get("env_args", {}),
                name.removeprefix(_TASK_ARGUMENT): value,
            }
        else:
            given[name] = value
    return given


def _row(point: Mapping[str, Any], summaries: list[Summary]) -> dict[str, Any]:
    measured = (name for name in _AVERAGED if summaries[0].get(name) is not None)
    means = {name: estimate([x[name] for x in summaries])._asdict() for name in measured}
    return {"settings": dict(point), **means, "runs": [x["out"] for x in summaries]}
