"""One approach on one seed: train it, watch it, attack it, and store what was measured."""

import functools
import logging
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ppmarl.arrays import Array, State
from ppmarl.audit.approaches import APPROACHES, ENCRYPTED_MADDPG, IdentityCritic
from ppmarl.audit.attacks import difference_losses, strongest_attack
from ppmarl.audit.counting import multiply_adds
from ppmarl.audit.records import Request, write_record
from ppmarl.audit.views import Table, Wiretap
from ppmarl.errors import PpmarlError, TaskError
from ppmarl.nn.architecture import NetworkSettings
from ppmarl.privacy.accounting import Mechanism
from ppmarl.runs.algorithms import settings_for
from ppmarl.runs.folder import RunFolder
from ppmarl.runs.migrations import checkpoint_from_1
from ppmarl.runs.planning import Plan, make_plan
from ppmarl.runs.policy import make_policy
from ppmarl.runs.sweep import finish_run
from ppmarl.runs.training import own_torch_state

_KNOWN_EPISODES, _HELD_OUT_EPISODES = 2**65, 2**66  # Apart from training's and scoring's seeds.
_KNOWN_EXCHANGES = 4
_DECISIONS = 200
_PAPER_NOISE_SCALE = 0.01
_ATTACKED = {
    "coordinator": "truth",
    "keyed_coordinator": "truth",
    "agent": "others_truth",
    "messages": "others_truth",
    "own_q": "others_q",
    "own_q_and_reply": "others_q",
}


def measure(request: Request, name: str, seed: int, folder: Path) -> None:
    """An approach that cannot run is recorded with the reason, so that the others still count."""
    try:
        with own_torch_state(threads=1):
            torch.default_generator.manual_seed(seed)
            record = _measure(request, name, seed, folder / "runs" / f"{name}-{seed}")
    except PpmarlError as error:
        record = {"not_run": str(error).replace(str(folder), ".")}
        if isinstance(error, TaskError) and request.settings.get("env_args"):
            logging.getLogger(__name__).warning("%s did not run: %s", name, error)
            record = {"not_run": "the task failed; its message may quote its private arguments"}
    write_record(folder, f"{name}-{seed}", record)


def _settings(request: Request, name: str, seed: int) -> dict[str, Any]:
    approach = APPROACHES[name]
    algorithms = {each.settings.get("algo", "ppmarl") for each in APPROACHES.values()}
    settings = settings_for(approach.settings.get("algo", "ppmarl"), request.settings, algorithms)
    # A row that runs on for several steps could not be matched with one step's truth.
    settings |= {**approach.settings, "seed": seed, "lookahead": 1}
    if approach.encrypted:
        settings["scheme"] = request.scheme
    else:
        settings.pop("scheme_args", None)
    if approach.discrete and request.env == "drone":
        settings["env_args"] = {**settings.get("env_args", {}), "discrete": True}
    return settings


def _measure(request: Request, name: str, seed: int, out: Path) -> State:
    settings = _settings(request, name, seed)
    if name == ENCRYPTED_MADDPG:
        return _measure_untrained(request.env, settings)
    summary = finish_run(request.env, out, settings)
    folder = RunFolder(out)
    modules = {key: value for key, value in settings.items() if key.endswith("_module")}
    plan = make_plan(request.env, modules, resumed=folder)
    states = {
        x: folder.read_checkpoint(
            x, summary["updates"], functools.partial(checkpoint_from_1, plan.session, x, False)
        )
        for x in _learners(out, plan)
    }
    wiretap = Wiretap(plan, states)
    known = wiretap.record(_KNOWN_EPISODES + seed, _KNOWN_EXCHANGES)
    held_out = wiretap.record(_HELD_OUT_EPISODES + seed, 1)
    kept = ("score", "updates", "rows_per_update", "update_ms", "exchange_ms", "bytes")
    record = {key: summary[key] for key in kept} | _counts(plan, wiretap)
    if name == "PP-MARL-sum" and "reply" in held_out:
        record["differencing"] = _differencing(plan, held_out["reply"][:, 0])
    return record | {"attacks": _attacks(known, held_out)}


def _learners(out: Path, plan: Plan) -> list[str]:
    return [*plan.session.addresses, *(path.name for path in out.glob("coordinator"))]


def _measure_untrained(env: str, settings: dict[str, Any]) -> State:
    """Training this would take hours, so its cost comes from a few updates, without releases."""
    usual = make_plan(env, settings)
    width = max(agent.feature_width + agent.action.width for agent in usual.task.spec.agents)
    hidden = usual.session.config[NetworkSettings].hidden
    plan = make_plan(
        env, settings | {"q_size": width, "critic_hidden": hidden, "critic_module": IdentityCritic}
    )
    wiretap = Wiretap(plan, {})
    known, held_out = wiretap.record(_KNOWN_EPISODES, 1), wiretap.record(_HELD_OUT_EPISODES, 1)
    meter, updates = wiretap.driver.meter, 2
    costs = {
        "updates": updates,
        "rows_per_update": plan.rows,
        "update_ms": meter.rounds.seconds / updates * 1e3,
        "exchange_ms": meter.exchange_seconds / updates * 1e3,
        "bytes": {phase: dict(counts) for phase, counts in meter.traffic.items()},
    }
    return costs | _counts(plan, wiretap) | {"attacks": _attacks(known, held_out)}


def _counts(plan: Plan, wiretap: Wiretap) -> State:
    driver, rows = wiretap.driver, plan.session.config.run.copies
    wiretap.scheme.calls.clear()
    training = multiply_adds(wiretap.next_exchange)
    calls = dict(wiretap.scheme.calls) if wiretap.scheme.security_bits else {}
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
        "scheme_calls": calls,
        "decision_multiply_adds": acting,
        "decision_bytes": driver.meter.traffic["execution"].total() / rows,
        "decision_ms": (time.process_time() - start) / _DECISIONS * 1e3,
    }


def _attacks(known: Table, held_out: Table) -> State:
    for table in (known, held_out):
        if "reply" in table:
            table["own_q_and_reply"] = np.hstack([table["own_q"], table["reply"]])
    results = {}
    for view, truth in _ATTACKED.items():
        if view in known:
            attack, guess = strongest_attack(
                known[view], known[truth], held_out[view], held_out[truth]
            )
            results[view] = {
                "attack": attack,
                "guess": guess.astype(np.float32),
                "blind": known[truth].mean(axis=0),
                "truth": held_out[truth],
            }
    return results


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
