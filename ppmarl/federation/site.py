"""What every process of a federation does: train in epochs, each ended by a setback or the finish.

An epoch is a resume from a checkpoint that everyone holds, with new links and a new key.
"""

import dataclasses
import logging
import math
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from msgspec.structs import replace

import ppmarl
from ppmarl.config import Config, RunSettings
from ppmarl.errors import PeerError, RunFolderError
from ppmarl.federation.control import Start
from ppmarl.federation.defaults import Timing
from ppmarl.federation.faults import FederationError, Setback
from ppmarl.federation.links import log
from ppmarl.federation.monitor import Monitor
from ppmarl.federation.record import Record, Saved, read_record
from ppmarl.federation.roster import Identity
from ppmarl.federation.transport import Transport
from ppmarl.privacy.incidents import describe
from ppmarl.protocol.party import COORDINATOR, WORLD
from ppmarl.protocol.session import agent_address
from ppmarl.runs.budgets import updates_within
from ppmarl.runs.folder import RECORD, Checkpoint, Manifest, RunFolder
from ppmarl.runs.loop import Report, Training
from ppmarl.runs.metrics import Progress
from ppmarl.runs.planning import Plan, stored_config
from ppmarl.runs.training import own_torch_state
from ppmarl.simulation.processes import cpu_seconds

ROUNDS_IN_AN_EPOCH = 1 << 32
MOST_EPOCHS = 1 << 31
_CHECKPOINTS_KEPT = 3  # No party can be more than two ahead of another.
_PAUSE_SECONDS = 0.2
_SECONDS_BETWEEN_WARNINGS = 86_400


