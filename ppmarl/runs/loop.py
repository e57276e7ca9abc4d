"""The updates of one process's parties, and what they leave in its run folder."""

import functools
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import msgspec
import psutil
import torch
from msgspec.structs import replace

import ppmarl
from ppmarl.arrays import Array, State
from ppmarl.buffers.rollout import row_bytes
from ppmarl.errors import ConfigError, DivergenceError, PpmarlError, TaskError
from ppmarl.nn.actor import to_array
from ppmarl.privacy.incidents import Incident
from ppmarl.protocol.driver import Remote
from ppmarl.protocol.messages import Scored
from ppmarl.protocol.party import COORDINATOR, WORLD
from ppmarl.protocol.session import agent_address
from ppmarl.runs.folder import GAIN_FILE, Checkpoint, RunFolder
from ppmarl.runs.metrics import Curves, Progress, summary_writer, write_csv
from ppmarl.runs.migrations import checkpoint_from_1
from ppmarl.runs.offline import hand_out_logs
from ppmarl.runs.origin import Origin
from ppmarl.runs.parties import Parties
from ppmarl.runs.planning import Plan
from ppmarl.runs.provenance import provenance
from ppmarl.runs.quality import GAIN, GAIN_ERROR, Gain, LogGain
from ppmarl.runs.statement import Statement, make_statement
from ppmarl.simulation.processes import cpu_seconds
from ppmarl.simulation.scoring import Act, Score
from ppmarl.storage import write_atomically
from ppmarl.team.critics import CriticSettings

