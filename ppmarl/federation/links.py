"""gRPC streams of bytes under mutual TLS, and one queue of all that happens on them."""

import contextlib
import ipaddress
import logging
import queue
import threading
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from enum import Enum
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import grpc
from cryptography import x509

from ppmarl.errors import PpmarlError
from ppmarl.federation.control import Control, write_control
from ppmarl.federation.faults import FederationError, reason_for_peers
from ppmarl.federation.keys import key_text
from ppmarl.federation.pinning import server_certificate, trust_anchor
from ppmarl.federation.roster import Identity, name_in
from ppmarl.protocol.wire import VERSION

LARGEST_MESSAGE = 1 << 27
SERVICE, METHOD, VERSION_HEADER = "ppmarl.Federation", "Talk", "ppmarl-protocol"
_MOST_UNREAD = 8
_MOST_REFUSALS = 3
_SPARE_THREADS = 8
_FINAL = (grpc.StatusCode.PERMISSION_DENIED, grpc.StatusCode.RESOURCE_EXHAUSTED)
_GOODBYE_SECONDS = 1.0
log = logging.getLogger("ppmarl")


def is_loopback(address: str) -> bool:
    try:
        parts = urlsplit(f"//{address}")
        if not (parts.hostname and parts.port) or parts.netloc != address:
            raise ValueError
    except ValueError:
        raise FederationError(f"an address is HOST:PORT, not {address!r}") from None
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(parts.hostname).is_loopback
    return parts.hostname == "localhost"


def check_reach(address: str, public: bool) -> None:
    if not is_loopback(address) and not public:
        raise FederationError(f"other machines could reach {address}; add --public to allow it")


def bind(server: Any, address: str, credentials: Any) -> None:
    """And start it. Without credentials, it speaks no TLS."""
    try:
        if credentials:
            server.add_secure_port(address, credentials)
        else:
            server.add_insecure_port(address)
    except RuntimeError:
        raise FederationError(f"cannot listen on {address}; is it in use?") from None
    server.start()


def _options(deadline: float) -> list[tuple[str, Any]]:
    third = int(deadline * 1000 / 3)
    return [
        ("grpc.max_receive_message_length", LARGEST_MESSAGE),
        ("grpc.keepalive_time_ms", third),
        ("grpc.keepalive_timeout_ms", 2 * third),
        ("grpc.http2.ping_timeout_ms", 2 * third),  # Without it, a frozen peer goes unseen.
        ("grpc.http2.max_pings_without_data", 0),
        ("grpc.http2.max_ping_strikes", 0),
    ]


class Change(Enum):
    OPENED, CLOSED = range(2)


class Event(NamedTuple):
    link: "Connection"
    content: bytes | Change


class Connection:
    def __init__(self, peer: str, events: "queue.SimpleQueue[Event]") -> None:
        self.peer, self._events = peer, events
        self.ended, self.dropped = threading.Event(), False
        self.cause = "the connection closed"
        self.refused = False
        """`cause` is the server's last word, and trying again would not help."""
        self.unread = threading.Semaphore(_MOST_UNREAD)
        self._outgoing: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()

    def send(self, message: bytes | Control) -> None:
        self._outgoing.put(write_control(message) if isinstance(message, Control) else message)

    def outgoing(self) -> Iterator[bytes]:
        while (data := self._outgoing.get()) is not None:
            yield data

    def close(self, refusal: str | None = None) -> None:
        """What was sent still goes out. What arrives from now on is never read."""
        if refusal and not self.dropped:
            self.cause, self.refused = refusal, True
        self.dropped = True
        self._outgoing.put(None)
        self.unread.release(_MOST_UNREAD)

    def start(self, incoming: Iterator[bytes]) -> None:
        threading.Thread(target=self._read, args=(incoming,), daemon=True).start()

    def _read(self, incoming: Iterator[bytes]) -> None:
        try:
            for data in incoming:
                if not self.dropped:
                    self.unread.acquire()  # A peer that floods us must wait.
                    self._events.put(Event(self, data))
        except grpc.RpcError as error:
            if isinstance(error, grpc.Call):
                self.cause = str(error.details())
                self.refused = error.code() in _FINAL
                if not self.refused and "certificate" in self.cause.lower():
                    self.refused = True
                    self.cause = (
                        "one side's certificate is foreign or expired, or its key is not on the "
                        f"other's roster ({self.cause})"
                    )
        self._events.put(Event(self, Change.CLOSED))
        self.ended.set()
        self._outgoing.put(None)


