"""What processes say to each other around the protocol: meeting, starting and ending."""

from typing import Any

import msgspec
from msgspec import Struct, msgpack

from ppmarl.errors import PeerError
from ppmarl.simulation.simulator import TaskSpec

Mark = tuple[int, int]
"""A checkpoint: its update, and the epoch that made it."""
_MAGIC = b"PPMC"
_LARGEST = 1 << 24


class Control(Struct, tag=True, frozen=True):
    pass


class Welcome(Control, frozen=True):
    """World to agent."""

    marks: list[Mark]


class Hello(Control, frozen=True):
    """Agent to coordinator."""

    run: str
    marks: list[Mark]
    """Those that its world holds too."""
    own_task: TaskSpec | None
    logged_episodes: int
    samples_spent: int
    quarantined: dict[int, int] = {}
    """Those whom its ledger says were put out, and for which round."""
    inherits: bool = False
    """It would start with the networks of an earlier run."""
    min_members: int = 0
    """Its owner's, so that the coordinator waits for as many."""


class Start(Control, frozen=True):
    """Coordinator to agent, and from there to the world."""

    run: str
    epoch: int
    mark: Mark | None
    absent: list[int]
    last_update: int
    task: TaskSpec
    settings: dict[str, Any]
    """Its `env_args` are the task's public ones, which the task's own networks may read."""
    inherited: tuple[str, ...] = ()
    """The agents whose networks come from an earlier run."""


class Sealed(Control, frozen=True):
    """Agent to teammate, by way of the coordinator."""

    sender: str
    recipient: str
    box: bytes
    signature: bytes


class Done(Control, frozen=True):
    """Agent to coordinator: its last checkpoint is on disk, and the world has its score."""


class Finished(Control, frozen=True):
    """Coordinator to agent, and from there to the world: everyone was done."""


class Leaving(Control, frozen=True):
    reason: str


_DECODER = msgpack.Decoder(Welcome | Hello | Start | Sealed | Done | Finished | Leaving)


def write_control(message: Control) -> bytes:
    return _MAGIC + msgpack.encode(message)


def read_control(sender: str, data: bytes) -> Control | None:
    """None for anything else, which should be a frame."""
    if not data.startswith(_MAGIC):
        return None
    if len(data) > _LARGEST:
        raise PeerError(sender, f"it is oversized, at {len(data)} bytes")
    try:
        message: Control = _DECODER.decode(memoryview(data)[len(_MAGIC) :])
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise PeerError(sender, f"it is malformed: {error}") from error
    return message
