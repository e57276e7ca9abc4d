"""Running an audit, resuming one, and verifying one."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from ppmarl.audit.approaches import APPROACHES
from ppmarl.audit.cells import Row, compute
from ppmarl.audit.formats import render
from ppmarl.audit.measure import measure
from ppmarl.audit.plots import TITLES, draw_plots
from ppmarl.audit.records import REQUEST_FILE, SCALING, Request, read_request, record_path
from ppmarl.audit.scaling import measure_scaling
from ppmarl.errors import ConfigError, RunFolderError
from ppmarl.runs.folder import exclusively, holds_other_files
from ppmarl.runs.planning import make_plan
from ppmarl.runs.pools import Workers, in_parallel
from ppmarl.runs.private import PrivateFolder, with_public_arguments
from ppmarl.storage import write_atomically

_SEEDS, _MOST_SEEDS = 3, 100
_QUICK_UPDATES = 150
_SCHEDULE = {"updates", "decay_updates", "exploration_updates"}
_CHOSEN_BY_ROW = {"algo", "critic", "scheme", "dp", "seed", "release_every", "release_loss"}
_SLOWEST_FIRST = ("MADDPG-HE1", "PP-MARL-HE1")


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
    given = dict(settings or {})
    plan = make_plan(env, given | {"scheme": scheme, "algo": "ppmarl"})
    if quick and plan.session.config.run.updates > _QUICK_UPDATES and "steps" not in given:
        given = dict.fromkeys(("updates", "decay_updates"), _QUICK_UPDATES) | given
    if not plan.task.simulated:
        raise ConfigError("an audit plays fresh episodes, so it needs a simulator and not logs")
    request = msgspec.json.decode(
        msgspec.json.encode(Request(env, scheme, seeds, quick, given)), type=Request
    )
    folder = Path(out)
    request = _continued(folder, request, set(settings or ()))
    shared = replace(
        request, settings=with_public_arguments(request.settings, plan.task.public_arguments)
    )
    with exclusively(folder):
        if shared != request:
            PrivateFolder(folder).write(REQUEST_FILE, request.settings["env_args"])
        write_atomically(folder / REQUEST_FILE, msgspec.json.format(msgspec.json.encode(shared)))
        record_path(folder, SCALING).parent.mkdir(exist_ok=True)
        order = sorted(APPROACHES, key=lambda name: name not in _SLOWEST_FIRST)
        jobs = {
            f"{name}-{seed}": (request, name, seed, folder.absolute())
            for name in order
            for seed in request.seeds_of(name)
            if not record_path(folder, f"{name}-{seed}").exists()
        }
        for done, (name, _) in enumerate(in_parallel(measure, jobs, workers), 1):
            if progress:
                progress(name, done, len(jobs))
        if not record_path(folder, SCALING).exists():
            measure_scaling(request, folder)
        document = compute(folder, shared)
        for name, text in render(document, draw_plots(document)).items():
            write_atomically(folder / name, text.encode())
    return document


def _continued(folder: Path, request: Request, given: set[str]) -> Request:
    """A quick audit that is under way keeps the schedule that it was begun with."""
    private = PrivateFolder(folder)
    if not (folder / REQUEST_FILE).exists():
        if holds_other_files(folder, REQUEST_FILE) and not private.holds(REQUEST_FILE):
            raise RunFolderError(f"{folder} is not empty and holds no audit; choose another --out")
        return request

    def as_asked(each: Request) -> Request:
        chosen = _SCHEDULE - given if each.quick else set()
        return replace(each, settings={k: x for k, x in each.settings.items() if k not in chosen})

    stored = read_request(folder)
    if private.holds(REQUEST_FILE):
        stored = replace(
            stored, settings=stored.settings | {"env_args": private.read(REQUEST_FILE)}
        )
    if as_asked(stored) != as_asked(request):
        raise RunFolderError(f"{folder} holds another audit, {stored}; choose another --out")
    return stored


def verify_audit(out: str | Path) -> list[str]:
    """Recompute every cell from the records. The result lists what differs, if anything does.

    Whoever can rewrite the records and the reports together can pass this; only a rerun shows that.
    """
    folder = Path(out)
    request = read_request(folder)
    try:
        document = compute(folder, request)
        stored = json.loads((folder / "audit.json").read_bytes())
    except (RunFolderError, OSError, ValueError, KeyError, TypeError) as error:
        return [f"the audit is unfinished or damaged: {error}"]
    faults = list(_differences(stored, document, "audit.json"))
    for name, text in render(document, dict.fromkeys(TITLES, "")).items():
        found = (folder / name).read_bytes() if (folder / name).exists() else b""
        # Pixels depend on the plotting library's version, so the plots are not compared.
        if re.sub(rb"(?<=base64,)[A-Za-z0-9+/=]*", b"", found) != text.encode():
            faults.append(f"{name} is not what the records give")
    return faults


def _differences(stored: Any, computed: Any, place: str) -> Iterator[str]:
    if isinstance(stored, list) and isinstance(computed, list) and len(stored) == len(computed):
        for index, (found, due) in enumerate(zip(stored, computed, strict=True)):
            label = due.get("approach", index) if isinstance(due, dict) else index
            yield from _differences(found, due, f"{place}, {label}")
    elif isinstance(stored, dict) and isinstance(computed, dict):
        for key in {**stored, **computed}:
            yield from _differences(stored.get(key), computed.get(key), f"{place}, {key}")
    elif stored != computed:
        yield f"{place}: it says {stored!r:.70}, and the records give {computed!r:.70}"