class Site:
    def __init__(
        self, identity: Identity, out: Path, timing: Timing, report: Report, monitor: Monitor
    ) -> None:
        self.folder, self.timing, self._report = RunFolder(out), timing, report
        self.record, self._roster, self._monitor = Record(identity.name), identity.roster, monitor
        self._furthest, self._progressed = 0, time.monotonic()
        self._warned, self._last_cause = -math.inf, "no epoch has begun"
        self.extending = False
        """It is asked for more than its folder was made for, and no epoch has taken that up."""

    @contextmanager
    def claimed(self, given: Mapping[str, Any]) -> Iterator[None]:
        with self._monitor.serving(), self.folder.claimed(resume=True):
            if (path := self.folder.path / RECORD).exists():
                self.record = read_record(path, self.record.party)
            elif self.folder.holds_run and self.folder.read_manifest().checkpoint:
                raise RunFolderError(f"{self.folder.path} holds another run; choose another --out")
            manifest = self.manifest()
            self.extending = manifest is not None and _asks_for_more(given, manifest)
            log.info(
                "%s starts, with ppmarl %s and roster %s",
                self.record.party, ppmarl.__version__, self._roster.fingerprint,
            )  # fmt: skip
            self._warn_of_expiry()
            yield

    def _warn_of_expiry(self) -> None:
        if time.monotonic() - self._warned > _SECONDS_BETWEEN_WARNINGS:
            self._warned = time.monotonic()
            for warning in self._roster.expiry_warnings():
                log.warning("%s", warning)

    def manifest(self) -> Manifest | None:
        return self.folder.read_manifest() if self.resumed else None

    @property
    def resumed(self) -> RunFolder | None:
        """Until a party has exchanged something, a refused session's settings do not bind it."""
        record = self.record
        begun = record.under_way or record.finished or any(update for update, _ in record.marks)
        return self.folder if begun or (record.saved and record.party != COORDINATOR) else None

    def save_record(self) -> None:
        self.folder.write_json(RECORD, self.record)

    @property
    def time_left(self) -> float:
        return self._progressed + self.timing.patience - time.monotonic()

    def run_epochs(self, epoch: Callable[[], None]) -> dict[str, Any]:
        """Run epochs until one returns, and give this party's summary."""
        if self.record.finished and not self.extending:
            log.info("the run has finished; to extend it, give every party more --updates")
        while self.extending or not self.record.finished:
            try:
                epoch()
            except (Setback, PeerError) as setback:
                if not self._last_cause:  # The first since an epoch began.
                    self._monitor.setbacks.inc()
                if str(setback) != self._last_cause:
                    self._last_cause = str(setback)
                    level = logging.WARNING if self.record.epoch else logging.INFO
                    log.log(level, "%s", setback)
                if self.time_left > 0:
                    time.sleep(_PAUSE_SECONDS)
                elif self.folder.finished and not self.extending:
                    break  # Its own work is done; only the last goodbye was lost.
                else:
                    raise FederationError(
                        f"gave up after {self.timing.patience:g} s without progress: {setback}. "
                        "The same command continues from the last checkpoint"
                    ) from setback
        return self.folder.read_summary()

    def finish(self) -> None:
        self.record.finished = True
        self.save_record()
        log.info("finished")

    def check_start(self, start: Start) -> None:
        if self.record.run != start.run:
            if self.resumed:
                raise FederationError(f"{self.folder.path} holds another run; choose another --out")
            self.record.epoch = 0
        if start.mark is None and any(update for update, _ in self.record.marks):
            raise FederationError("refused to start afresh, which would delete its checkpoints")
        if not self.record.epoch < start.epoch < MOST_EPOCHS:
            raise FederationError(
                f"epoch {start.epoch} would use rounds again, after epoch {self.record.epoch}"
            )

    def saved_at(self, start: Start) -> Saved | None:
        if start.mark and start.mark not in self.record.marks:
            raise Setback(f"{self.record.party} has no checkpoint at update {start.mark[0]}")
        return next((saved for saved in self.record.saved if saved.mark == start.mark), None)

    @contextmanager
    def training(
        self,
        plan: Plan,
        start: Start,
        saved: Saved | None,
        transport: Transport,
        agents: Collection[int] = (),
    ) -> Iterator[Training]:
        """The parties of this process as they were at `saved`, with a new key."""
        record, checkpoint = self.record, saved.checkpoint if saved else None
        if self.resumed:  # It stays bound, and keeps its ledger, even if it now starts afresh.
            record.under_way |= record.party != COORDINATOR
        else:
            (self.folder.path / record.party / "ledger.json").unlink(missing_ok=True)
        manifest = replace(plan.manifest, checkpoint=checkpoint, inherited=start.inherited)
        plan = dataclasses.replace(plan, manifest=manifest)
        record.saved = record.saved[: record.saved.index(saved) + 1] if saved else []
        record.run, record.epoch, record.finished = start.run, start.epoch, False
        if self.extending:  # First, so that no restart takes the longer run for finished.
            self.save_record()
            self.folder.drop_summary()
        self.extending, self._last_cause = False, ""
        self.folder.open_run(plan.manifest, record.party, plan.task.arguments)
        self.save_record()
        if transport.coordinates:  # Only now that no restart can use this epoch again.
            for link in transport.links.values():
                link.send(start)
        update = start.mark[0] if start.mark else 0
        absent = ", ".join(map(agent_address, start.absent)) or "nobody"
        log.info("epoch %d starts after update %d; absent: %s", start.epoch, update, absent)
        if start.inherited and not update:
            log.info("from an earlier run: %s", ", ".join(map(repr, start.inherited)))
        with own_torch_state(plan.session.config.run.threads), ExitStack() as stack:
            training = _Epoch(plan, self.folder, cpu_seconds(), stack, transport, agents)
            training.site, training.start = self, start
            training.last_update = min(start.last_update, training.last_update)
            for party in training.parties.parties.values():
                party.round_offset = start.epoch * ROUNDS_IN_AN_EPOCH
            if saved and start.mark and saved.mark != start.mark:
                training.update = update
                for agent in training.parties.agents:
                    agent.catch_up(update)
            training.parties.set_up(start.absent)
            if record.party != WORLD:
                log.info("the team has a new key, for epoch %d", start.epoch)
            with self._monitor.epoch(start.epoch, len(start.absent), update, training.last_update):
                yield training

    def run(self, training: Training, after_update: Callable[[], None] = lambda: None) -> None:
        known = _incidents(training)

        def report(progress: Progress) -> None:
            self._monitor.note(progress, training.ledgers)
            self._warn_of_expiry()
            for line in (x for x in _incidents(training) if x not in known):
                known.append(line)
                log.warning("%s", line)
            for gain in training.gains.values():
                log.info("update %d: gain over the logged actions %s a step", progress.update, gain)
            if progress.update > self._furthest:
                self._furthest, self._progressed = progress.update, time.monotonic()
            after_update()
            if self._report:
                self._report(progress)

        training.run(report, stop=lambda: False)


def _asks_for_more(given: Mapping[str, Any], manifest: Manifest) -> bool:
    asked, stored = Config([RunSettings], given).run, manifest.config
    if "updates" in given:
        return bool(asked.updates > stored["updates"])
    if asked.steps is None or manifest.task.logged_steps:
        return False
    algorithm, config = stored_config(manifest)
    return bool(updates_within(algorithm, config, asked.steps) > stored["updates"])


def _incidents(training: Training) -> list[str]:
    """As far as this party knows of them. Each is followed by a new key."""
    lines = describe(training.incidents(), training.session.task.names)
    if coordinator := training.parties.coordinator:
        lines += [
            f"Refusal {count + 1}: a member refused a reply, and the key was retired."
            for count in range(coordinator.discarded)
        ]
        lines += [f"{x} is out from update {at}." for x, at in coordinator.quarantined.items()]
    return lines


class _Epoch(Training):
    site: Site
    start: Start

    def worth_keeping(self, latest: Checkpoint) -> list[int]:
        record = self.site.record
        if not record.saved or record.saved[-1].checkpoint.update != latest.update:
            # Logs are remembered once, so that state is the same in every epoch.
            epoch = 0 if self.session.task.logged_steps and not latest.update else self.start.epoch
            saved = Saved(latest, epoch, self.start.absent)
            record.saved = [*record.saved, saved][-_CHECKPOINTS_KEPT:]
            self.site.save_record()
        return [update for update, _ in record.marks]
