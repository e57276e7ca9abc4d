"""From stored records to the audit's numbers. `--verify` runs just this again."""

import itertools
import re
from pathlib import Path
from typing import Any

import numpy as np

from ppmarl.arrays import State
from ppmarl.audit.approaches import (
    APPROACHES,
    BASELINE,
    BY_ALGORITHM,
    ENCRYPTED_MADDPG,
    PLAIN_MADDPG,
    RUN,
)
from ppmarl.audit.attacks import r_squared, rmse
from ppmarl.audit.controls import SUCCESS
from ppmarl.audit.leakage import PARTIES, SECRETS, correlation, exposure
from ppmarl.audit.membership import CONTROL, area_under_curve, chance_margin
from ppmarl.audit.records import MEMBERSHIP, SCALING, Request, digest, read_record, record_path
from ppmarl.runs.sweep import estimate

Row = dict[str, Any]
JOULES_PER_MULTIPLY_ADD = (3.7 + 0.9) * 1e-12
RADIO_METRES = 100
JOULES_PER_BIT = 2 * 50e-9 + 100e-12 * RADIO_METRES**2
_FROM_COORDINATOR = {"Round", "Reply", "SignQuery", "Sums", "Total", "Gradients"}
_BETWEEN_AGENTS = {"Greeting", "Private", "TeamSecret", "Values"}
_OBSERVERS = dict(zip(PARTIES, ("coordinator", "alone", "agent", "collusion"), strict=True))
_CONTROLLED_BY = {
    "coordinator": ("coordinator", "two_time_pad"),
    "teammate": ("teammate",),
    "collusion": ("teammate", "collusion"),
}
_RMSE_VIEWS = {
    "coordinator": ("coordinator",),
    "teammate": ("agent", "messages", "messages_add"),
    "collusion": ("collusion",),
}
_LETTERS = {"o": "observations", "a": "actions", "r": "rewards", "q": "q-values"}
_DESCRIBING = ("settings", "noised", "shortened", "higher_is_better")
_MOUNTING = ("not_measured", "key_opens_uploads")
_RELATIVE = ("update_ms", "training_joules", "decision_joules", "decision_ms")


def compute(folder: Path, request: Request) -> Row:
    stored = {name: read_record(folder, name) for name in request.record_names()}
    records = {
        name: [stored[f"{name}-{seed}"] for seed in request.seeds_of(name)] for name in request.rows
    }
    rows = {name: _row(name, own, request.format) for name, own in records.items()}
    if ENCRYPTED_MADDPG in rows and "not_run" not in rows[ENCRYPTED_MADDPG]:
        borrowed = {key: rows[PLAIN_MADDPG].get(key) for key in ("gains", "gains_margin")}
        rows[ENCRYPTED_MADDPG] |= borrowed
    baseline = rows.get(BASELINE)
    for row in rows.values():
        if "not_run" not in row and baseline and "not_run" not in baseline:
            row |= {f"{key}_ratio": row[key] / baseline[key] for key in _RELATIVE}
            row["plain_operations"] = (
                row["training_multiply_adds"] / baseline["training_multiply_adds"]
            )
            row["encrypted_operations"] = (
                row["encrypted_values"] / baseline["training_multiply_adds"]
            )
    document: Row = {
        "format": request.format,
        "task": request.env,
        "scheme": request.scheme,
        "seeds": request.seeds,
        "quick": request.quick,
        "settings": request.settings,
        "rows": list(rows.values()),
        "differencing": _differencing(records.get(BY_ALGORITHM["ppmarl"], [])),
        "scaling": stored[SCALING]["points"] if SCALING in stored else [],
        "records": {name: digest(record_path(folder, name)) for name in stored},
    }
    if request.format > 1:
        document |= {
            "default": RUN if request.run else BY_ALGORITHM[request.algo],
            "run": request.run and Path(request.run).name,
            "membership": _membership(stored[f"{MEMBERSHIP}-0"]) if not request.run else None,
            **_provenance(list(stored.values())),
        }
    rounded: Row = _rounded(document)
    return rounded


def cells_of(record: State) -> Row:
    """All that this one record puts in a report."""
    if "attacks" in record:
        sizes = {"updates": record["updates"], "rows_per_update": record["rows_per_update"]}
        cells = _figures(record) | sizes | {"bytes": record["bytes"]}
        cells["differencing"] = _differencing([record])
    else:
        cells = _membership(record) if "arms" in record else {}
    kept = ("not_run", "points", "provenance", "scheme_calls", *_DESCRIBING, *_MOUNTING)
    rounded: Row = _rounded(cells | {key: record[key] for key in kept if key in record})
    return rounded


def _provenance(records: list[State]) -> Row:
    """The last record's, and any other code or machine that made an earlier one."""
    last, *earlier = sorted((x["provenance"] for x in records), key=lambda x: x["date"])[::-1]
    others = {repr(x | {"date": ""}): x for x in earlier}
    others.pop(repr(last | {"date": ""}), None)
    return {"provenance": last, "earlier_provenance": list(others.values())}


def _rounded(value: Any) -> Any:
    """To six digits, so that another machine's arithmetic gives the same document."""
    if isinstance(value, dict):
        return {key: x if key == "settings" else _rounded(x) for key, x in value.items()}
    if isinstance(value, list):
        return [_rounded(item) for item in value]
    return float(f"{value:.6g}") if isinstance(value, float) else value


