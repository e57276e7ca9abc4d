"""What an audit stores: its request, and the raw measurements that every cell comes from."""

import hashlib
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from ppmarl.arrays import State
from ppmarl.audit.approaches import APPROACHES, ENCRYPTED_MADDPG, RUN
from ppmarl.errors import RunFolderError
from ppmarl.storage import read_state, write_state

FORMAT = 3
REQUEST_FILE, REPORT_FILE = "request.json", "audit.json"
SCALING, MEMBERSHIP = "scaling", "membership"


class Request(Struct, frozen=True):
    """The defaults are what format 1 implies."""

    env: str
    scheme: str
    seeds: int
    quick: bool
    settings: dict[str, Any]
    format: int = FORMAT
    rows: tuple[str, ...] = tuple(APPROACHES)[:9]
    algo: str = "ppmarl"
    """The task's default."""
    steps: int | None = None
    """A quick audit's budget for each row."""
    whole: tuple[str, ...] = ()
    """The rows that the budget does not cut short."""
    run: str | None = None
    """For the audit of one run: its folder, from the audit's."""
    run_digest: str | None = None

    def seeds_of(self, name: str) -> range:
        return range(1 if name in (ENCRYPTED_MADDPG, MEMBERSHIP) else self.seeds)

    def jobs(self) -> dict[str, tuple[str, int]]:
        """By its record's name, each row or study and its seed."""
        names = [*self.rows, *[MEMBERSHIP] * (self.format > 1 and not self.run)]
        return {f"{name}-{seed}": (name, seed) for name in names for seed in self.seeds_of(name)}

    def record_names(self) -> list[str]:
        return [*self.jobs(), *[SCALING] * (not self.run)]

    def run_folder(self, folder: Path, record: str) -> Path:
        return folder / self.run if self.run else folder / "runs" / record


def read_request(folder: Path) -> Request:
    path = folder / REQUEST_FILE
    try:
        request = msgspec.json.decode(path.read_bytes(), type=Request)
    except (OSError, msgspec.DecodeError) as error:
        raise RunFolderError(f"{folder} is not an audit's folder: {error}") from error
    if request.format not in range(1, FORMAT + 1):
        raise RunFolderError(
            f"{path} has format {request.format}; this ppmarl reads up to {FORMAT}"
        )
    if unknown := set(request.rows) - {*APPROACHES, RUN}:
        raise RunFolderError(f"{path} names a row that no audit has: {min(unknown)!r}")
    return request


def record_path(folder: Path, name: str) -> Path:
    return folder / "records" / f"{name}.safetensors"


def has_records(folder: Path) -> bool:
    return any(folder.glob("records/*.safetensors"))


def write_record(folder: Path, name: str, record: State) -> None:
    write_state(record_path(folder, name), "audit record", FORMAT, record)


def read_record(folder: Path, name: str) -> State:
    """Each format only added to what a record holds."""
    return read_state(record_path(folder, name), "audit record", FORMAT, {1: dict, 2: dict})


def digest(*paths: Path) -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


def run_digest(run: Path) -> str:
    """Of a run's settings and checkpoints, which are what an audit attacks."""
    return digest(run / "run.json", *sorted(run.glob("*/checkpoint-*.safetensors")))
