"""Bringing what earlier releases stored up to today's formats, in memory."""

from typing import Any

import numpy as np

from ppmarl.arrays import State
from ppmarl.config import Config
from ppmarl.privacy.cover import row_names
from ppmarl.privacy.history import Steps
from ppmarl.protocol.party import COORDINATOR, WORLD
from ppmarl.protocol.session import Session, agent_index
from ppmarl.team.critics import CriticSettings
from ppmarl.team.outliers import Outliers
from ppmarl.team.reward_scale import VALUE_RANGE, RewardScale

_PAID_ALIKE = ("drone", "iov")
_TOOK_ONE_EPOCH = ("maddpg", "facmac", "fedq")
_RENAMED_TASKS = {"ppmarl.envs.gridworld:parallel_env": "gridworld"}


def arguments_from_1(task: str, arguments: dict[str, Any]) -> dict[str, Any]:
    """With those that the task has gained since, as they then were."""
    added = {"rewards": "shared", "test_trace": None, "test_days": None} if task == "iov" else {}
    return added | arguments


def manifest_from_1(manifest: dict[str, Any]) -> dict[str, Any]:
    """Its `env_args` are the task's whole arguments, until the manifest is next written."""
    config, task = manifest["config"], manifest["task"]
    task["name"] = _RENAMED_TASKS.get(task["name"], task["name"])
    config["shared_reward"] = task["name"] in _PAID_ALIKE
    config["env_args"] = arguments_from_1(task["name"], config["env_args"])
    if config["algo"] in _TOOK_ONE_EPOCH:
        config |= {"local_epochs": 1, "error_gain": 1.0}
    return manifest


def manifest_from_2(manifest: dict[str, Any]) -> dict[str, Any]:
    if "tolerate" in (config := manifest["config"]):
        config["bound_influence"] = config["tolerate"] != 0
    return manifest


def checkpoint_from_2(state: State) -> State:
    if "learner" not in state:
        return state
    state["link"] = {"summed_with": state.pop("summed_with"), "heard": ""}
    if "pool" in (cover := state["rewards"]):  # Its rewards count as of an episode's first step.
        moments, ages = np.zeros(len(cover["pool"]), np.int64), np.zeros(0, np.int64)
        cover |= {"moments": moments, "ages": ages}
    cover |= {
        "outliers": {x: Outliers(0).state_dict() for x in ("own", "rest")},
        "floor": {},
        "payment": {},
    }
    if memory := state["learner"].get("memory"):
        memory["cover"] = np.zeros_like(memory["reward"])
    scale = state["learner"]["rewards"]
    scale |= {"unit": scale.pop("headroom"), "team_spread": scale["spread"], "need": 0.0}
    return state


def cover_from_2(memory: State, steps: Steps | None) -> State | None:
    """Format 2 kept logged rows' cover only in replay, in order and without their step ids."""
    if not steps or "retires" in memory or len(memory["reward"]) != steps[1] - steps[0] + 1:
        return None
    names = row_names(np.arange(steps[0], steps[1] + 1), memory["observation"])
    return {"names": names, "raw": np.full(len(names), np.nan), "covered": memory["reward"]}


def policy_from_1(weights: State) -> State:
    return {"weights": weights, "sampled": False, "clamps": True}


def checkpoint_from_1(session: Session, party: str, federated: bool, state: State) -> State:
    if party == COORDINATOR:
        return {"quarantined": {}, "discarded": 0} | state
    if party != WORLD:
        return _agent_from_1(session, agent_index(party), federated, state)
    starting = np.zeros(session.config.run.copies, bool)
    return state | {
        "simulator": state["batch"],
        "starting": starting,
        "checksum": state.get("trace"),
    }


def _agent_from_1(session: Session, index: int, federated: bool, state: State) -> State:
    config, actor, absent = session.config, state["actor"], state.get("absent", [])
    memory, seen = state["memory"], state["steps"] * config.run.copies
    if "retires" not in memory:
        memory = {"copies": config.run.copies, "ended": np.True_} | memory
    variance = actor["scale"].astype(float) ** -2
    learner = {
        "policy": actor["network"],
        "shift": actor["shift"],
        "scale": actor["scale"],
        "clamps": True,
        "moments": {"count": seen, "mean": actor["shift"].astype(float), "variance": variance},
        "rewards": _scale_from_1(config, **state["rewards"]),
        "memory": memory,
        "critic": state["critic"],
        "average": state.get("average"),
    }
    # The least that the ledger must have paid. An agent that was away missed some releases.
    spent = {"sgd": state["round"]} if index not in absent else {}
    if (release := session.allowances.get("release")) and not (federated or absent):
        spent["release"] = min(
            state["round"] // config[CriticSettings].release_every, release.limit
        )
    return {
        "round": state["round"],
        "absent": absent,
        "summed_with": [x for x in session.team_of(index) if x not in absent] if absent else None,
        "spent": spent,
        "rng": None,
        "rewards": {},
        "hidden": np.zeros((0, 0), np.float32),
        "verdict": [False, False],
        "learner": learner,
    }


def _scale_from_1(config: Config, centre: float, spread: float) -> State:
    """With the factor that the stored critic was trained under."""
    scale, factor = (
        RewardScale(config, 0),
        VALUE_RANGE * (1 - config.rewards.discount) / (spread or 1),
    )
    scale.centre, scale.spread = centre, scale.spread * scale.factor / factor
    scale.voted = scale.settled = bool(spread)
    scale.peak_value = 0.5 * scale.settled
    return scale.state_dict() | {"headroom": 1.0}