def _row(name: str, records: list[State], version: int) -> Row:
    row: Row = {"approach": name}
    if approach := APPROACHES.get(name):
        row |= {"mode": approach.mode, "private": approach.private, "public": approach.public}
        if version > 2:  # What stays private is measured, and not declared.
            del row["private"]
            row["public"] = re.sub(r"\b[oarq]\b", lambda x: _LETTERS[x[0]], approach.public)
    row["paper"] = approach and approach.printed and approach.printed._asdict()
    row |= dict.fromkeys(("gains", "bytes_per_update", "rmse_coordinator", "rmse_agent"))
    if version > 1:
        row |= {f"{secret}_r2_{party}": None for secret in SECRETS for party in PARTIES}
    for record in records:
        if "not_run" in record:
            return row | {"not_run": record["not_run"]}
    if approach and not records[0]["scheme_calls"]:  # The scheme declares no security.
        row["public"] = row["public"].replace("encrypted", "unencrypted")
    by_seed = [_figures(record) for record in records]
    for key in by_seed[0]:
        row[key], row[f"{key}_margin"] = estimate([x[key] for x in by_seed if key in x])
    if version > 1:
        row |= {key: records[0][key] for key in _DESCRIBING}
        row["inconclusive"] = _inconclusive(row, records[0])
    for record in (x for x in records if "not_measured" in x):
        row["not_measured"] = row.get("not_measured", {}) | record["not_measured"]
        row["key_opens_uploads"] = row.get("key_opens_uploads") or record["key_opens_uploads"]
    for party in row.get("not_measured", ()):
        shares = [f"{secret}_r2_{party}" for secret in (*SECRETS, "observation")]
        row["inconclusive"] = sorted({*row.get("inconclusive", ()), *shares})
        for key in (*shares, *(f"rmse_{view}" for view in _RMSE_VIEWS[party])):
            row[key] = row[f"{key}_margin"] = None
    return row | {
        "rows_per_update": records[0]["rows_per_update"],
        "scheme_calls": records[0]["scheme_calls"],
        "strongest_attacks": {
            view: sorted({record["attacks"][view]["attack"] for record in records})
            for view in records[0]["attacks"]
        },
        "traffic": _traffic(records),
    }


def _inconclusive(row: Row, record: State) -> list[str]:
    """The attacks that had messages to read, failed on them, and failed on a control too."""
    told = record["recipients"] | {"collusion": any(record["recipients"].values())}
    keys = []
    for secret, party in itertools.product((*SECRETS, "observation"), _CONTROLLED_BY):
        # Observations are read from the same columns as rewards, so those controls count too.
        wire = secret if secret in SECRETS else "reward"
        names = [x for x in _CONTROLLED_BY[party] if x in record["controls"]]
        controls = [f"{wire}_control_{name}" for name in names]
        controls += ["observation_control"] * (secret not in SECRETS)
        found = row.get(key := f"{secret}_r2_{party}")
        failed = found is not None and found <= SUCCESS and told[party]
        if failed and any(row.get(control, 0) <= SUCCESS for control in controls):
            keys.append(key)
    return keys


def _leakage(record: State) -> dict[str, float]:
    def observed(view: str) -> float | None:
        attack = record["attacks"][view]
        return r_squared(attack["guess"], attack["blind"], attack["truth"])

    figures = {f"observation_r2_{party}": observed(view) for party, view in _OBSERVERS.items()}
    figures["observation_control"] = observed("pooled")
    for kind, attacks in (("r2", record["secrets"]), ("control", record["controls"])):
        for name, by_secret in attacks.items():
            figures |= {f"{secret}_{kind}_{name}": exposure(x) for secret, x in by_secret.items()}
    guesses = record.get("reward_function", {})
    for name in sorted(guesses.keys() - {"truth"}):
        figures[f"reward_function_{name}"] = correlation(guesses[name], guesses["truth"])
    return {key: value for key, value in figures.items() if value is not None}


def _membership(record: State) -> Row:
    if "not_run" in record:
        return {"not_run": record["not_run"]}
    members = record["members"]
    arms = {
        name: {"auc": area_under_curve(arm["scores"], members), "spent": arm["spent"]}
        for name, arm in record["arms"].items()
    }
    return {
        "arms": arms,
        "conclusive": arms[CONTROL]["auc"] > SUCCESS,
        "chance_margin": chance_margin(members),
        "episodes": int(members.sum()),
        "updates": record["updates"],
    }


def _figures(record: State) -> Row:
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
    if "secrets" in record:
        figures |= {key: record[key] for key in ("steps", "cpu_seconds") if key in record}
        figures["rmse_messages_add"] = max(figures["rmse_alone"] - figures["rmse_agent"], 0.0)
        figures |= _leakage(record)
    return figures


def _joules(multiply_adds: float, sent_bytes: float) -> float:
    return multiply_adds * JOULES_PER_MULTIPLY_ADD + 8 * sent_bytes * JOULES_PER_BIT


def _direction(kind: str) -> str:
    if kind in ("Offer", "Confirm"):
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
