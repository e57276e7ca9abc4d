"""What an audit stores: its request, and the raw measurements that every cell comes from."""

import hashlib
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from ppmarl.arrays import State
from ppmarl.audit.approaches import APPROACHES, ENCRYPTED_MADDPG
from ppmarl.errors import RunFolderError
from ppmarl.storage import read_state, write_state

FORMAT = 1
REQUEST_FILE = "request.json"
SCALING = "scaling"


class Request(Struct, frozen=True):
    env: str
    scheme: str
    seeds: int
    quick: bool
    settings: dict[str, Any]
    format: int = FORMAT

    def seeds_of(self, approach: str) -> range:
        return range(1 if approach == ENCRYPTED_MADDPG else self.seeds)

    def record_names(self) -> list[str]:
        return [*(f"{name}-{seed}" for name in APPROACHES for seed in self.seeds_of(name)), SCALING]


def read_request(folder: Path) -> Request:
    path = folder / REQUEST_FILE
    try:
        request = msgspec.json.decode(path.read_bytes(), type=Request)
    except (OSError, msgspec.DecodeError) as error:
        raise RunFolderError(f"{folder} is not an audit's folder: {error}") from error
    if request.format != FORMAT:
        raise RunFolderError(f"{path} has format {request.format}; this ppmarl reads {FORMAT}")
    return request


def record_path(folder: Path, name: str) -> Path:
    return folder / "records" / f"{name}.safetensors"


def write_record(folder: Path, name: str, record: State) -> None:
    write_state(record_path(folder, name), "audit record", FORMAT, record)


def read_record(folder: Path, name: str) -> State:
    return read_state(record_path(folder, name), "audit record", FORMAT)


def digests(folder: Path, request: Request) -> dict[str, str]:
    return {
        name: hashlib.sha256(record_path(folder, name).read_bytes()).hexdigest()
        for name in request.record_names()
    }
