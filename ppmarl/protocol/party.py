"""The machinery under every party: check each frame at the door, then resume the protocol.

A protocol is written as a generator that reads from top to bottom, and yields whom it waits for.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeVar

from ppmarl.arrays import Array, State
from ppmarl.errors import PeerError, SchemeError
from ppmarl.protocol.messages import MESSAGES, EvaluationKey, Message
from ppmarl.protocol.observer import Observer
from ppmarl.protocol.wire import Envelope, Frame, Kinds, read_frame, write_frame

Result = TypeVar("Result")
Script = Generator[Any, None, Result]
"""A generator that suspends while it waits for a message. Call one with `yield from`."""
Expected = TypeVar("Expected", bound=Message)
COORDINATOR, WORLD = "coordinator", "world"
_MOST_WAITING = 4


class Party:
    def __init__(self, name: str, peers: Sequence[str], kinds: Kinds = MESSAGES) -> None:
        self.name, self._kinds = name, kinds
        self.round_id = 0
        self.round_offset = 0
        """Added to the round on the wire, so that going back to a checkpoint repeats none."""
        self.absent: set[int] = set()
        """The agents that it goes on without."""
        self.waiting_for: str | None = None
        self.learning: AbstractContextManager[object] = nullcontext()
        """Entered around work on networks, so that a driver can time the exchange apart."""
        self.observer = Observer()
        self.key_ids: dict[str, bytes] = {}
        self.beside: set[str] = set()
        """Peers in this process that take its messages as they are: the world, or its agents."""
        self._peers = set(peers)
        self._inbox: defaultdict[str, deque[Frame]] = defaultdict(deque)
        self._outbox: list[Envelope] = []
        self._sent: Counter[str] = Counter()
        self._received: Counter[str] = Counter()
        self._script: Script[None] | None = None

    def set_up(self) -> Script[None]:
        yield from ()

    def collect(self, steps: int) -> Script[None]:
        """This party's part in `steps` steps of the task."""
        yield from ()

    def run_round(self, round_id: int) -> Script[None]:
        """This party's part in one exchange."""
        yield from ()

    def state_dict(self) -> State:
        return {"round": self.round_id}

    def load_state_dict(self, state: State) -> None:
        self.round_id = state["round"]

    def start(self, script: Script[None]) -> list[Envelope]:
        if self._script is not None:
            raise RuntimeError(f"{self.name} is in the middle of a protocol")
        self._script = script
        return self._run()

    def receive(self, sender: str, data: bytes) -> list[Envelope]:
        """`sender` is who the link says it is. A frame refused at the door changes nothing."""
        return self.accept(sender, read_frame(sender, data, self._kinds))

    def accept(self, sender: str, frame: Frame) -> list[Envelope]:
        if sender not in self._peers or (frame.sender, frame.recipient) != (sender, self.name):
            raise PeerError(
                sender, f"{self.name} takes none from {frame.sender} to {frame.recipient}"
            )
        due = self._received[sender]
        if frame.sequence != due:
            fault = "replayed" if frame.sequence < due else "out of order"
            raise PeerError(sender, f"it is {fault}: number {frame.sequence}, where {due} is due")
        brings_key = isinstance(frame.message, EvaluationKey)
        if not brings_key and frame.key_id != self.key_ids.get(sender, b""):
            raise PeerError(sender, "it was made under a foreign key")
        if len(self._inbox[sender]) >= _MOST_WAITING:
            raise PeerError(sender, "too many are waiting to be read")
        self._received[sender] += 1
        self._inbox[sender].append(frame)
        return self._run()

    def _run(self) -> list[Envelope]:
        script, self._script, self.waiting_for = self._script, None, None
        if script:  # One that raises is over.
            self.waiting_for = next(script, None)
            self._script = script if self.waiting_for else None
        sent, self._outbox = self._outbox, []
        return sent

    def send(self, recipient: str, message: Message) -> None:
        key_id, sequence = self.key_ids.get(recipient, b""), self._sent[recipient]
        self._sent[recipient] += 1
        round_id = self.round_offset + self.round_id
        frame = Frame(self.name, recipient, key_id, round_id, sequence, message)
        content = (b"", frame) if recipient in self.beside else (write_frame(frame), None)
        self._outbox.append(Envelope(self.name, recipient, type(message).__name__, *content))

    def coming(self, sender: str) -> Script[Message]:
        """The sender's next message, which stays to be read."""
        while not self._inbox[sender]:
            yield sender
        return self._inbox[sender][0].message

    def expect(self, kind: type[Expected], sender: str) -> Script[Expected]:
        yield from self.coming(sender)
        frame, due = self._inbox[sender].popleft(), self.round_offset + self.round_id
        if not isinstance(frame.message, kind):
            raise PeerError(sender, f"it is {type(frame.message).__name__}, not {kind.__name__}")
        if WORLD not in (sender, self.name) and frame.round_id != due:
            raise PeerError(sender, f"it is for round {frame.round_id}, not {due}")
        return frame.message

    def expect_all(self, kind: type[Expected], senders: Sequence[str]) -> Script[list[Expected]]:
        messages = []
        for sender in senders:
            messages.append((yield from self.expect(kind, sender)))
        return messages


@contextmanager
def blaming(sender: str) -> Iterator[None]:
    """Name the sender of a ciphertext that the scheme refuses."""
    try:
        yield
    except SchemeError as error:
        raise PeerError(sender, str(error)) from error


def check_shapes(sender: str, arrays: Sequence[Array], shapes: Sequence[tuple[Any, ...]]) -> None:
    if (found := [array.shape for array in arrays]) != list(shapes):
        raise PeerError(sender, f"its arrays have shapes {found}, not {list(shapes)}")
