"""Files that are whole or absent, whenever the process dies."""

import functools
import json
import os
import time
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from ppmarl.arrays import Array, State
from ppmarl.errors import RunFolderError

Migration = Callable[[State], State]
PARTIAL_SUFFIX = ".partial"
_ARRAY = "$array"


def fresh_folder(name: str) -> Path:
    """A path under runs/ that no other command will choose."""
    return Path("runs", f"{name}-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}")


def write_atomically(path: Path, data: bytes, *, private: bool = False) -> None:
    """A `private` file can be read by its owner alone, from its first byte on."""
    partial = path.with_name(path.name + PARTIAL_SUFFIX)
    try:
        partial.unlink(missing_ok=True)
        opener = functools.partial(os.open, mode=0o600 if private else 0o666)
        with open(partial, "wb", opener=opener) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise RunFolderError(f"cannot write {path}: {error.strerror}") from error
    partial.replace(path)
    if os.name == "posix":  # The rename itself must outlive a power cut, for a ledger's sake.
        folder = os.open(path.parent, os.O_RDONLY)
        os.fsync(folder)
        os.close(folder)


def _checksum(outline: str, arrays: Mapping[str, Array]) -> str:
    total = zlib.crc32(outline.encode())
    for name in sorted(arrays):
        total = zlib.crc32(arrays[name].reshape(-1).view(np.uint8).data, total)
    return f"{total:08x}"


def write_state(path: Path, kind: str, version: int, state: State) -> None:
    """A private safetensors file: arrays named by their path, and the rest as JSON."""
    arrays = {}

    def outline(value: Any, name: str) -> Any:
        if isinstance(value, dict):
            return {key: outline(item, f"{name}/{key}") for key, item in value.items()}
        if isinstance(value, np.ndarray):
            arrays[name[1:]] = np.asarray(value, order="C")
            return {_ARRAY: name[1:]}
        return value

    text = json.dumps(outline(state, ""))
    header = {"kind": kind, "format": str(version), "state": text, "crc32": _checksum(text, arrays)}
    write_atomically(path, save(arrays, header), private=True)


def read_state(
    path: Path, kind: str, version: int, migrations: Mapping[int, Migration] | None = None
) -> State:
    """`migrations` bring each earlier format up to `version`."""
    readers = {str(old): migrate for old, migrate in (migrations or {}).items()}
    try:
        with safe_open(path, "numpy") as file:
            header = file.metadata() or {}
            if header.get("kind") != kind or header.get("format") not in (str(version), *readers):
                raise RunFolderError(f"{path} is not a ppmarl {kind} of format {version}")
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        # Files written by 0.2.0 have no checksum.
        if header.get("crc32") not in (None, _checksum(header["state"], arrays)):
            raise RunFolderError(f"{path} is damaged: its checksum is wrong")
        state: State = json.loads(
            header["state"], object_hook=lambda x: arrays[x[_ARRAY]] if _ARRAY in x else x
        )
        return readers[header["format"]](state) if header["format"] in readers else state
    except (OSError, SafetensorError, ValueError, KeyError) as error:
        raise RunFolderError(f"cannot read {path}: {error}") from error


def read_outline(path: Path) -> State:
    """A state as it was stored, in any format, without its arrays."""
    try:
        with safe_open(path, "numpy") as file:
            return dict(json.loads(file.metadata()["state"]))
    except (OSError, SafetensorError, ValueError, KeyError, TypeError) as error:
        raise RunFolderError(f"cannot read {path}: {error}") from error
