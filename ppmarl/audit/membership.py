"""Membership inference: given the policies, was this episode among those that trained them?

Episodes of random play are dealt at random into two halves, and PP-MARL trains on one half as it
would on logs. The attacker holds an episode, and scores it by how closely the policies repeat its
actions (Yeom et al., 2018). Chance is an area of 0.5 under the ROC curve.
"""

import math
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch
from msgspec import structs
from scipy.stats import mannwhitneyu

from ppmarl.arrays import Array, State
from ppmarl.audit.views import Notes
from ppmarl.buffers.rollout import Rollout, Transitions
from ppmarl.protocol.world import World
from ppmarl.runs.parties import Parties
from ppmarl.runs.planning import make_plan
from ppmarl.schemes.plain import Plain
from ppmarl.simulation.logged import LOGS
from ppmarl.simulation.task import Task

EPISODES, STEPS = 100, 5
"""In each half. An episode here is a stretch of so many steps."""
_DRAWS, _SPLIT_STREAM = 64, 1
_MEMORISING = {
    "imitation": 100.0, "hidden": (64, 64), "actor_lr": 2e-2, "local_steps": 1, "actor_every": 1,
}  # fmt: skip
DEFAULTS, CONTROL = "Defaults for logs", "Made to memorise: the control"
PROTECTED = "Made to memorise, under DP-SGD"
ARMS: dict[str, dict[str, Any]] = {
    DEFAULTS: {},
    CONTROL: _MEMORISING,
    PROTECTED: _MEMORISING | {"dp": "sgd"},
}


def infer_membership(task: Task, seed: int, updates: int, privacy: Mapping[str, Any]) -> State:
    """Each arm's score for every episode. `privacy` may hold the ε and δ for DP-SGD."""
    episodes = _random_play(task, seed)
    members = np.random.default_rng([seed, _SPLIT_STREAM]).permutation(2 * EPISODES) < EPISODES
    rewards = np.array([own.reward for own in episodes])
    common = {
        "algo": "ppmarl", "seed": seed, "updates": updates, "decay_updates": updates,
        "teams": [task.spec.names], "episode_steps": STEPS,
        "reward_range": (rewards.min(), rewards.max() + 1e-6),
    }  # fmt: skip
    arms = {}
    for name, settings in ARMS.items():
        parties = _trained(task, episodes, members, common | dict(privacy) | settings, updates)
        ledger = parties.agents[0].ledger
        spent = ledger.allowances["sgd"].cost(ledger.samples) if "dp" in settings else None
        arms[name] = {"scores": _closeness(parties, episodes), "spent": spent}
    return {"members": members, "updates": updates, "arms": arms}


def _random_play(task: Task, seed: int) -> list[Transitions]:
    """Each agent's, as [steps, episodes, ...]."""
    plan = make_plan(task, {"algo": "ddpg", "teams": [task.spec.names]})
    copies = min(plan.session.config.run.copies, EPISODES // 2)
    config = plan.session.config.changed(copies=copies)
    parties = Parties.on_trial(replace(plan, session=replace(plan.session, config=config)), seed)
    notes, played = [Notes() for _ in parties.agents], []
    for agent, own in zip(parties.agents, notes, strict=True):
        agent.observer = own
    with closing(cast(World, parties.world).simulator):
        for _ in range(math.ceil(2 * EPISODES / copies)):
            parties.collect(STEPS)
            played.append([own.rollout.steps for own in notes])
    by_column = (zip(*own, strict=True) for own in zip(*played, strict=True))
    return [Transitions(*(np.hstack(x)[:, : 2 * EPISODES] for x in own)) for own in by_column]


def _trained(
    task: Task, episodes: list[Transitions], members: Array, settings: State, updates: int
) -> Parties:
    spec = structs.replace(task.spec, name=LOGS, logged_steps=EPISODES * STEPS)
    plan = make_plan(Task(spec, {}, EPISODES), settings)
    # The attacker reads the policies, not the wire, so encryption would only cost time.
    parties = Parties.on_trial(replace(plan, session=replace(plan.session, scheme=Plain())))
    parties.set_up()
    starting, ended = np.zeros((2, STEPS, EPISODES), bool)
    starting[0] = ended[-1] = True
    for agent, own in zip(parties.agents, episodes, strict=True):
        agent.remember(Rollout(Transitions(*(x[:, members] for x in own)), starting, ended))
    for update in range(1, updates + 1):
        parties.exchange(update)
    return parties


@torch.no_grad()
def _closeness(parties: Parties, episodes: list[Transitions]) -> Array:
    scores, rng = np.zeros(2 * EPISODES), np.random.default_rng(0)
    for agent, own in zip(parties.agents, episodes, strict=True):
        actor = agent.learner.actor
        batch = agent.learner.batch(Transitions(*(x.reshape(-1, *x.shape[2:]) for x in own)))
        outputs = actor.network(batch.features)
        # For choices, the mean of many draws shows how sure the policy is.
        chosen = sum(actor.head.relaxed(outputs, batch.mask, rng) for _ in range(_DRAWS)) / _DRAWS
        misses = ((chosen - batch.action).square() * batch.present).mean(dim=1)
        scores -= misses.reshape(STEPS, -1).sum(dim=0).numpy(force=True)
    return scores


def area_under_curve(scores: Array, members: Array) -> float:
    """The chance that a member outscores a stranger, with ties counting half, or the reverse.

    An actor can also learn to shun the logged actions, and an attacker would use that as well.
    """
    inside, outside = scores[members], scores[~members]
    area = float(mannwhitneyu(inside, outside).statistic / (len(inside) * len(outside)))
    return max(area, 1 - area)


def chance_margin(members: Array) -> float:
    """Nineteen times in twenty, blind scores give an area within this of 0.5."""
    return 1.96 * math.sqrt((len(members) + 1) / (12 * members.sum() * (~members).sum()))
