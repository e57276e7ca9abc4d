"""Whether an audit's records are as they were measured, and its reports follow from them.

Each record has a receipt of its digest and cells, and repeats its request and its run's figures.
Whoever rewrites all of those together passes; a signature, or a second audit, shows that.
"""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from ppmarl.arrays import State
from ppmarl.audit.approaches import BY_ALGORITHM, CLEAR
from ppmarl.audit.cells import cells_of, compute
from ppmarl.audit.formats import render
from ppmarl.audit.plots import titles
from ppmarl.audit.records import (
    FORMAT,
    REPORT_FILE,
    Request,
    digest,
    read_record,
    read_request,
    record_path,
    run_digest,
    write_record,
)
from ppmarl.audit.signatures import without_bylines
from ppmarl.errors import RunFolderError
from ppmarl.runs.folder import RunFolder
from ppmarl.runs.provenance import provenance
from ppmarl.storage import write_atomically

FROM_THE_RUN = (
    "score", "higher_is_better", "updates", "steps", "rows_per_update", "cpu_seconds", "update_ms",
    "exchange_ms", "bytes",
)  # fmt: skip
DAMAGE = (
    RunFolderError,
    OSError,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    ArithmeticError,
)
"""What computing from an edited or missing file can raise."""


def _receipt_path(folder: Path, name: str) -> Path:
    return record_path(folder, name).with_suffix(".json")


def _as_json(value: Any) -> Any:
    return json.loads(msgspec.json.encode(value))


def store(folder: Path, name: str, record: State) -> None:
    request = _as_json(read_request(folder))
    _receipt_path(folder, name).unlink(missing_ok=True)
    write_record(
        folder, name, record | {"name": name, "request": request, "provenance": provenance()}
    )
    receipt = {
        "format": FORMAT,
        "digest": digest(record_path(folder, name)),
        "cells": cells_of(read_record(folder, name)),
    }
    write_atomically(_receipt_path(folder, name), json.dumps(receipt).encode(), private=True)


def is_stored(folder: Path, request: Request, name: str) -> bool:
    """A record without its receipt counts for nothing, and is measured again."""
    receipted = request.format == 1 or _receipt_path(folder, name).exists()
    return receipted and record_path(folder, name).exists()


def record_faults(folder: Path, request: Request) -> list[str]:
    """Among the records that are there."""
    faults, records = list[str](), {}
    for name in (x for x in request.record_names() if is_stored(folder, request, x)):
        try:
            records[name] = record = read_record(folder, name)
            if request.format > 1:
                faults += _against_receipt(folder, request, name, record)
            faults += _against_run(request.run_folder(folder, name), request, name, record)
        except DAMAGE as error:
            faults.append(f"record {name} is damaged: {error}")
    for seed in range(request.seeds):
        names = [f"{row}-{seed}" for row in (CLEAR, BY_ALGORITHM.get(request.algo))]
        if all("attacks" in records.get(name, ()) for name in names):
            clear, default = (
                {x: records[name].get(x) for x in ("steps", "updates")} for name in names
            )
            faults += _differences(clear, default, f"record {names[0]}", f"record {names[1]} gives")
    return faults


def _against_receipt(folder: Path, request: Request, name: str, record: State) -> Iterator[str]:
    receipt, place = json.loads(_receipt_path(folder, name).read_bytes()), f"record {name}"
    origin = {"name": name, "request": _as_json(request)}
    yield from _differences({x: record[x] for x in origin}, origin, place, "this audit has")
    yield from _differences(_as_json(cells_of(record)), receipt["cells"], place, "its receipt has")
    if receipt["digest"] != digest(record_path(folder, name)):
        yield f"{place} has changed since it was measured"


def _against_run(run: Path, request: Request, name: str, record: State) -> Iterator[str]:
    """The runs hold raw experience, so an audit may be handed on without them."""
    if "score" not in record or not (run / "summary.json").exists():
        return
    summary = RunFolder(run).read_summary()
    due = record | {key: summary[key] for key in FROM_THE_RUN if key in record and key in summary}
    yield from _differences(cells_of(record), cells_of(due), f"record {name}", "its run gives")
    if request.run and run_digest(run) != request.run_digest:
        yield f"the run in {run} has changed since it was audited"


def edits_since_report(folder: Path, request: Request) -> list[str]:
    """The cells of a stored report that its records no longer give, if any record has changed."""
    try:
        reported = json.loads((folder / REPORT_FILE).read_bytes())["records"]
        changed = [
            f"record {name} has changed since {REPORT_FILE} was written"
            for name in request.record_names()
            if is_stored(folder, request, name)
            and reported[name] != digest(record_path(folder, name))
        ]
    except DAMAGE:  # A report can be written again; the receipts still guard the records.
        return []
    return [*report_faults(folder, request), *changed] if changed else []


def report_faults(folder: Path, request: Request) -> list[str]:
    try:
        for name in (x for x in request.record_names() if not is_stored(folder, request, x)):
            raise RunFolderError(f"it lacks record {name}, or its receipt")
        document = compute(folder, request)
        stored = json.loads((folder / REPORT_FILE).read_bytes())
        reports = render(document, dict.fromkeys(titles(document), ""))
    except DAMAGE as error:
        return [f"the audit is unfinished or damaged: {error}"]
    faults = list(_differences(stored, _as_json(document), REPORT_FILE, "the records give"))
    for name, text in reports.items():
        found = without_bylines(folder, name) if (folder / name).exists() else b""
        # Pixels depend on the plotting library's version, so the plots are not compared.
        if re.sub(rb"(?<=base64,)[A-Za-z0-9+/=]*", b"", found) != text.encode():
            faults.append(f"{name} is not what the records give")
    return faults


def _differences(stored: Any, computed: Any, place: str, source: str) -> Iterator[str]:
    if isinstance(stored, list) and isinstance(computed, list) and len(stored) == len(computed):
        for index, (found, due) in enumerate(zip(stored, computed, strict=True)):
            label = due.get("approach", index) if isinstance(due, dict) else index
            yield from _differences(found, due, f"{place}, {label}", source)
    elif isinstance(stored, dict) and isinstance(computed, dict):
        for key in {**stored, **computed}:
            yield from _differences(stored.get(key), computed.get(key), f"{place}, {key}", source)
    elif stored != computed:
        yield f"{place}: it says {stored!r:.70}, and {source} {computed!r:.70}"
