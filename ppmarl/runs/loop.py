"""The updates of one process's parties, and what they leave in its run folder."""

import time
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack, closing
from typing import Any

import msgspec
import torch
from msgspec.structs import replace

from ppmarl import randomness
from ppmarl.algorithms.local import to_array
from ppmarl.errors import ConfigError
from ppmarl.protocol.driver import LocalDriver, Remote
from ppmarl.protocol.party import COORDINATOR, WORLD
from ppmarl.protocol.session import agent_address
from ppmarl.runs.folder import Checkpoint, RunFolder
from ppmarl.runs.metrics import Metrics, Progress, summary_writer, write_csv
from ppmarl.runs.offline import hand_out_logs
from ppmarl.runs.planning import Plan
from ppmarl.runs.statement import Statement, make_statement
from ppmarl.storage import write_atomically
from ppmarl.team.critic_coordinator import PrivateCoordinator

_WORLD_STREAM, _TORCH_STREAM = 10, 11


class Training:
    def __init__(
        self,
        plan: Plan,
        folder: RunFolder,
        started: float,
        stack: ExitStack,
        remote: Remote | None = None,
        agents: Collection[int] = (),
    ) -> None:
        """Every party is here or, given `remote`, only `agents` and the plan's simulator."""
        self.plan, self.folder, self.manifest = plan, folder, plan.manifest
        self.session, self.config = plan.session, plan.session.config
        self.update, self.last_update, self._cpu_origin = 0, self.config.updates, started
        self._federated = remote is not None
        if self.config.tensorboard:
            summary_writer()
        batch = None
        # Episodes that a known seed could regenerate would be no secret, and replayed ones would
        # meet a mechanism more often than the ledgers record.
        private = self.config.end_to_end or (self._federated and not self.session.repeatable)
        if plan.task.batch:
            seed = (
                int.from_bytes(randomness.secret()) if private else self.session.seed(_WORLD_STREAM)
            )
            batch = stack.enter_context(closing(plan.task.batch(self.config.copies, seed)))
        ledgers = {
            agent: folder.open_ledger(agent_address(agent), self.manifest)
            for agent in (agents if remote else range(len(self.session.addresses)))
        }
        self.ledgers = list(ledgers.values())
        self.driver = LocalDriver(self.session, plan.architecture, ledgers, batch, remote)
        if self.driver.world:
            self.driver.world.secret_seed = private
        if checkpoint := self.manifest.checkpoint:
            for name, party in self.driver.parties.items():
                state = folder.read_checkpoint(name, checkpoint.update)
                if name == WORLD and state.get("trace") != plan.task.trace_checksum:
                    raise ConfigError("cannot resume: the trace has changed since the run read it")
                party.load_state_dict(state)
            self.driver.meter.load_state_dict(checkpoint.meter)
            self.update = checkpoint.update
            self._cpu_origin -= checkpoint.cpu_seconds

    @property
    def cpu_seconds(self) -> float:
        return time.process_time() - self._cpu_origin

    def run(self, report: Callable[[Progress], None] | None, stop: Callable[[], bool]) -> None:
        config, driver = self.config, self.driver
        self._prepare_folder()
        home = [*driver.parties][-1] if self._federated else WORLD
        with closing(Metrics(self.folder.of_party(home), self.update, config.tensorboard)) as curve:
            if not self.manifest.checkpoint:
                if driver.agents and (logs := self.plan.task.logs):
                    hand_out_logs(driver.agents, logs)
                driver.collect(self.session.warm_up_steps)
                self._save()
            while self.update < self.last_update and self._can_afford_more() and not stop():
                self.update += 1
                with driver.meter.wall:
                    self._reseed_torch()
                    driver.collect(config.steps_per_update)
                    driver.exchange(self.update)
                progress = self._progress()
                curve.add(progress)
                if report:
                    report(progress)
                if self.update % config.checkpoint_every == 0:
                    self._save()
            self._save()

    def _prepare_folder(self) -> None:
        self.folder.write_manifest(self.manifest)
        self.write_statement(finished=False)
        (self.folder.path / "summary.json").unlink(missing_ok=True)  # It is about to be outdated.
        for party in self.driver.parties:
            self.folder.of_party(party)
        for ledger in self.ledgers:
            ledger.save()

    def _reseed_torch(self) -> None:
        """For users' modules that draw from torch's own generator, as dropout does."""
        torch.default_generator.manual_seed(self.session.seed(_TORCH_STREAM, self.update))

    def _can_afford_more(self) -> bool:
        return self.config.dp != "sgd" or all(ledger.can_afford("sgd") for ledger in self.ledgers)

    def _progress(self) -> Progress:
        world, sent = self.driver.world, self.driver.meter.traffic["training"].total()
        played = (world.steps, world.episodes, world.latest_score) if world else (0, 0, None)
        return Progress(self.update, self.config.updates, *played, round(self.cpu_seconds, 3), sent)

    def _save(self) -> None:
        folder, driver = self.folder, self.driver
        checkpoint = self.manifest.checkpoint
        if not checkpoint or checkpoint.update != self.update:
            checkpoint = Checkpoint(self.update, self.cpu_seconds, driver.meter.state_dict())
            self.manifest = replace(self.manifest, checkpoint=checkpoint)
            states = {name: party.state_dict() for name, party in driver.parties.items()}
            if driver.world:  # It would confirm a guess at the trace, so only the world keeps it.
                states[WORLD]["trace"] = self.plan.task.trace_checksum
            folder.commit(self.manifest, self.update, states)
        folder.drop_other_checkpoints(driver.parties, self.worth_keeping(checkpoint))
        for agent in driver.agents:
            weights = agent.behaviour.actor.state_dict()
            folder.write_policy(agent.name, {name: to_array(x) for name, x in weights.items()})
        if isinstance(driver.coordinator, PrivateCoordinator) and driver.coordinator.losses:
            rows = [("update", "team", "loss"), *driver.coordinator.losses]
            write_csv(folder.path / COORDINATOR / "releases.csv", rows)

    def worth_keeping(self, latest: Checkpoint) -> list[int]:
        """The updates whose checkpoints stay on disk, now that `latest` is there."""
        return [latest.update]

    def write_statement(self, *, finished: bool) -> Statement:
        spent = self.ledgers if finished else None
        statement = make_statement(self.session, spent, federated=self._federated)
        write_atomically(self.folder.path / "privacy.txt", statement.text().encode())
        return statement

    def summarise(self, results: Mapping[str, Any]) -> dict[str, Any]:
        config, meter, task = self.config, self.driver.meter, self.session.task
        coordinator, updates = self.driver.coordinator, max(self.update, 1)
        summary = {
            "score": None,
            **results,
            "task": task.name,
            "algo": config.algo,
            "critic": config.critic,
            "scheme": config.scheme,
            "dp": config.dp,
            "seed": config.seed,
            "teams": [[task.names[agent] for agent in team] for team in self.session.teams],
            "quarantined": coordinator.quarantined if coordinator else {},
            "discarded_exchanges": coordinator.discarded if coordinator else 0,
            "updates": self.update,
            "rows_per_update": self.session.rows,
            "training_episodes": self._progress().episodes,
            "cpu_seconds": self.cpu_seconds,
            "wall_seconds": meter.wall.seconds,
            "exchange_ms": meter.exchange_seconds / updates * 1e3,
            "update_ms": meter.rounds.seconds / updates * 1e3,
            "bytes_per_update": meter.traffic["training"].total() / updates,
            "bytes": {phase: dict(counts) for phase, counts in meter.traffic.items()},
            **msgspec.to_builtins(self.write_statement(finished=True)),
            "out": str(self.folder.path),
        }
        self.folder.write_json("summary.json", summary)
        return summary
