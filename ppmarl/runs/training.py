"""`ppmarl.train`: plan, set up the parties, run the updates, and leave a run folder."""

import os
import re
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import torch
from msgspec.structs import replace

from ppmarl.drivers.local import LocalDriver
from ppmarl.envs.tasks import EnvSource
from ppmarl.errors import ConfigError
from ppmarl.learning.local import to_array
from ppmarl.parties.party import COORDINATOR, WORLD
from ppmarl.parties.private_coordinator import PrivateCoordinator
from ppmarl.runs.evaluation import score_policy
from ppmarl.runs.folder import Checkpoint, RunFolder
from ppmarl.runs.interrupts import deferred_interrupt
from ppmarl.runs.metrics import Metrics, Progress, summary_writer, write_csv
from ppmarl.runs.offline import hand_out_logs
from ppmarl.runs.planning import Plan, make_plan
from ppmarl.runs.policy import Policy
from ppmarl.runs.statement import Statement, make_statement
from ppmarl.storage import write_atomically

_WORLD_STREAM, _TORCH_STREAM = 10, 11


@dataclass(frozen=True)
class Run:
    path: Path
    summary: dict[str, Any]
    statement: Statement
    policy: Policy


def train(
    env: EnvSource,
    *,
    out: str | Path | None = None,
    config: str | Path | None = None,
    resume: bool = False,
    progress: Callable[[Progress], None] | None = None,
    **settings: Any,
) -> Run:
    """Train on `env`: "drone", "logs", "module:factory", or a function that makes an environment.

    `settings` are the keys of docs/settings.md, and override those in the TOML file `config`.
    Ctrl-C saves a checkpoint and then raises `KeyboardInterrupt`.
    """
    started = time.process_time()
    if resume and out is None:
        raise ConfigError("resume needs out, the folder of the run to continue")
    folder = RunFolder(out if out is not None else _new_folder_name(env))
    with ExitStack() as stack:
        if resuming := folder.holds_run:
            stack.enter_context(folder.claimed(resume=resume))
        plan = make_plan(env, settings, config, folder.read_manifest() if resuming else None)
        stack.enter_context(own_torch_state(plan.session.config.threads))
        training = _Training(plan, folder, started, stack)
        if not resuming:  # Only now, so that bad input leaves nothing behind.
            stack.enter_context(folder.claimed(resume=False))
        training.run(progress)
        return training.finish()


def _new_folder_name(env: EnvSource) -> Path:
    name = re.sub(r"\W+", "-", env.partition(":")[0]) if isinstance(env, str) else "run"
    return Path("runs", f"{name}-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}")


@contextmanager
def own_torch_state(threads: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        with torch.random.fork_rng(devices=[]), torch.enable_grad():
            yield
    finally:
        torch.set_num_threads(before)


class _Training:
    def __init__(self, plan: Plan, folder: RunFolder, started: float, stack: ExitStack) -> None:
        self.plan, self.folder, self.manifest = plan, folder, plan.manifest
        self.session, self.config = plan.session, plan.session.config
        self.update, self._cpu_origin = 0, started
        if self.config.tensorboard:
            summary_writer()
        batch = None
        if plan.task.batch:
            # Episodes that a known seed could regenerate would be no secret.
            private = self.config.end_to_end
            seed = secrets.randbits(128) if private else self.session.seed(_WORLD_STREAM)
            batch = stack.enter_context(closing(plan.task.batch(self.config.copies, seed)))
        self.ledgers = [
            folder.open_ledger(party, self.manifest) for party in self.session.addresses
        ]
        self.driver = LocalDriver(self.session, plan.architecture, self.ledgers, batch)
        if checkpoint := self.manifest.checkpoint:
            for name, party in self.driver.parties.items():
                party.load_state_dict(folder.read_checkpoint(name, checkpoint.update))
            self.driver.meter.load_state_dict(checkpoint.meter)
            self.update = checkpoint.update
            self._cpu_origin -= checkpoint.cpu_seconds
        self.driver.set_up()

    @property
    def cpu_seconds(self) -> float:
        return time.process_time() - self._cpu_origin

    def run(self, report: Callable[[Progress], None] | None) -> None:
        config, driver = self.config, self.driver
        self._prepare_folder()
        metrics = Metrics(self.folder.of_party(WORLD), self.update, config.tensorboard)
        with closing(metrics), deferred_interrupt() as interrupt:
            if not self.manifest.checkpoint:
                if logs := self.plan.task.logs:
                    hand_out_logs(driver.agents, logs)
                driver.collect(self.session.warm_up_steps)
                self._save()
            while (
                self.update < config.updates and self._can_afford_more() and not interrupt.is_set()
            ):
                self.update += 1
                self._reseed_torch()
                driver.collect(config.steps_per_update)
                driver.exchange(self.update)
                progress = self._progress()
                metrics.add(progress)
                if report:
                    report(progress)
                if self.update % config.checkpoint_every == 0:
                    self._save()
            self._save()
        if interrupt.is_set():
            self._write_statement(finished=True)
            raise KeyboardInterrupt(f"saved {self.folder.path} at update {self.update}")

    def _prepare_folder(self) -> None:
        self.folder.write_manifest(self.manifest)
        self._write_statement(finished=False)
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
        if not self.manifest.checkpoint or self.manifest.checkpoint.update != self.update:
            checkpoint = Checkpoint(self.update, self.cpu_seconds, driver.meter.state_dict())
            self.manifest = replace(self.manifest, checkpoint=checkpoint)
            states = {name: party.state_dict() for name, party in driver.parties.items()}
            folder.commit(self.manifest, self.update, states)
        folder.drop_other_checkpoints(driver.parties, self.update)
        for agent in driver.agents:
            weights = agent.behaviour.actor.state_dict()
            folder.write_policy(agent.name, {name: to_array(x) for name, x in weights.items()})
        if isinstance(driver.coordinator, PrivateCoordinator) and driver.coordinator.losses:
            rows = [("update", "team", "loss"), *driver.coordinator.losses]
            write_csv(folder.path / COORDINATOR / "releases.csv", rows)

    def _write_statement(self, *, finished: bool) -> Statement:
        statement = make_statement(self.session, self.ledgers if finished else None)
        write_atomically(self.folder.path / "privacy.txt", statement.text().encode())
        return statement

    def finish(self) -> Run:
        config, meter, task = self.config, self.driver.meter, self.plan.task
        statement = self._write_statement(finished=True)
        actors = [agent.behaviour.actor.cpu() for agent in self.driver.agents]
        policy = Policy(actors, self.session.teams)
        scores = score_policy(policy, task, config.eval_episodes) if task.batch else {"score": None}
        updates = max(self.update, 1)
        summary = {
            **scores,
            "task": task.spec.name,
            "algo": config.algo,
            "critic": config.critic,
            "scheme": config.scheme,
            "dp": config.dp,
            "seed": config.seed,
            "teams": [[task.spec.names[agent] for agent in team] for team in self.session.teams],
            "updates": self.update,
            "rows_per_update": self.session.rows,
            "training_episodes": self._progress().episodes,
            "cpu_seconds": self.cpu_seconds,
            "exchange_ms": meter.exchange_seconds / updates * 1e3,
            "update_ms": meter.rounds.seconds / updates * 1e3,
            "bytes_per_update": meter.traffic["training"].total() / updates,
            "bytes": {phase: dict(counts) for phase, counts in meter.traffic.items()},
            **msgspec.to_builtins(statement),
            "out": str(self.folder.path),
        }
        self.folder.write_json("summary.json", summary)
        return Run(self.folder.path, summary, statement, policy)