class Switchboard:
    def __init__(self, identity: Identity, deadline: float) -> None:
        self.identity, self._deadline = identity, deadline
        self._events: queue.SimpleQueue[Event] = queue.SimpleQueue()

    def next(self, timeout: float) -> Event | None:
        """Of a link that this side has not closed."""
        with contextlib.suppress(queue.Empty):
            while True:
                event = self._events.get(timeout=max(timeout, 0))
                if isinstance(event.content, bytes):
                    event.link.unread.release()
                if not event.link.dropped:
                    return event
        return None


class Dialler(Switchboard):
    @contextlib.contextmanager
    def dial(self, peer: str, address: str) -> Iterator[Connection]:
        options = [
            *_options(self._deadline),
            ("grpc.ssl_target_name_override", peer),
            ("grpc.use_local_subchannel_pool", 1),  # Or a new channel inherits an old back-off.
            ("grpc.min_reconnect_backoff_ms", int(self._deadline * 1000)),
            ("grpc.enable_http_proxy", int(not is_loopback(address))),
        ]
        me = self.identity
        credentials = grpc.ssl_channel_credentials(
            trust_anchor(me, peer), key_text(me.key), me.roster.parties[me.name].encode()
        )
        with grpc.secure_channel(f"dns:///{address}", credentials, options) as channel:
            link, talk = (
                Connection(peer, self._events),
                channel.stream_stream(f"/{SERVICE}/{METHOD}"),
            )
            link.start(talk(link.outgoing(), metadata=[(VERSION_HEADER, str(VERSION))]))
            try:
                yield link
            finally:
                link.close()
                link.ended.wait(_GOODBYE_SECONDS)


class Listener(Switchboard):
    def __init__(self, identity: Identity, deadline: float, address: str, public: bool) -> None:
        super().__init__(identity, deadline)
        check_reach(address, public)
        self._address, self._lock = address, threading.Lock()
        self._links: dict[str, Connection] = {}
        self._refusals: Counter[str] = Counter()

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        handler = grpc.stream_stream_rpc_method_handler(self._talk)
        server = grpc.server(
            ThreadPoolExecutor(2 * self.identity.roster.agents + _SPARE_THREADS),
            [grpc.method_handlers_generic_handler(SERVICE, {METHOD: handler})],
            # With port reuse, a second server would silently take some of the agents.
            options=[*_options(self._deadline), ("grpc.so_reuseport", 0)],
        )
        me = self.identity
        credentials = grpc.ssl_server_credentials(
            [(key_text(me.key), server_certificate(me))], me.roster.authority.encode(), True
        )
        bind(server, self._address, credentials)
        log.info("listening on %s", self._address)
        refusal = None
        try:
            yield
        except PpmarlError as error:
            refusal = f"it has stopped: {reason_for_peers(error)}"
            raise
        finally:
            for link in list(self._links.values()):
                link.close(refusal)
            server.stop(_GOODBYE_SECONDS).wait()

    def refuse(self, link: Connection, cause: str) -> None:
        log.warning("refused a %s", cause)
        self._refusals[link.peer] += 1
        link.close(cause)

    def _talk(self, incoming: Iterator[bytes], context: Any) -> Iterator[bytes]:
        try:
            link = self._admit(context)
        except FederationError as error:
            log.warning("refused a connection: %s", error)
            context.abort(grpc.StatusCode.PERMISSION_DENIED, str(error))
        link.start(incoming)
        yield from link.outgoing()
        if link.refused:
            context.abort(grpc.StatusCode.PERMISSION_DENIED, link.cause)

    def _admit(self, context: Any) -> Connection:
        """TLS lets in any certificate that the authority ever signed, so the roster decides."""
        roster = self.identity.roster
        shown = x509.load_pem_x509_certificate(context.auth_context()["x509_pem_cert"][0])
        name = name_in(shown.subject)
        listed = name.startswith("agent_") and name in roster.parties
        if not listed or roster.public_key(name) != shown.public_key():
            raise FederationError(f"{name!r} with that key is not an agent on the roster")
        if (version := dict(context.invocation_metadata()).get(VERSION_HEADER)) != str(VERSION):
            raise FederationError(
                f"{name} has protocol version {version!r:.20}, and {self.identity.name} {VERSION}"
            )
        if self._refusals[name] >= _MOST_REFUSALS:
            raise FederationError(f"{name} has been refused {_MOST_REFUSALS} times already")
        if earlier := self._links.get(name):  # It may be of a process that has since died.
            earlier.ended.wait(self._deadline + _GOODBYE_SECONDS)
        with self._lock:
            if name in self._links and not self._links[name].ended.is_set():
                raise FederationError(f"a duplicate of {name}, which is already connected")
            self._links[name] = link = Connection(name, self._events)
        self._events.put(Event(link, Change.OPENED))
        return link
