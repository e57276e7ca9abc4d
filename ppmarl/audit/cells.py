"""From stored records to the audit's numbers. `--verify` runs just this again."""

from pathlib import Path
from typing import Any

import numpy as np

from ppmarl.arrays import State
from ppmarl.audit.approaches import APPROACHES, BASELINE, ENCRYPTED_MADDPG, PLAIN_MADDPG
from ppmarl.audit.attacks import rmse
from ppmarl.audit.records import FORMAT, SCALING, Request, digests, read_record
from ppmarl.runs.sweep import estimate

Row = dict[str, Any]
JOULES_PER_MULTIPLY_ADD = (3.7 + 0.9) * 1e-12
RADIO_METRES = 100
JOULES_PER_BIT = 2 * 50e-9 + 100e-12 * RADIO_METRES**2
_FROM_COORDINATOR = {"Round", "Reply", "SignQuery", "Sums", "Total", "Gradients"}
_BETWEEN_AGENTS = {"Greeting", "Private", "TeamSecret", "Values"}
_RELATIVE = ("update_ms", "training_joules", "decision_joules", "decision_ms")


def compute(folder: Path, request: Request) -> Row:
    records = {
        name: [read_record(folder, f"{name}-{seed}") for seed in request.seeds_of(name)]
        for name in APPROACHES
    }
    rows = {name: _row(name, own) for name, own in records.items()}
    if "not_run" not in rows[ENCRYPTED_MADDPG]:
        borrowed = {key: rows[PLAIN_MADDPG].get(key) for key in ("gains", "gains_margin")}
        rows[ENCRYPTED_MADDPG] |= borrowed
    baseline = rows[BASELINE]
    for row in rows.values():
        if "not_run" not in row and "not_run" not in baseline:
            row |= {f"{key}_ratio": row[key] / baseline[key] for key in _RELATIVE}
            row["plain_operations"] = (
                row["training_multiply_adds"] / baseline["training_multiply_adds"]
            )
            row["encrypted_operations"] = (
                row["encrypted_values"] / baseline["training_multiply_adds"]
            )
    document = {
        "format": FORMAT,
        "task": request.env,
        "scheme": request.scheme,
        "seeds": request.seeds,
        "quick": request.quick,
        "settings": request.settings,
        "rows": list(rows.values()),
        "differencing": _differencing(records["PP-MARL-sum"]),
        "scaling": read_record(folder, SCALING)["points"],
        "records": digests(folder, request),
    }
    rounded: Row = _rounded(document)
    return rounded


def _rounded(value: Any) -> Any:
    """To six digits, so that another machine's arithmetic gives the same document."""
    if isinstance(value, dict):
        return {key: x if key == "settings" else _rounded(x) for key, x in value.items()}
    if isinstance(value, list):
        return [_rounded(item) for item in value]
    return float(f"{value:.6g}") if isinstance(value, float) else value


def _row(name: str, records: list[State]) -> Row:
    approach = APPROACHES[name]
    row: Row = {"approach": name, "mode": approach.mode, "private": approach.private}
    row |= {"public": approach.public, "paper": approach.printed and approach.printed._asdict()}
    row |= dict.fromkeys(("gains", "bytes_per_update", "rmse_coordinator", "rmse_agent"))
    for record in records:
        if "not_run" in record:
            return row | {"not_run": record["not_run"]}
    if not records[0]["scheme_calls"]:  # The scheme declares no security.
        row["public"] = approach.public.replace("encrypted", "unencrypted")
    by_seed = [_figures(record) for record in records]
    for key in by_seed[0]:
        row[key], row[f"{key}_margin"] = estimate([figures[key] for figures in by_seed])
    return row | {
        "rows_per_update": records[0]["rows_per_update"],
        "scheme_calls": records[0]["scheme_calls"],
        "strongest_attacks": {
            view: sorted({record["attacks"][view]["attack"] for record in records})
            for view in records[0]["attacks"]
        },
        "traffic": _traffic(records),
    }


def _figures(record: State) -> dict[str, float]:
    sent = sum(record["bytes"]["training"].values()) / record["updates"]
    plain = record["training_multiply_adds"]
    hidden = sum(record["scheme_calls"].values()) * record["rows_per_update"]
    figures = {
        "bytes_per_update": sent,
        "setup_bytes": sum(record["bytes"]["setup"].values()),
        "encrypted_values": hidden,
        "decision_joules": _joules(record["decision_multiply_adds"], record["decision_bytes"]),
    }
    for key in (
        "update_ms",
        "exchange_ms",
        "training_multiply_adds",
        "decision_bytes",
        "decision_ms",
    ):
        figures[key] = record[key]
    if "score" in record:
        figures["gains"] = record["score"]
    if hidden:
        learning_ms = record["update_ms"] - record["exchange_ms"]
        figures["h"] = (record["exchange_ms"] / hidden) / (learning_ms / plain)
    figures["training_joules"] = _joules(plain + hidden * figures.get("h", 0), sent)
    for view, attack in record["attacks"].items():
        error, blind = (rmse(attack[guess], attack["truth"]) for guess in ("guess", "blind"))
        if view.startswith("own_q"):
            figures[f"r2_{view}"] = 1 - (error / max(blind, 1e-30)) ** 2
        else:
            figures[f"rmse_{view}"], figures[f"blind_{view}"] = error, blind
    return figures


def _joules(multiply_adds: float, sent_bytes: float) -> float:
    return multiply_adds * JOULES_PER_MULTIPLY_ADD + 8 * sent_bytes * JOULES_PER_BIT


def _direction(kind: str) -> str:
    if kind == "Offer":
        return "both ways"
    if kind in _BETWEEN_AGENTS:
        return "between agents"
    return "to agents" if kind in _FROM_COORDINATOR else "to the coordinator"


def _traffic(records: list[State]) -> list[Row]:
    """Set-up is counted once, and training by the update."""
    lines = []
    for phase in ("setup", "training"):
        for kind in sorted({kind for record in records for kind in record["bytes"][phase]}):
            sizes = [
                record["bytes"][phase].get(kind, 0)
                / (record["updates"] if phase == "training" else 1)
                for record in records
            ]
            line = {"phase": phase, "kind": kind, "direction": _direction(kind)}
            lines.append(line | {"bytes": float(np.mean(sizes))})
    return lines


def _differencing(records: list[State]) -> list[Row]:
    results = [record["differencing"] for record in records if "differencing" in record]
    return [
        {
            "release": name,
            "rmse": float(np.mean([rmse(x[name], x["truth"]) for x in results])),
            "blind": float(np.mean([x["truth"].std(dtype=float) for x in results])),
        }
        for name in (results[0] if results else ())
        if name != "truth"
    ]
