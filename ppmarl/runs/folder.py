"""A run folder: one subfolder a party, and a manifest that names the last whole checkpoint."""

import functools
import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock, Timeout
from msgspec import Struct

from ppmarl.arrays import State
from ppmarl.config import as_stored
from ppmarl.errors import RunFolderError
from ppmarl.privacy.ledger import Allowance, Ledger
from ppmarl.runs.migrations import (
    checkpoint_from_2,
    manifest_from_1,
    manifest_from_2,
    policy_from_1,
)
from ppmarl.simulation.simulator import TaskSpec
from ppmarl.simulation.teams import Teams
from ppmarl.storage import PARTIAL_SUFFIX, Migration, read_state, write_atomically, write_state

FORMAT = 3
CHECKPOINT_FORMAT = 3
POLICY_FORMAT = 3
RECORD, SITES = "federation.json", "sites"
"""In a party's own folder, and in a rehearsal's."""
GAIN_FILE = "gain.json"
"""In an agent's own folder, if it has a floor."""
_MANIFEST, _LOCK = "run.json", ".lock"
_ARGUMENTS, _SUMMARY, _PRIVATE_SCORES = "task.json", "summary.json", "score.json"
_GLANCE_SECONDS = 0.2  # Longer than `in_use` holds the lock.


class Checkpoint(Struct, frozen=True):
    update: int
    cpu_seconds: float
    meter: State


class Manifest(Struct, frozen=True):
    config: dict[str, Any]
    """Every setting. Its `env_args` are only those that the task calls public."""
    task: TaskSpec
    teams: Teams
    allowances: dict[str, Allowance]
    checkpoint: Checkpoint | None = None
    format: int = FORMAT
    inherited: tuple[str, ...] = ()
    """The agents whose networks came from an earlier run."""
    acts_as: str | None = None
    """A built-in algorithm whose actors are the same, for opening a policy without its own."""


@contextmanager
def exclusively(folder: Path) -> Iterator[None]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / _LOCK).acquire(timeout=_GLANCE_SECONDS)
    except Timeout:
        raise RunFolderError(f"another process is working in {folder}") from None
    except OSError as error:
        raise RunFolderError(f"cannot use {folder} as a folder: {error}") from error
    with lock:
        yield


def holds_other_files(folder: Path, first_file: str) -> bool:
    """Anything but what macOS leaves, or a kill before `first_file` was written."""
    names = {path.name for path in folder.glob("*") if not path.name.startswith("._")}
    return bool(names - {_LOCK, ".DS_Store", first_file + PARTIAL_SUFFIX})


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

    @property
    def in_use(self) -> bool:
        """A process has claimed it. Asking changes no file."""
        import fcntl

        try:
            with (self.path / _LOCK).open("rb") as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except (BlockingIOError, FileNotFoundError, NotADirectoryError) as error:
            return isinstance(error, BlockingIOError)
        return False

    @property
    def finished(self) -> bool:
        return (self.path / _SUMMARY).exists()

    def drop_summary(self) -> None:
        (self.path / _SUMMARY).unlink(missing_ok=True)

    @property
    def owner(self) -> str | None:
        """The one party whose files it holds, if it is a federation's."""
        if not (path := self.path / RECORD).exists():
            return None
        try:
            return str(json.loads(path.read_bytes())["party"])
        except (ValueError, KeyError, TypeError) as error:
            raise RunFolderError(f"{path} is damaged: {error!r}") from error

    def read_manifest(self) -> Manifest:
        path = self.path / _MANIFEST
        if not self.holds_run:
            raise RunFolderError(f"{self.path} is not a run folder: it has no {_MANIFEST}")
        try:
            stored = msgspec.json.decode(path.read_bytes(), type=dict[str, Any])
            if (found := stored["format"]) not in (1, 2, FORMAT):
                raise RunFolderError(f"{path} has format {found}; this ppmarl reads up to {FORMAT}")
            stored = manifest_from_1(stored) if found == 1 else stored
            stored = manifest_from_2(stored) if found <= 2 else stored
            manifest = msgspec.convert(stored | {"format": FORMAT}, Manifest)
            if missing := {"algo", "env_args", "eval_episodes"} - manifest.config.keys():
                raise KeyError(min(missing))
        except (
            OSError,
            msgspec.DecodeError,
            msgspec.ValidationError,
            KeyError,
            TypeError,
        ) as error:
            raise RunFolderError(f"{path} is damaged: {error!r}") from error
        return manifest

    def read_arguments(self) -> dict[str, Any]:
        """The task's, from its owner's folder. Without that, only the public ones are known."""
        for path in self.path.glob(f"*/{_ARGUMENTS}"):
            try:
                return msgspec.json.decode(path.read_bytes(), type=dict[str, Any])
            except (OSError, msgspec.DecodeError) as error:
                raise RunFolderError(f"cannot read {path}: {error}") from error
        return dict(self.read_manifest().config["env_args"])

    def write_arguments(self, owner: str, arguments: Mapping[str, Any]) -> None:
        self.of_party(owner)
        self.write_json(f"{owner}/{_ARGUMENTS}", as_stored(arguments), private=True)

    def open_run(self, manifest: Manifest, owner: str, arguments: Mapping[str, Any]) -> None:
        """A new folder needs its manifest first. An old manifest may hold the only arguments."""
        if not self.holds_run:
            self.write_manifest(manifest)
        self.write_arguments(owner, arguments)
        self.write_manifest(manifest)

    def write_summary(self, summary: State, owner: str, private_keys: Collection[str]) -> None:
        if private := {key: summary[key] for key in private_keys if key in summary}:
            self.write_json(f"{owner}/{_PRIVATE_SCORES}", private, private=True)
        self.write_json(_SUMMARY, {key: x for key, x in summary.items() if key not in private})

    def read_summary(self) -> State:
        """With the scores that only the task's owner keeps, where they are here."""
        paths = [self.path / _SUMMARY, *self.path.glob(f"*/{_PRIVATE_SCORES}")]
        return {key: x for path in paths for key, x in json.loads(path.read_bytes()).items()}

    def write_manifest(self, manifest: Manifest) -> None:
        self.write_json(_MANIFEST, manifest)

    def write_json(self, name: str, content: Any, *, private: bool = False) -> None:
        text = msgspec.json.format(msgspec.json.encode(content)) + b"\n"
        write_atomically(self.path / name, text, private=private)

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

    def read_checkpoint(self, party: str, update: int, from_1: Migration) -> State:
        path = self._checkpoint_path(party, update)
        earlier = {1: lambda state: checkpoint_from_2(from_1(state)), 2: checkpoint_from_2}
        return read_state(path, "checkpoint", CHECKPOINT_FORMAT, earlier)

    def _policy_path(self, party: str, best: bool) -> Path:
        return self.path / party / ("best.safetensors" if best else "policy.safetensors")

    def write_policy(self, party: str, policy: State, *, best: bool = False) -> None:
        write_state(self._policy_path(party, best), "policy", POLICY_FORMAT, policy)

    def read_policy(self, party: str, *, best: bool = False) -> State:
        if not (path := self._policy_path(party, best)).exists() and best:
            raise RunFolderError(f"{self.path} kept no best policy; train with eval_every for one")
        earlier: dict[int, Migration] = {1: policy_from_1, 2: dict}
        return {"masked": False} | read_state(path, "policy", POLICY_FORMAT, earlier)
