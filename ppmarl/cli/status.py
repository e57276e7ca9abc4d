"""`ppmarl status`."""

from typing import Any

from ppmarl.cli.output import JsonFlag, print_result
from ppmarl.cli.runs import Folder, gain_rows, standing_rows


def status(folder: Folder, as_json: JsonFlag = False) -> None:
    """Say how far a run has come, and what privacy it has spent. It may still be running."""
    from ppmarl.federation.record import party_status
    from ppmarl.runs.folder import RunFolder
    from ppmarl.runs.status import run_status

    found = run_status(run := RunFolder(folder)) | party_status(run)
    print_result(as_json, found, None, [row for row in _rows(found) if row[1] not in (None, "")])


def _rows(found: dict[str, Any]) -> list[tuple[str, Any]]:
    if found["state"] == "waiting":
        return [("State", "waiting for its first session")]
    spent = [
        (f"Spent by {agent}", f"epsilon {x['epsilon']:.3g}, delta {x['delta']:.2g}, on dp {name}")
        for agent, budgets in found["spent"].items()
        for name, x in budgets.items()
    ]
    return [
        ("State", found["state"]),
        ("Party", found.get("party")),
        ("Training", f"{found['algo']} on {found['task']}"),
        ("Update", f"{found['update']} of {found['updates']}, saved at {found['checkpoint']}"),
        ("Last progress", found["last_progress"]),
        ("Epoch", found.get("epoch")),
        ("Absent", ", ".join(found.get("absent", ()))),
        ("Quarantined", ", ".join(found.get("quarantined", ()))),
        ("From an earlier run", ", ".join(found["inherited"])),
        ("Score", None if found["score"] is None else f"{found['score']:.4g}"),
        *gain_rows(found["log_gain"]),
        *standing_rows(found["standings"]),
        *spent,
        *(("Incident", x) for x in found["incidents"]),
    ]
