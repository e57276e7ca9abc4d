"""A party's health check and Prometheus metrics.

Neither asks who is calling, so they hold nothing that is computed from anyone's experience.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector, start_http_server

from ppmarl.federation.defaults import Endpoints
from ppmarl.federation.faults import FederationError
from ppmarl.federation.links import SERVICE, bind, check_reach, log
from ppmarl.federation.roster import Roster
from ppmarl.privacy.ledger import Ledger
from ppmarl.runs.metrics import Progress

_HEALTH_THREADS = 2


class Monitor:
    def __init__(self, roster: Roster, endpoints: Endpoints, public: bool) -> None:
        for address in filter(None, (endpoints.health, endpoints.metrics)):
            check_reach(address, public)
        self._endpoints, self._health = endpoints, health.HealthServicer()
        self._registry = registry = CollectorRegistry()

        def gauge(name: str, meaning: str, *labels: str) -> Gauge:
            return Gauge(name, meaning, labels, namespace="ppmarl", registry=registry)

        ProcessCollector(registry=registry)
        self._training = gauge("training", "1 while an epoch runs, 0 while it waits for others.")
        self._epoch = gauge("epoch", "The latest epoch. Each has a new key.")
        self._absent = gauge("absent_agents", "Those whom the epoch goes without.")
        self._update = gauge("update", "The latest update.")
        self._planned = gauge("planned_updates", "The update at which the run ends.")
        self._progressed = gauge("last_update_timestamp_seconds", "When the latest update ended.")
        self._bytes = gauge("exchanged_bytes", "This party's training traffic in the run.")
        self._uses = gauge("privacy_uses", "What its ledger has paid for.", "mechanism")
        self._limit = gauge("privacy_uses_limit", "What its ledger allows.", "mechanism")
        self.setbacks = Counter("ppmarl_setbacks", "Epochs that broke off.", registry=registry)
        expiry = gauge("certificate_expiry_timestamp_seconds", "By the roster.", "party")
        for name in roster.parties:
            expiry.labels(name).set(roster.expiry(name).timestamp())
        self._progressed.set_to_current_time()
        self._set_training(False)

    @contextmanager
    def serving(self) -> Iterator[None]:
        with ExitStack() as stack:
            if address := self._endpoints.health:
                pool, options = ThreadPoolExecutor(_HEALTH_THREADS), [("grpc.so_reuseport", 0)]
                server = grpc.server(pool, options=options)
                health_pb2_grpc.add_HealthServicer_to_server(self._health, server)
                bind(server, address, None)
                stack.callback(lambda: server.stop(0).wait())
                log.info("health checks on %s", address)
            if address := self._endpoints.metrics:
                parts = urlsplit(f"//{address}")
                try:
                    http, _ = start_http_server(
                        parts.port or 0, str(parts.hostname), self._registry
                    )
                except OSError as error:
                    raise FederationError(f"cannot listen on {address}: {error}") from error
                stack.callback(http.server_close)
                stack.callback(http.shutdown)
                log.info("metrics on http://%s/metrics", address)
            yield

    def _set_training(self, training: bool) -> None:
        states = health_pb2.HealthCheckResponse
        self._health.set(SERVICE, states.SERVING if training else states.NOT_SERVING)
        self._training.set(training)

    @contextmanager
    def epoch(self, number: int, absent: int, update: int, last_update: int) -> Iterator[None]:
        self._epoch.set(number)
        self._absent.set(absent)
        self._update.set(update)
        self._planned.set(last_update)
        self._set_training(True)
        try:
            yield
        finally:
            self._set_training(False)

    def note(self, progress: Progress, ledgers: Sequence[Ledger]) -> None:
        self._update.set(progress.update)
        self._bytes.set(progress.bytes)
        self._progressed.set_to_current_time()
        for ledger in ledgers:
            for name, allowance in ledger.allowances.items():
                self._uses.labels(name).set(ledger.uses[name])
                self._limit.labels(name).set(allowance.limit)
