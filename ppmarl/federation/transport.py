"""One epoch's links, as the driver uses them."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import cast

from ppmarl.errors import PeerError
from ppmarl.federation.control import Control, Done, Leaving, Sealed, read_control
from ppmarl.federation.faults import FederationError, Setback
from ppmarl.federation.links import Connection, Event, Listener, Switchboard
from ppmarl.federation.sealing import Sealer
from ppmarl.protocol.party import COORDINATOR
from ppmarl.protocol.wire import Envelope, kind_of


def content_of(event: Event) -> Control | bytes:
    """A control message or a frame. Raises if the peer has gone instead."""
    link = event.link
    if not isinstance(event.content, bytes):
        if link.refused:
            raise FederationError(f"no place at the {link.peer}: {link.cause}")
        raise Setback(f"no link to {link.peer}: {link.cause}")
    message = read_control(link.peer, event.content)
    if isinstance(message, Leaving):
        raise Setback(f"{link.peer} left: {message.reason[:500]!r}")
    return message or event.content


def out_of_turn(sender: str, message: Control | bytes) -> PeerError:
    kind = kind_of(sender, message) if isinstance(message, bytes) else type(message).__name__
    return PeerError(sender, f"{kind[:40]!r} is out of turn")


class Transport:
    def __init__(
        self,
        board: Switchboard,
        links: Collection[Connection],
        silence: float,
        on_stranger: Callable[[Event], object] = lambda event: None,
    ) -> None:
        """It bears `silence` seconds without a message. A stranger is any other link."""
        self._board, self._silence, self._on_stranger = board, silence, on_stranger
        self._name, self.links = board.identity.name, {link.peer: link for link in links}
        self.coordinates = self._name == COORDINATOR
        self.sealer: Sealer | None = None
        self.done: set[str] = set()
        self.relayed_bytes = 0

    def send(self, envelope: Envelope) -> None:
        if self.sealer and envelope.recipient not in self.links:
            self.links[COORDINATOR].send(self.sealer.seal(envelope.recipient, envelope.data))
        else:
            self.links[envelope.recipient].send(envelope.data)

    @contextmanager
    def ending_on_a_setback(self) -> Iterator[None]:
        """For a server: refuse whoever is at fault, and send the rest back to dial again."""
        try:
            yield
        except (Setback, PeerError) as fault:
            if isinstance(fault, PeerError):
                cast(Listener, self._board).refuse(self.links[fault.sender], str(fault))
            for link in self.links.values():
                link.close()
            raise

    def next_event(self, waiting_for: Collection[str]) -> Event:
        while event := self._board.next(self._silence):
            if self.links.get(event.link.peer) is event.link:
                return event
            self._on_stranger(event)
        raise Setback(f"nothing came from {', '.join(waiting_for)} in {self._silence:.0f} s")

    def receive(self, waiting_for: Collection[str]) -> Envelope:
        while not (envelope := self.poll(waiting_for)):
            pass
        return envelope

    def poll(self, waiting_for: Collection[str]) -> Envelope | None:
        """Handle one message, and return it if it is for a party here."""
        event = self.next_event(waiting_for)
        sender, message = event.link.peer, content_of(event)
        if isinstance(message, bytes):
            return Envelope(sender, self._name, kind_of(sender, message), message)
        if isinstance(message, Sealed) and self.sealer:
            frame = self.sealer.open(message)
            return Envelope(message.sender, self._name, kind_of(message.sender, frame), frame)
        if isinstance(message, Sealed) and self.coordinates:
            if message.sender != sender or message.recipient not in self.links:
                raise PeerError(sender, "it holds a box that is misaddressed")
            self.links[message.recipient].send(message)
            self.relayed_bytes += len(message.box)
        elif isinstance(message, Done) and self.coordinates:
            self.done.add(sender)
        else:
            raise out_of_turn(sender, message)
        return None
