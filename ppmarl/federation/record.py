"""What a process must remember across restarts, beside its checkpoints."""

from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from ppmarl.errors import RunFolderError
from ppmarl.federation.control import Mark
from ppmarl.runs.folder import RECORD, Checkpoint, RunFolder

FORMAT = 1


class Saved(Struct, frozen=True):
    checkpoint: Checkpoint
    epoch: int
    absent: list[int]

    @property
    def mark(self) -> Mark:
        return self.checkpoint.update, self.epoch


class Record(Struct):
    party: str
    run: str = ""
    epoch: int = 0
    """The last one begun. It never goes back, and so neither does a round's number."""
    saved: list[Saved] = []
    """Oldest first."""
    quarantined: dict[str, int] = {}
    under_way: bool = False
    """The run's settings are fixed. For the coordinator: an exchange has ended."""
    finished: bool = False
    format: int = FORMAT

    @property
    def marks(self) -> list[Mark]:
        return [saved.mark for saved in self.saved]


def read_record(path: Path, party: str) -> Record:
    try:
        record = msgspec.json.decode(path.read_bytes(), type=Record)
    except msgspec.DecodeError as error:
        raise RunFolderError(f"{path} is damaged: {error}") from error
    if record.format != FORMAT:
        raise RunFolderError(f"{path} has format {record.format}; this ppmarl reads {FORMAT}")
    if record.party != party:
        raise RunFolderError(f"{path.parent} belongs to {record.party}, not to {party}")
    return record


def party_status(folder: RunFolder) -> dict[str, Any]:
    """What a party's folder adds to a run's status. Any other folder adds nothing."""
    if (party := folder.owner) is None:
        return {}
    record, names = read_record(folder.path / RECORD, party), folder.read_manifest().task.names
    absent = [names[agent] for saved in record.saved[-1:] for agent in saved.absent]
    keys = {"party": party, "run": record.run, "epoch": record.epoch}
    return keys | {"absent": absent, "quarantined": record.quarantined}
