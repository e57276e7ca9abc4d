"""`ppmarl.train`: plan, set up the parties, run the updates, and leave a run folder."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ppmarl.config import given_settings
from ppmarl.errors import ConfigError
from ppmarl.runs.folder import RunFolder
from ppmarl.runs.interrupts import deferred_interrupt
from ppmarl.runs.loop import Training
from ppmarl.runs.metrics import Progress
from ppmarl.runs.origin import Origin
from ppmarl.runs.planning import Plan, make_plan, refuse_ignored
from ppmarl.runs.policy import Policy, make_policy, torch_threads
from ppmarl.runs.statement import Statement
from ppmarl.runs.tasks import EnvSource
from ppmarl.simulation.processes import cpu_seconds
from ppmarl.simulation.task import Task
from ppmarl.storage import fresh_folder


@dataclass(frozen=True)
class Run:
    """A finished run: its folder, what `summary.json` and `privacy.txt` say, and its policy."""

    path: Path
    summary: dict[str, Any]
    statement: Statement
    policy: Policy
    task: Task


def train(
    env: EnvSource,
    *,
    out: str | Path | None = None,
    config: str | Path | None = None,
    resume: bool = False,
    start_from: str | Path | None = None,
    progress: Callable[[Progress], None] | None = None,
    planned: Callable[[Plan], None] | None = None,
    **settings: Any,
) -> Run:
    """Train on `env`: a built-in task, "logs", "module:factory", or a function that makes one.

    `settings` are the keys of docs/settings.md, and override those in the TOML file `config`.
    `start_from` is an earlier run's folder: agents of the same name start with its networks.
    `planned` is called before training, and `progress` after each update.
    Ctrl-C saves a checkpoint and then raises `KeyboardInterrupt`.
    """
    if resume and out is None:
        raise ConfigError("resume needs out, the folder of the run to continue")
    given = given_settings(settings, config)

    def check(plan: Plan) -> None:
        if not plan.manifest.checkpoint:
            refuse_ignored(plan.ignored(given))
        if planned:
            planned(plan)

    folder = RunFolder(out if out is not None else new_folder_name(env))
    return run_in(folder, env, given, resume, start_from, progress, check)


def plan_run(
    folder: RunFolder | None,
    env: EnvSource,
    given: Mapping[str, Any],
    start_from: str | Path | None,
) -> Plan:
    """Of a new run, or of the one in `folder`. It writes nothing."""
    resumed = folder if folder and folder.holds_run else None
    origin = Origin(start_from) if start_from else None
    return _with_heirs(make_plan(env, given, None, resumed, origin), given)


def run_in(
    folder: RunFolder,
    env: EnvSource,
    given: Mapping[str, Any],
    resume: bool = True,
    start_from: str | Path | None = None,
    progress: Callable[[Progress], None] | None = None,
    planned: Callable[[Plan], None] = lambda plan: None,
) -> Run:
    """As one of several runs, which may be given settings that only the others use."""
    started = cpu_seconds()
    with _within_memory(), ExitStack() as stack:
        if resuming := folder.holds_run:
            stack.enter_context(folder.claimed(resume=resume))
        planned(plan := plan_run(folder, env, given, start_from))
        stack.enter_context(own_torch_state(plan.session.config.run.threads))
        training = Training(plan, folder, started, stack)
        training.parties.set_up()
        if not resuming:  # Only now, so that bad input leaves nothing behind.
            stack.enter_context(folder.claimed(resume=False))
        with deferred_interrupt() as interrupt:
            training.run(progress, interrupt.is_set)
        statement = training.write_statement(finished=True)
        if interrupt.is_set():
            raise KeyboardInterrupt(f"saved {folder.path} at update {training.update}")
        summary, agents = training.finish(), training.parties.agents
        actors = [agent.learner.actor.cpu() for agent in agents]
        policy = make_policy(actors, plan.session.teams, summary.get("actions") == "sampled")
        return Run(folder.path, summary, statement, policy, plan.task)


@contextmanager
def _within_memory() -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:  # NumPy's and torch's.
        if not re.search("Unable to allocate|can't allocate memory", str(error)):
            raise
        raise ConfigError(
            f"out of memory ({error}); lower copies, steps_per_update or rows"
        ) from error


def _with_heirs(plan: Plan, given: Mapping[str, Any]) -> Plan:
    begun, origin, heirs = plan.manifest.checkpoint, plan.origin, plan.manifest.inherited
    if begun and origin and not heirs:
        raise ConfigError("cannot resume with --from: the run began with new networks")
    if heirs and not (begun or origin):
        raise ConfigError("the run stopped before its first checkpoint; give --from again")
    if begun or not origin:
        return plan
    plan = plan.inherited_by(origin.heirs(plan.task.spec))
    ledgers = filter(None, map(plan.carried, range(len(plan.session.addresses))))
    spent = max((x.carried(y)[0] for x in ledgers for y in plan.session.allowances), default=0)
    if spent and "epsilon" not in given:
        raise ConfigError(
            f"these logs have cost epsilon {spent:.3g} already; "
            "say with --epsilon how much more this run may spend"
        )
    return plan


def new_folder_name(env: EnvSource) -> Path:
    name = re.sub(r"\W+", "-", env.partition(":")[0]) if isinstance(env, str) else "run"
    return fresh_folder(name)


@contextmanager
def own_torch_state(threads: int) -> Iterator[None]:
    with torch_threads(threads), torch.random.fork_rng(devices=[]), torch.enable_grad():
        yield
