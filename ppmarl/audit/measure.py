"""One approach on one seed: train it, watch it, attack it, and store what was measured."""

import functools
import logging
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ppmarl.arrays import Array, State
from ppmarl.audit.approaches import APPROACHES, BY_ALGORITHM, ENCRYPTED_MADDPG, IdentityCritic
from ppmarl.audit.attacks import difference_losses
from ppmarl.audit.checks import FROM_THE_RUN, store
from ppmarl.audit.controls import run_controls
from ppmarl.audit.counting import multiply_adds
from ppmarl.audit.leakage import Attacker
from ppmarl.audit.membership import infer_membership
from ppmarl.audit.records import MEMBERSHIP, Request
from ppmarl.audit.wiretap import Wiretap
from ppmarl.errors import PpmarlError, TaskError
from ppmarl.nn.architecture import NetworkSettings
from ppmarl.privacy.accounting import Mechanism
from ppmarl.protocol.party import COORDINATOR
from ppmarl.runs.algorithms import settings_for
from ppmarl.runs.folder import RunFolder
from ppmarl.runs.migrations import checkpoint_from_1
from ppmarl.runs.planning import Plan, make_plan
from ppmarl.runs.policy import make_policy
from ppmarl.runs.sweep import finish_run
from ppmarl.runs.tasks import open_task
from ppmarl.runs.training import own_torch_state
from ppmarl.schemes.plain import Plain

ALGORITHMS = {x.settings["algo"] for x in APPROACHES.values() if "algo" in x.settings}
_ATTACKED_ROWS = 6144
_DECISIONS = 100
FEWEST_UPDATES = 4
_MEMBERSHIP_UPDATES, _QUICK_MEMBERSHIP_UPDATES = 600, 150
_PAPER_NOISE_SCALE = 0.01
_SHOWN_SETTINGS = ("algo", "critic", "scheme", "dp", "shared_reward")


def measure(request: Request, name: str, seed: int, folder: Path) -> None:
    """An approach that cannot run is recorded with the reason, so that the others still count."""
    record_name = f"{name}-{seed}"
    try:
        with own_torch_state(threads=1):
            torch.default_generator.manual_seed(seed)
            record = _measure(request, name, seed, request.run_folder(folder, record_name))
    except PpmarlError as error:
        record = {"not_run": str(error).replace(str(folder), ".")}
        if isinstance(error, TaskError) and request.settings.get("env_args"):
            logging.getLogger(__name__).warning("%s did not run: %s", name, error)
            record = {"not_run": "the task failed; its message may quote its private arguments"}
    store(folder, record_name, record)


def steps_of(plan: Plan, updates: int | None = None) -> int:
    run = plan.session.config.run
    return run.copies * (plan.warm_up_steps + run.steps_per_update * (updates or run.updates))


def _settings(request: Request, name: str, seed: int) -> dict[str, Any]:
    approach = APPROACHES[name]
    settings = settings_for(
        approach.settings.get("algo", request.algo), request.settings, ALGORITHMS
    )
    arguments = settings.get("env_args", {}) | approach.settings.get("env_args", {})
    if approach.discrete and request.env == "drone":
        arguments["discrete"] = True
    settings |= {**approach.settings, "seed": seed, "env_args": arguments}
    if approach.encrypted:
        settings["scheme"] = request.scheme
    else:
        settings.pop("scheme_args", None)
    return settings


def _measure(request: Request, name: str, seed: int, out: Path) -> State:
    if name == MEMBERSHIP:
        task = open_task(request.env, request.settings.get("env_args", {}))
        usual = _QUICK_MEMBERSHIP_UPDATES if request.quick else _MEMBERSHIP_UPDATES
        privacy = {key: x for key, x in request.settings.items() if key in ("epsilon", "delta")}
        return infer_membership(
            task, seed, min(usual, request.settings.get("updates", usual)), privacy
        )
    settings = _settings(request, name, seed)
    if name == ENCRYPTED_MADDPG:
        return _measure_untrained(request.env, settings)
    shortened = False
    if request.steps and name not in request.whole:
        plan = make_plan(request.env, settings)
        budget = max(request.steps, steps_of(plan, FEWEST_UPDATES))
        if shortened := budget < steps_of(plan):
            settings["steps"] = budget
    finish_run(request.env, out, settings)
    modules = {key: value for key, value in settings.items() if key.endswith("_module")}
    plan = make_plan(request.env, modules, resumed=RunFolder(out))
    differenced = name == BY_ALGORITHM["ppmarl"]
    return measure_run(plan, RunFolder(out), differenced=differenced) | {"shortened": shortened}


