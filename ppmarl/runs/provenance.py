"""What made a result: the code, date, machine and libraries. It names no host or user."""

import functools
import json
import os
import platform
import re
import subprocess
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil

import ppmarl

_LIBRARIES = (
    "cryptography", "dp-accounting", "gymnasium", "numpy", "opacus", "opendp", "pettingzoo",
    "scipy", "sf-heu", "tenseal", "torch",
)  # fmt: skip
"""Those that can change a score or a guarantee."""


def provenance() -> dict[str, Any]:
    return {
        "version": ppmarl.__version__,
        "commit": _commit(Path(ppmarl.__file__).parent.parent),
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "machine": {
            "system": f"{platform.system()} {platform.machine()}",
            "processor": _processor(),
            "cores": os.cpu_count(),
            "memory_gb": round(psutil.virtual_memory().total / 1e9),
        },
        "libraries": {"python": platform.python_version(), **_libraries()},
    }


@functools.cache
def _commit(root: Path) -> str | None:
    """Of a clone at `root`, marked if it has been edited, or else the one that pip installed."""
    try:
        # A repository further up would be the user's, around their virtual environment.
        if not (root / ".git").exists():
            source = json.loads(metadata.distribution("ppmarl").read_text("direct_url.json") or "")
            return str(source["vcs_info"]["commit_id"])
        command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "ppmarl"]
        status = subprocess.check_output(command, cwd=root, stderr=subprocess.DEVNULL, timeout=10)
    except (OSError, ValueError, KeyError, ImportError, subprocess.SubprocessError):
        return None
    commit = re.search(rb"^# branch.oid (\w+)", status, re.MULTILINE)
    edited = re.search(rb"^[^#]", status, re.MULTILINE)
    return commit[1].decode() + "-dirty" * bool(edited) if commit else None


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    return model[1] if model else platform.processor() or "unknown"


@functools.cache
def _libraries() -> dict[str, str]:
    return {
        name: x.version for name in _LIBRARIES for x in [*metadata.distributions(name=name)][:1]
    }
