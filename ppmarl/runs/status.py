"""How far a run has come, from its folder alone. It changes no file, so it is safe at any time."""

import json
from datetime import UTC, datetime
from typing import Any

from ppmarl.privacy.incidents import describe
from ppmarl.privacy.ledger import Ledger
from ppmarl.protocol.party import WORLD
from ppmarl.protocol.session import agent_address
from ppmarl.runs.folder import GAIN_FILE, RunFolder
from ppmarl.runs.metrics import latest_losses, read_curve
from ppmarl.runs.quality import GAIN, GAIN_ERROR


def run_status(folder: RunFolder) -> dict[str, Any]:
    running = folder.in_use
    if running and not folder.holds_run:
        return {"state": "waiting"}
    manifest = folder.read_manifest()
    names, saved = manifest.task.names, manifest.checkpoint.update if manifest.checkpoint else 0
    summary = folder.read_summary() if folder.finished else {}
    curve = folder.path / (folder.owner or WORLD) / "metrics.csv"
    updates = read_curve(curve.parent, "update")[0]
    here = {x: agent_address(n) for n, x in enumerate(names)}
    here = {name: x for name, x in here.items() if (folder.path / x / "ledger.json").exists()}
    ledgers = {name: folder.open_ledger(address, manifest) for name, address in here.items()}
    return {
        "state": "running" if running else "finished" if summary else "stopped",
        "task": manifest.task.name,
        "algo": manifest.config["algo"],
        "update": summary.get("updates", max(updates, default=saved) if running else saved),
        "updates": manifest.config.get("updates"),
        "checkpoint": saved,
        "last_progress": _timestamp(curve.stat().st_mtime) if updates else None,
        "score": summary.get("score"),
        "inherited": list(manifest.inherited),
        "spent": {name: _spent(ledger) for name, ledger in ledgers.items() if ledger.allowances},
        "incidents": describe([x for each in ledgers.values() for x in each.incidents], names),
        GAIN: log_gains(folder),
        "standings": standings(folder),
    }


def standings(folder: RunFolder) -> dict[str, dict[str, float | None]]:
    """The floor, gain and any settlement of each agent here that has a floor."""
    names = folder.read_manifest().task.names
    paths = {x: folder.path / agent_address(n) / GAIN_FILE for n, x in enumerate(names)}
    return {name: json.loads(path.read_bytes()) for name, path in paths.items() if path.exists()}


def log_gains(folder: RunFolder) -> dict[str, dict[str, float]]:
    """The latest estimate by each agent that trains on logs in this folder."""
    task, gains = folder.read_manifest().task, {}
    for index, name in enumerate(task.names if task.logged_steps else ()):
        if GAIN_ERROR in (losses := latest_losses(folder.path / agent_address(index))):
            gains[name] = {"mean": losses[GAIN], "error": losses[GAIN_ERROR]}
    return gains


def _spent(ledger: Ledger) -> dict[str, dict[str, float]]:
    return {
        name: dict(zip(("epsilon", "delta"), ledger.cost(name, uses), strict=True))
        | {"uses": uses, "limit": ledger.allowances[name].limit}
        for name, uses in ledger.uses.items()
    }


def _timestamp(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%SZ}"
