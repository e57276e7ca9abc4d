"""What every process of a federation does: train in epochs, each ended by a setback or the finish.

An epoch is a resume from a checkpoint that everyone holds, with new links and a new key.
"""

import dataclasses
import logging
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from ppmarl.errors import PeerError, RunFolderError
from ppmarl.federation.control import Start
from ppmarl.federation.defaults import Timing
from ppmarl.federation.faults import FederationError, Setback
from ppmarl.federation.links import log
from ppmarl.federation.record import RECORD, Record, Saved, read_record
from ppmarl.federation.transport import Transport
from ppmarl.runs.folder import Checkpoint, Manifest, RunFolder
from ppmarl.runs.loop import Report, Training
from ppmarl.runs.metrics import Progress
from ppmarl.runs.planning import Plan
from ppmarl.runs.training import own_torch_state
from ppmarl.simulation.processes import cpu_seconds

ROUNDS_IN_AN_EPOCH = 1 << 32
MOST_EPOCHS = 1 << 31
_CHECKPOINTS_KEPT = 3  # No party can be more than two ahead of another.
_PAUSE_SECONDS = 0.2


class Site:
    def __init__(self, party: str, out: Path, timing: Timing, report: Report) -> None:
        self.folder, self.timing, self._report = RunFolder(out), timing, report
        self.record = Record(party)
        self._furthest, self._progressed = 0, time.monotonic()

    @contextmanager
    def claimed(self) -> Iterator[None]:
        with self.folder.claimed(resume=True):
            if (path := self.folder.path / RECORD).exists():
                self.record = read_record(path, self.record.party)
            elif (manifest := self.manifest()) and manifest.checkpoint:
                raise RunFolderError(f"{self.folder.path} holds another run; choose another --out")
            yield

    def manifest(self) -> Manifest | None:
        return self.folder.read_manifest() if self.folder.holds_run else None

    @property
    def resumed(self) -> RunFolder | None:
        return self.folder if self.folder.holds_run else None

    def save_record(self) -> None:
        self.folder.write_json(RECORD, self.record)

    @property
    def time_left(self) -> float:
        return self._progressed + self.timing.patience - time.monotonic()

    def run_epochs(self, epoch: Callable[[], None]) -> dict[str, Any]:
        """Run epochs until one returns, and give this party's summary."""
        summary, last_cause = self.folder.path / "summary.json", ""
        while not self.record.finished:
            try:
                epoch()
            except (Setback, PeerError) as setback:
                if str(setback) != last_cause:
                    level = logging.WARNING if self.record.epoch else logging.INFO
                    log.log(level, "%s", last_cause := str(setback))
                if self.time_left > 0:
                    time.sleep(_PAUSE_SECONDS)
                elif summary.exists():  # Its own work is done; only the last goodbye was lost.
                    break
                else:
                    raise FederationError(
                        f"gave up after {self.timing.patience:g} s without progress: {setback}. "
                        "The same command continues from the last checkpoint"
                    ) from setback
        return self.folder.read_summary()

    def finish(self) -> None:
        self.record.finished = True
        self.save_record()

    def check_start(self, start: Start) -> None:
        if self.record.run not in ("", start.run):
            raise FederationError(f"{self.folder.path} holds another run; choose another --out")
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
        plan = dataclasses.replace(plan, manifest=replace(plan.manifest, checkpoint=checkpoint))
        record.saved = record.saved[: record.saved.index(saved) + 1] if saved else []
        record.run, record.epoch = start.run, start.epoch
        self.folder.open_run(plan.manifest, record.party, plan.task.arguments)
        self.save_record()
        if transport.coordinates:  # Only now that no restart can use this epoch again.
            for link in transport.links.values():
                link.send(start)
        update = start.mark[0] if start.mark else 0
        log.info("epoch %d starts after update %d; absent: %s", start.epoch, update, start.absent)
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
            yield training

    def run(self, training: Training, after_update: Callable[[], None] = lambda: None) -> None:
        def report(progress: Progress) -> None:
            if progress.update > self._furthest:
                self._furthest, self._progressed = progress.update, time.monotonic()
            after_update()
            if self._report:
                self._report(progress)

        training.run(report, stop=lambda: False)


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