Report = Callable[[Progress], None] | None
_WORLD_STREAM, _TORCH_STREAM = 10, 11
_GAIN_ESTIMATES = 10
_SAVE_SECONDS = 10.0
_WORK_PER_SAVE = 50  # A large state is saved less often, so that saving takes 2% of the time.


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
        self.session, self.settings = plan.session, plan.session.config.run
        self.update, self.last_update, self._cpu_origin = 0, self.settings.updates, started
        self._federated, self.best = remote is not None, dict[str, Any]()
        if self.settings.tensorboard:
            summary_writer()
        self._check_memory(agents if remote else range(len(self.session.addresses)))
        self._next_save = time.monotonic() + _SAVE_SECONDS
        simulator = None
        if plan.task.simulated and not (remote and remote.coordinates):
            seed = self.session.seed(_WORLD_STREAM) if self.session.repeatable else None
            simulator = plan.task.simulator(self.settings.copies, seed, self.settings.workers)
            stack.enter_context(closing(simulator))
        ledgers = {
            agent: folder.open_ledger(agent_address(agent), self.manifest)
            for agent in (agents if remote else range(len(self.session.addresses)))
        }
        self.ledgers = list(ledgers.values())
        self.parties = Parties(plan, ledgers, simulator, remote)
        logs = zip(self.parties.agents, plan.task.logs, strict=False)
        self._checksums = {WORLD: plan.task.checksum} | {x.name: log.checksum for x, log in logs}
        """Of each party's own data. One would confirm a guess, so nobody else keeps it."""
        self._actors = {agent.name: agent.learner.actor for agent in self.parties.agents}
        self._home = next(iter(self.parties.parties)) if remote else WORLD
        """The party that owns the task here."""
        self.scored = not (
            plan.task.logs or (remote and (remote.coordinates or (agents and simulator)))
        )
        """Its parties take part in scoring, which needs a world that all the agents share."""
        if checkpoint := self.manifest.checkpoint:
            self._load(checkpoint)
        elif plan.origin:
            self._inherit(plan.origin)
        for ledger in self.ledgers:
            ledger.steps = ledger.steps or plan.task.logged_ids
        self._gauges: list[LogGain] = []
        self.gains: dict[str, Gain] = {}
        """On logs, each agent's own estimate of its policy's worth, if this update made one."""

    def _check_memory(self, agents: Collection[int]) -> None:
        steps = max(self.settings.steps_per_update, self.plan.warm_up_steps)
        rows = steps * self.settings.copies * (not self.session.task.logged_steps)
        needed = rows * sum(row_bytes(self.session.task.agents[x]) for x in agents)
        if needed > (there := psutil.virtual_memory().total):
            raise ConfigError(
                f"a rollout of {rows:,} steps needs {needed / 1e9:,.1f} GB, and this machine has "
                f"{there / 1e9:,.1f} GB; lower copies or steps_per_update"
            )

    def _inherit(self, origin: Origin) -> None:
        for agent in self.parties.agents:
            if carried := self.plan.carried(agent.index):
                agent.ledger.earlier, agent.ledger.steps = carried.earlier, carried.steps
                origin.hand_to_agent(agent)
        if self.parties.coordinator:
            origin.hand_to_coordinator(self.parties.coordinator)

    def _load(self, checkpoint: Checkpoint) -> None:
        for name, party in self.parties.parties.items():
            from_1 = functools.partial(checkpoint_from_1, self.session, name, self._federated)
            state = self.folder.read_checkpoint(name, checkpoint.update, from_1)
            if state.get("checksum", checksum := self._checksums.get(name)) != checksum:
                data = "the trace has" if name == WORLD else "the logs have"
                raise ConfigError(f"cannot resume: {data} changed since the run began")
            if name == WORLD:
                self.best = state.get("best", {})
            elif name in self._actors:
                self._actors[name].masked = state.get("masked", False)
            party.load_state_dict(state)
        self.parties.meter.load_state_dict(checkpoint.meter)
        self.update = checkpoint.update
        self._cpu_origin -= checkpoint.cpu_seconds

    @property
    def cpu_seconds(self) -> float:
        return cpu_seconds() - self._cpu_origin

    def run(self, report: Report, stop: Callable[[], bool]) -> None:
        settings, parties = self.settings, self.parties
        self._prepare_folder()
        names = [agent.name for agent in parties.agents]
        with closing(
            Curves(self.folder, self._home, names, self.update, settings.tensorboard)
        ) as curves:
            if not self.manifest.checkpoint:
                if parties.agents and (logs := self.plan.task.logs):
                    hand_out_logs(parties.agents, logs)
                parties.collect(self.plan.warm_up_steps)
                self._save()
            while self.update < self.last_update and self._can_afford_more() and not stop():
                self._advance()
                with self._saving_on(Exception):
                    self._record(curves, report)
                # A federation's parties must all save at the same updates.
                overdue = not self._federated and time.monotonic() > self._next_save
                if (due := overdue or self.update % settings.checkpoint_every == 0) or self.gains:
                    curves.flush()
                if due:
                    with self._saving_on(TaskError, playing=False):
                        self._save()
            with self._saving_on(TaskError, playing=False):
                self._save()

    def _advance(self) -> None:
        """A simulator fails before any agent has learned from its steps, so those are whole."""
        with self.parties.meter.wall:
            self._reseed_torch()
            with self._saving_on(TaskError, playing=False):
                self.parties.collect(self.settings.steps_per_update)
            self.update += 1
            self._exchange()

    def _record(self, curves: Curves, report: Report) -> None:
        progress, every = self._progress(), self.settings.eval_every
        if self.scored and every and self.update % every == 0:
            with self.scoring() as score:
                progress = progress._replace(eval_score=score.get("score"))
        self._estimate_gains()
        curves.add(progress, {agent.name: agent.losses for agent in self.parties.agents})
        if report:
            report(progress)

    @contextmanager
    def _saving_on(self, kind: type[Exception], *, playing: bool = True) -> Iterator[None]:
        """Unless `playing`, the episodes under way are lost, and a resumed run starts others."""
        world = self.parties.world
        counts = {"steps": world.steps, "episodes": world.episodes} if world else None
        try:
            yield
        except kind as error:
            unfit = isinstance(error, DivergenceError | MemoryError)  # Saving copies the state.
            if self.update and not (self._federated or unfit):
                self._save(None if playing else counts)
                if isinstance(error, PpmarlError):
                    error.args = (f"{error}; --resume continues from update {self.update}",)
            raise

    def _estimate_gains(self) -> None:
        self.gains, logs, agents = {}, self.plan.task.logs, self.parties.agents
        every = max(self.settings.updates // _GAIN_ESTIMATES, 1)
        if not logs or (self.update % every and self.update < self.last_update):
            return
        self._gauges = self._gauges or [
            LogGain(agent.learner.actor, log, self.session.config.rewards.discount)
            for agent, log in zip(agents, logs, strict=True)
        ]
        for agent, gauge in zip(agents, self._gauges, strict=True):
            if gain := gauge():
                self.gains[agent.spec.name] = gain
                agent.losses = agent.losses | {GAIN: gain.mean, GAIN_ERROR: gain.error}

    def incidents(self) -> list[Incident]:
        return [incident for ledger in self.ledgers for incident in ledger.incidents]

    def _exchange(self) -> None:
        """Blame reaches the statement at once, as it may be what ends the run."""
        known = len(self.incidents())
        try:
            self.parties.exchange(self.update)
        finally:
            if len(self.incidents()) > known:
                self.write_statement(finished=False)

    @contextmanager
    def scoring(self) -> Iterator[Score]:
        """The score on fresh episodes, if the world is here. Afterwards agents hear the verdict."""
        parties, settings = self.parties, self.settings
        parties.begin_scoring()
        if (world := parties.world) is None:
            yield {}
        else:
            ways = self.plan.algorithm.sampled_scoring(self.session.config, self.session.task)
            task, scores = self.plan.task, {}
            for sampled in ways:
                act = functools.partial(self._act, parties.asking(world, sampled))
                scores[sampled] = task.score(act, settings.eval_episodes, 0, settings.workers)
            sign = 1 if scores[ways[0]]["higher_is_better"] else -1
            # The first way stands, unless another beats it by more than chance would.
            lead = scores[ways[0]]["standard_error"] or 0
            sampled = max(
                ways, key=lambda way: sign * scores[way]["score"] + lead * (way == ways[0])
            )
            value = scores[sampled]["score"]
            best = bool(settings.eval_every) and (
                not self.best or sign * value > sign * self.best["score"]
            )
            self.best = {"score": value, "update": self.update} if best else self.best
            yield scores[sampled] | {"actions": "sampled" if sampled else "greedy"}
            parties.run("scoring", [(world, world.dismiss(Scored(sampled, best)))])
        self._write_policies(best=any(agent.verdict.best for agent in parties.agents))

    def _act(self, ask: Act, seen: list[Array], present: Array, starting: Array) -> list[Array]:
        """Under DP-SGD an actor may learn that it has masks only from unprotected episodes."""
        for actor, rows in zip(self._actors.values(), seen, strict=False):
            actor.notice_masks(rows)
        return ask(seen, present, starting)

    def _prepare_folder(self) -> None:
        folder = self.folder
        folder.open_run(self.manifest, self._home, self.plan.task.arguments)
        self.write_statement(finished=False)
        folder.drop_summary()  # It is about to be outdated.
        for party in self.parties.parties:
            folder.of_party(party)
        for ledger in self.ledgers:
            ledger.save()

    def _reseed_torch(self) -> None:
        """For users' modules that draw from torch's own generator, as dropout does."""
        seed = self.session.private_seed(_TORCH_STREAM, self.update + 1)
        torch.default_generator.manual_seed(seed % 2**63)

    def _can_afford_more(self) -> bool:
        return not any(ledger.exhausted for ledger in self.ledgers)

    def _progress(self) -> Progress:
        world, sent = self.parties.world, self.parties.meter.traffic["training"].total()
        played = (world.steps, world.episodes, world.latest_score) if world else (0, 0, None)
        return Progress(
            self.update, self.settings.updates, *played, round(self.cpu_seconds, 3), sent
        )

    def _save(self, world: State | None = None) -> None:
        """`world` stands in for the state of one whose simulator has failed."""
        folder, parties, began = self.folder, self.parties, time.monotonic()
        checkpoint = self.manifest.checkpoint
        if not checkpoint or checkpoint.update != self.update:
            checkpoint = Checkpoint(self.update, self.cpu_seconds, parties.meter.state_dict())
            states = {
                name: world if world and name == WORLD else party.state_dict()
                for name, party in parties.parties.items()
            }
            for name, state in states.items():
                state["checksum"] = self._checksums.get(name)
                if name == WORLD:
                    state["best"] = self.best
                elif name in self._actors:
                    state["masked"] = self._actors[name].masked
            manifest = replace(self.manifest, checkpoint=checkpoint)
            folder.commit(manifest, self.update, states)
            self.manifest = manifest
        folder.drop_other_checkpoints(parties.parties, self.worth_keeping(checkpoint))
        self._write_policies(best=False)
        for name, rows in (parties.coordinator.tables() if parties.coordinator else {}).items():
            write_csv(folder.path / COORDINATOR / name, rows)
        now = time.monotonic()
        self._next_save = now + max(_SAVE_SECONDS, _WORK_PER_SAVE * (now - began))

    def _write_policies(self, *, best: bool) -> None:
        for agent in self.parties.agents:
            if standing := agent.signal.standing():
                self.folder.write_json(f"{agent.name}/{GAIN_FILE}", standing, private=True)
            actor = agent.learner.actor
            weights = {name: to_array(x) for name, x in actor.state_dict().items()}
            policy = {"weights": weights, "sampled": agent.verdict.sampled, "clamps": actor.clamps}
            policy["masked"] = actor.masked
            for as_best in {False, best}:
                self.folder.write_policy(agent.name, policy, best=as_best)

    def worth_keeping(self, latest: Checkpoint) -> list[int]:
        """The updates whose checkpoints stay on disk, now that `latest` is there."""
        return [latest.update]

    def write_statement(self, *, finished: bool) -> Statement:
        statement = make_statement(
            self.plan, self.ledgers, self.incidents(), federated=self._federated, finished=finished
        )
        write_atomically(self.folder.path / "privacy.txt", statement.text().encode())
        return statement

    def finish(self, **results: Any) -> dict[str, Any]:
        """Score the final policy where that is possible, and write the summary."""
        if not self.scored:
            return self._summarise(results)
        with self.scoring() as score:  # The world has its summary before any agent may leave.
            return self._summarise(results | score | ({"best": self.best} if self.best else {}))

    def _summarise(self, results: dict[str, Any]) -> dict[str, Any]:
        config, meter, task = self.session.config, self.parties.meter, self.session.task
        coordinator, updates, progress = (
            self.parties.coordinator,
            max(self.update, 1),
            self._progress(),
        )
        summary = {
            "score": None,
            **results,
            "task": task.name,
            "version": ppmarl.__version__,
            "provenance": provenance(),
            "algo": config.run.algo,
            "critic": config[CriticSettings].critic,
            "scheme": config.team.scheme,
            "dp": config.privacy.dp,
            "seed": config.run.seed,
            "teams": [[task.names[agent] for agent in team] for team in self.session.teams],
            "quarantined": coordinator.quarantined if coordinator else {},
            "discarded_exchanges": coordinator.discarded if coordinator else 0,
            "updates": self.update,
            "steps": progress.steps,
            "rows_per_update": self.plan.rows,
            "training_episodes": progress.episodes,
            "cpu_seconds": self.cpu_seconds,
            "wall_seconds": meter.wall.seconds,
            "exchange_ms": meter.exchange_seconds / updates * 1e3,
            "update_ms": meter.rounds.seconds / updates * 1e3,
            "bytes_per_update": meter.traffic["training"].total() / updates,
            "bytes": {phase: dict(counts) for phase, counts in meter.traffic.items()},
            **msgspec.to_builtins(self.write_statement(finished=True)),
            "out": str(self.folder.path),
        }
        self.folder.write_summary(summary, self._home, self.plan.task.private_scores)
        return summary
