"""Running an audit, resuming one, and verifying one."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from ppmarl.audit.approaches import APPROACHES, BY_ALGORITHM, OWN_REWARDS, RUN, VARIANTS
from ppmarl.audit.cells import Row, compute
from ppmarl.audit.checks import edits_since_report, is_stored, record_faults, report_faults, store
from ppmarl.audit.formats import render
from ppmarl.audit.measure import ALGORITHMS, FEWEST_UPDATES, measure, measure_run, steps_of
from ppmarl.audit.plots import draw_plots
from ppmarl.audit.records import (
    REPORT_FILE,
    REQUEST_FILE,
    SCALING,
    Request,
    has_records,
    read_request,
    record_path,
    run_digest,
)
from ppmarl.audit.scaling import measure_scaling
from ppmarl.audit.signatures import signature_faults, statements, write_signature
from ppmarl.errors import ConfigError, RunFolderError
from ppmarl.federation.roster import read_identity
from ppmarl.runs.algorithms import default_algorithm, settings_for
from ppmarl.runs.folder import RunFolder, exclusively, holds_other_files
from ppmarl.runs.planning import Plan, make_plan
from ppmarl.runs.pools import Workers, in_parallel
from ppmarl.runs.private import PrivateFolder, with_public_arguments
from ppmarl.runs.tasks import SIMULATORS
from ppmarl.runs.training import own_torch_state
from ppmarl.storage import write_atomically

_SEEDS, _MOST_SEEDS = 3, 100
_QUICK_SHARE = 4
_SCHEDULE = {"updates", "decay_updates", "exploration_updates"}
_CHOSEN_BY_ROW = {"algo", "critic", "scheme", "dp", "seed", "release_every", "release_loss"}
_SLOWEST_FIRST = ("MADDPG-HE1", "PP-MARL-HE1")
_NEEDS_SIMULATOR = "an audit plays fresh episodes, so it needs a simulator and not logs"
_FAULTS_SHOWN = 8


def run_audit(
    env: str,
    out: str | Path,
    *,
    quick: bool = False,
    scheme: str = "ckks",
    seeds: int | None = None,
    settings: Mapping[str, Any] | None = None,
    workers: Workers = None,
    progress: Callable[[str, int, int], None] | None = None,
) -> Row:
    """Measure what `out` does not hold yet, then write the reports. `settings` are training's."""
    for key in _CHOSEN_BY_ROW & dict(settings or {}).keys():
        raise ConfigError(f"an audit chooses {key} for each of its rows, so it cannot be set")
    seeds = (1 if quick else _SEEDS) if seeds is None else seeds
    if not 1 <= seeds <= _MOST_SEEDS:
        raise ConfigError(f"seeds must be from 1 to {_MOST_SEEDS}, got {seeds}")
    request, public = _request(env, scheme, seeds, quick, dict(settings or {}))
    folder = Path(out)
    request = _continued(folder, request, set(settings or ()))
    with exclusively(folder):
        shared = _begin(folder, request, public)
        jobs = {
            record: (request, name, seed, folder.absolute())
            for record, (name, seed) in request.jobs().items()
            if not is_stored(folder, request, record)
        }
        jobs = dict(sorted(jobs.items(), key=lambda job: job[1][1] not in _SLOWEST_FIRST))
        if jobs or not is_stored(folder, request, SCALING):
            (folder / REPORT_FILE).unlink(missing_ok=True)  # It is about to be outdated.
        for done, (name, _) in enumerate(in_parallel(measure, jobs, workers), 1):
            if progress:
                progress(name, done, len(jobs))
        if not is_stored(folder, request, SCALING):
            store(folder, SCALING, measure_scaling(request))
        return _report(folder, shared)