def measure_run(plan: Plan, folder: RunFolder, *, differenced: bool = False) -> State:
    """Of a finished run, which it only reads."""
    summary = folder.read_summary()
    parties = [*plan.session.addresses, *(x.name for x in folder.path.glob(COORDINATOR))]
    states = {
        x: folder.read_checkpoint(
            x, summary["updates"], functools.partial(checkpoint_from_1, plan.session, x, False)
        )
        for x in parties
    }
    kept = {key: summary[key] for key in FROM_THE_RUN if key in summary}
    return _attack(plan, states, _ATTACKED_ROWS, differenced=differenced) | kept


def _measure_untrained(env: str, settings: dict[str, Any]) -> State:
    """Training this would take hours, so its cost comes from one update, without releases."""
    usual = make_plan(env, settings)
    width = max(agent.feature_width + agent.action.width for agent in usual.task.spec.agents)
    hidden = usual.session.config[NetworkSettings].hidden
    plan = make_plan(
        env, settings | {"q_size": width, "critic_hidden": hidden, "critic_module": IdentityCritic}
    )
    return _attack(plan, {}, plan.rows)


def _attack(
    plan: Plan, states: Mapping[str, State], rows: int, *, differenced: bool = False
) -> State:
    """With the costs of the exchanges that it watched, for which a run has better figures."""
    encrypted, settings = bool(plan.session.scheme.security_bits), plan.session.config.flat()
    with Wiretap(plan, states) as wiretap:
        table, meter = wiretap.record(rows, whole_episodes=True), wiretap.driver.meter
    attacker, updates = Attacker(table), len(table["episode"]) // plan.rows
    record: State = {
        "settings": {key: settings[key] for key in _SHOWN_SETTINGS if key in settings},
        "noised": bool(plan.session.allowances),
        "shortened": False,
        "higher_is_better": True,
        "updates": updates,
        "rows_per_update": plan.rows,
        "update_ms": meter.rounds.seconds / updates * 1e3,
        "exchange_ms": meter.exchange_seconds / updates * 1e3,
        "bytes": {phase: dict(counts) for phase, counts in meter.traffic.items()},
        "scheme_calls": wiretap.calls if encrypted else {},
        "recipients": wiretap.views.recipients(),
        "attacks": attacker.on_observations(encrypted=encrypted),
        "secrets": attacker.by_party(),
        "not_measured": wiretap.views.not_measured(table),
        "key_opens_uploads": encrypted and bool(wiretap.views.way_in),
    }
    if states and len(wiretap.team) > 1 and not plan.session.config.rewards.shared_reward:
        with Wiretap(plan, None) as start:
            first = start.record(rows, whole_episodes=True)
        record["reward_function"] = Attacker(first).on_reward_function(table)
    record["controls"] = run_controls(plan, states, record["recipients"])
    if differenced and table["reply"].size:
        record["differencing"] = _differencing(plan, table["reply"][: plan.rows, 0])
    return record | _counts(plan, states)


def _counts(plan: Plan, states: Mapping[str, State]) -> State:
    """The networks do the same work under any scheme, so this takes the quickest."""
    with Wiretap(plan, states, Plain()) as wiretap:
        driver = wiretap.driver
        wiretap.play()
        training = multiply_adds(wiretap.exchange)
        driver.meter.reset()
        driver.collect(1)
    policy = make_policy(
        [agent.learner.actor for agent in driver.agents], plan.session.teams, False
    )
    seen = {agent.name: agent.blank_observations(1) for agent in plan.task.spec.agents}
    decide = functools.partial(policy.act, seen)
    acting = multiply_adds(decide)
    start = time.process_time()
    for _ in range(_DECISIONS):
        decide()
    return {
        "training_multiply_adds": training,
        "decision_multiply_adds": acting,
        "decision_bytes": driver.meter.traffic["execution"].total()
        / plan.session.config.run.copies,
        "decision_ms": (time.process_time() - start) / _DECISIONS * 1e3,
    }


def _differencing(plan: Plan, errors: Array) -> State:
    config = plan.session.config.changed(release_loss=True, dp="release")
    [allowance] = plan.algorithm.allowances(config, plan.task.spec, plan.session.teams).values()
    mechanisms = {
        "no noise": None,
        "the paper's Laplace noise, of scale 0.01": Mechanism(
            "laplace", _PAPER_NOISE_SCALE * len(errors)
        ),
        f"ppmarl's noise, at epsilon {config.privacy.epsilon:g} for the run": allowance.mechanism,
    }
    return difference_losses(np.minimum(errors**2, 1), mechanisms)
