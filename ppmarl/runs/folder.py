"""A run folder: one subfolder a party, and a manifest that names the last whole checkpoint."""

import functools
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock, Timeout
from msgspec import Struct

from ppmarl.arrays import State
from ppmarl.config import Config
from ppmarl.errors import RunFolderError
from ppmarl.privacy.ledger import Allowance, Ledger
from ppmarl.simulation.simulator import TaskSpec
from ppmarl.simulation.teams import Teams
from ppmarl.storage import PARTIAL_SUFFIX, read_state, write_atomically, write_state

FORMAT = 1
CHECKPOINT_FORMAT = 1
POLICY_FORMAT = 1
_MANIFEST, _LOCK = "run.json", ".lock"


class Checkpoint(Struct, frozen=True):
    update: int
    cpu_seconds: float
    meter: State


class Manifest(Struct, frozen=True):
    config: Config
    task: TaskSpec
    teams: Teams
    allowances: dict[str, Allowance]
    checkpoint: Checkpoint | None = None
    format: int = FORMAT


class _Version(Struct):
    format: int


@contextmanager
def exclusively(folder: Path) -> Iterator[None]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / _LOCK).acquire(blocking=False)
    except Timeout:
        raise RunFolderError(f"another process is working in {folder}") from None
    except OSError as error:
        raise RunFolderError(f"cannot use {folder} as a folder: {error}") from error
    with lock:
        yield


def holds_other_files(folder: Path, first_file: str) -> bool:
    """Anything but what a kill could leave before `first_file` was written."""
    return bool({path.name for path in folder.glob("*")} - {_LOCK, first_file + PARTIAL_SUFFIX})


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)

    @contextmanager
    def claimed(self, *, resume: bool) -> Iterator[None]:
        """Hold the folder for one process. Nothing in it is ever replaced, except by resuming."""
        self._check_free(resume)
        with exclusively(self.path):
            self._check_free(resume)
            yield

    def _check_free(self, resume: bool) -> None:
        if self.holds_run:
            if not resume:
                raise RunFolderError(
                    f"{self.path} already holds a run; add --resume, or choose another --out"
                )
        elif holds_other_files(self.path, _MANIFEST):
            raise RunFolderError(f"{self.path} is not empty and holds no run; choose another --out")

    @property
    def holds_run(self) -> bool:
        return (self.path / _MANIFEST).exists()

    def read_manifest(self) -> Manifest:
        path = self.path / _MANIFEST
        if not self.holds_run:
            raise RunFolderError(f"{self.path} is not a run folder: it has no {_MANIFEST}")
        try:
            data = path.read_bytes()
            if (found := msgspec.json.decode(data, type=_Version).format) != FORMAT:
                raise RunFolderError(
                    f"{path} has format {found}; this ppmarl reads format {FORMAT}"
                )
            return msgspec.json.decode(data, type=Manifest)
        except (OSError, msgspec.DecodeError) as error:
            raise RunFolderError(f"{path} is damaged: {error}") from error

    def write_manifest(self, manifest: Manifest) -> None:
        self.write_json(_MANIFEST, manifest)

    def write_json(self, name: str, content: Any) -> None:
        write_atomically(
            self.path / name, msgspec.json.format(msgspec.json.encode(content)) + b"\n"
        )

    def of_party(self, party: str) -> Path:
        """Only its owner may read a party's folder, as checkpoints hold raw experience."""
        path = self.path / party
        path.mkdir(mode=0o700, exist_ok=True)
        return path

    def open_ledger(self, party: str, manifest: Manifest) -> Ledger:
        """Nothing is written until the ledger is charged or saved."""
        path = self.path / party / "ledger.json"
        ledger = Ledger(manifest.allowances, functools.partial(write_atomically, path))
        if path.exists():
            ledger.restore(path.read_bytes())
        elif manifest.checkpoint:
            raise RunFolderError(f"{path} is missing, so what {party} has spent is unknown")
        return ledger

    def _checkpoint_path(self, party: str, update: int) -> Path:
        return self.path / party / f"checkpoint-{update}.safetensors"

    def commit(self, manifest: Manifest, update: int, states: Mapping[str, State]) -> None:
        """The manifest switches to the new files only once all of them are on disk."""
        for party, state in states.items():
            write_state(
                self._checkpoint_path(party, update), "checkpoint", CHECKPOINT_FORMAT, state
            )
        self.write_manifest(manifest)

    def drop_other_checkpoints(self, parties: Iterable[str], updates: list[int]) -> None:
        for party in parties:
            kept = [self._checkpoint_path(party, update) for update in updates]
            for path in (self.path / party).glob("checkpoint-*.safetensors*"):
                if path not in kept:
                    path.unlink()

    def read_checkpoint(self, party: str, update: int) -> State:
        return read_state(self._checkpoint_path(party, update), "checkpoint", CHECKPOINT_FORMAT)

    def write_policy(self, party: str, weights: State) -> None:
        write_state(self.path / party / "policy.safetensors", "policy", POLICY_FORMAT, weights)

    def read_policy(self, party: str) -> State:
        return read_state(self.path / party / "policy.safetensors", "policy", POLICY_FORMAT)