def _request(
    env: str, scheme: str, seeds: int, quick: bool, given: dict[str, Any]
) -> tuple[Request, list[str]]:
    """With the names of the task's public arguments."""
    plans: list[Plan] = []
    for algo in BY_ALGORITHM:
        own = settings_for(algo, given, ALGORITHMS) | {"scheme": scheme}
        plans.append(make_plan(plans[0].task if plans else env, own))
        if not plans[0].task.simulated:
            raise ConfigError(_NEEDS_SIMULATOR)
    task = plans[0].task
    algo, public = default_algorithm(task, given), task.public_arguments
    rows = [x for x in APPROACHES if x != OWN_REWARDS or public.get("rewards") == "shared"]
    request = Request(env, scheme, seeds, quick, given, rows=tuple(rows), algo=algo)
    if quick and not given.keys() & {"updates", "steps"}:
        # A built-in task's default trains in seconds, where another's may take hours.
        whole = (BY_ALGORITHM[algo], *VARIANTS) if task.tuned else ()
        fewest = (steps_of(plan, FEWEST_UPDATES) for plan in plans)
        steps = max(min(map(steps_of, plans)) // _QUICK_SHARE, *fewest)
        request = replace(request, steps=steps, whole=whole)
    return _as_stored(request), list(public)


def _as_stored(request: Request) -> Request:
    return msgspec.json.decode(msgspec.json.encode(request), type=Request)


def audit_run(
    run: str | Path,
    out: str | Path,
    *,
    env: str | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Row:
    """Audit a finished run under its own settings, as one row. The run is only read.

    A task from outside ppmarl must be named again as `env`, and own networks in `settings`.
    """
    source, folder, given = RunFolder(run), Path(out), dict(settings or {})
    plan = _plan_of(source, env, given)
    config, task = plan.session.config, plan.task
    request = Request(
        task.spec.name, config.team.scheme, 1, False, {"env_args": config.run.env_args},
        rows=(RUN,), algo=config.run.algo, run_digest=run_digest(source.path),
        run=os.path.relpath(source.path.resolve(), folder.resolve()),
    )  # fmt: skip
    request, name = _continued(folder, _as_stored(request), set()), f"{RUN}-0"
    with own_torch_state(threads=1):  # First, so that a damaged run leaves nothing behind.
        record = None if is_stored(folder, request, name) else measure_run(plan, source)
    with exclusively(folder):
        _begin(folder, request, list(config.run.env_args))
        if record:
            store(folder, name, record)
        return _report(folder, request)


def _plan_of(run: RunFolder, env: str | None, given: dict[str, Any]) -> Plan:
    task = run.read_manifest().task
    if task.logged_steps:
        raise ConfigError(f"{run.path} was trained on logs, and {_NEEDS_SIMULATOR}")
    if env is None and task.name not in SIMULATORS:
        raise ConfigError(f"this run was trained on {task.name}; name that task with --env")
    for key in (x for x in given if x not in ("env_args", "algo") and not x.endswith("_module")):
        raise ConfigError(f"a run is audited under its own settings, so {key} cannot be set")
    if not (run.path / "summary.json").exists():
        raise RunFolderError(f"the run in {run.path} is unfinished; resume it first")
    try:
        plan = make_plan(env or task.name, given, resumed=run)
    except ConfigError as error:
        raise ConfigError(str(error).replace("cannot resume", "cannot audit this run")) from error
    for party in (x for x in plan.session.addresses if not [*run.path.glob(f"{x}/checkpoint-*")]):
        raise RunFolderError(
            f"an audit needs every agent's checkpoint, and {run.path} lacks {party}'s"
        )
    return plan


def _continued(folder: Path, request: Request, given: set[str]) -> Request:
    """An audit that is under way keeps the rows, schedule and format that it was begun with."""
    private = PrivateFolder(folder)
    if not (folder / REQUEST_FILE).exists():
        if holds_other_files(folder, REQUEST_FILE) and not private.holds(REQUEST_FILE):
            raise RunFolderError(f"{folder} is not empty and holds no audit; choose another --out")
        return request

    def as_asked(x: Request) -> tuple[Any, ...]:
        chosen = _SCHEDULE - given if x.quick else set()
        settings = {key: value for key, value in x.settings.items() if key not in chosen}
        return x.env, x.scheme, x.seeds, x.quick, settings, x.run_digest

    stored = read_request(folder)
    if faults := record_faults(folder, stored) or edits_since_report(folder, stored):
        raise _refusal(
            f"{folder} has been changed since it was measured; choose another --out", faults
        )
    if private.holds(REQUEST_FILE):
        stored = replace(
            stored, settings=stored.settings | {"env_args": private.read(REQUEST_FILE)}
        )
    if as_asked(stored) != as_asked(request):
        raise RunFolderError(f"{folder} holds another audit, {stored}; choose another --out")
    return stored


def _refusal(cause: str, faults: list[str]) -> RunFolderError:
    rest = [f"and {len(faults) - _FAULTS_SHOWN} more"] * (len(faults) > _FAULTS_SHOWN)
    return RunFolderError("\n  ".join([cause, *faults[:_FAULTS_SHOWN], *rest]))


def _begin(folder: Path, request: Request, public: list[str]) -> Request:
    """Gives the request as others may see it."""
    shared = replace(request, settings=with_public_arguments(request.settings, public))
    if shared != request:
        PrivateFolder(folder).write(REQUEST_FILE, request.settings["env_args"])
    if not (folder / REQUEST_FILE).exists() or read_request(folder) != shared:
        write_atomically(folder / REQUEST_FILE, msgspec.json.format(msgspec.json.encode(shared)))
    record_path(folder, SCALING).parent.mkdir(exist_ok=True)
    return shared


def _report(folder: Path, request: Request) -> Row:
    """Reports that are right already are left alone, as they may have been signed."""
    document = compute(folder, request)
    if report_faults(folder, request):
        for name, text in render(document, draw_plots(document)).items():
            write_atomically(folder / name, text.encode())
    return document


def verify_audit(out: str | Path, roster: str | Path | None = None) -> list[str]:
    """Check the records, every cell and any signatures. The result lists what is wrong.

    Given a `roster`, some party on it must have signed. Without a signature, whoever rewrites the
    records, their receipts and the reports together passes. A signed audit needs no records: then
    only its signatures are checked.
    """
    folder = Path(out)
    faults = [] if any(statements(folder)) and not has_records(folder) else _faults(folder)
    return faults + signature_faults(folder, Path(roster) if roster else None)


def _faults(folder: Path) -> list[str]:
    request = read_request(folder)
    if not has_records(folder):
        return ["without its records, an audit can only be checked against an earlier signature"]
    return report_faults(folder, request) + record_faults(folder, request)


def sign_audit(out: str | Path, identity: str | Path) -> Path:
    """Sign an audit that verifies, as the party whose key and roster are in `identity`."""
    folder = Path(out)
    if faults := _faults(folder):
        raise _refusal(f"{folder} does not verify, so it cannot be signed", faults)
    return write_signature(folder, read_identity(Path(identity)))
