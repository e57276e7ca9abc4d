"""Files that are whole or absent, whenever the process dies."""

import json
import os
import time
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from ppmarl.arrays import State
from ppmarl.errors import RunFolderError

PARTIAL_SUFFIX = ".partial"
_ARRAY = "$array"


def fresh_folder(name: str) -> Path:
    """A path under runs/ that no other command will choose."""
    return Path("runs", f"{name}-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}")


def write_atomically(path: Path, data: bytes) -> None:
    partial = path.with_name(path.name + PARTIAL_SUFFIX)
    with partial.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)
    if os.name == "posix":  # The rename itself must outlive a power cut, for a ledger's sake.
        folder = os.open(path.parent, os.O_RDONLY)
        os.fsync(folder)
        os.close(folder)


def write_state(path: Path, kind: str, version: int, state: State) -> None:
    """A safetensors file. Arrays are named by their path; the rest is JSON in the header."""
    arrays = {}

    def outline(value: Any, name: str) -> Any:
        if isinstance(value, dict):
            return {key: outline(item, f"{name}/{key}") for key, item in value.items()}
        if isinstance(value, np.ndarray):
            arrays[name[1:]] = np.asarray(value, order="C")
            return {_ARRAY: name[1:]}
        return value

    header = {"kind": kind, "format": str(version), "state": json.dumps(outline(state, ""))}
    write_atomically(path, save(arrays, header))


def read_state(path: Path, kind: str, version: int) -> State:
    try:
        with safe_open(path, "numpy") as file:
            header = file.metadata() or {}
            if (header.get("kind"), header.get("format")) != (kind, str(version)):
                raise RunFolderError(f"{path} is not a ppmarl {kind} of format {version}")
            state: State = json.loads(
                header["state"],
                object_hook=lambda x: file.get_tensor(x[_ARRAY]) if _ARRAY in x else x,
            )
    except (OSError, SafetensorError, ValueError, KeyError) as error:
        raise RunFolderError(f"cannot read {path}: {error}") from error
    return state
