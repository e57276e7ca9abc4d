"""Scoring a policy on fresh episodes."""

import math
from collections.abc import Callable, Collection, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from ppmarl.arrays import Array
from ppmarl.envs.drone import DroneSimulator, oracle_scores
from ppmarl.envs.iov.rules import kept_for_trace
from ppmarl.errors import ConfigError, TaskError
from ppmarl.runs.folder import RunFolder
from ppmarl.runs.policy import ModuleSource, Policy, load_policy
from ppmarl.runs.tasks import IOV, SIMULATORS, EnvSource, Task, open_task, task_name
from ppmarl.simulation.simulator import Tally, random_actions

_EVALUATION_STREAM = 1 << 64  # Above every training seed, so no episode is one that was trained on.
_MOST_COPIES, _MOST_DRONE_COPIES = 25, 2048


def evaluate(
    path: str | Path,
    *,
    env: EnvSource | None = None,
    env_args: Mapping[str, Any] | None = None,
    episodes: int | None = None,
    seed: int = 0,
    random_agents: Collection[str] = (),
    actor_module: ModuleSource = None,
) -> dict[str, Any]:
    """Score a run's policy. `random_agents` play at random instead, as a control.

    A task from outside ppmarl must be passed again as `env`: a folder never decides what runs.
    """
    manifest = RunFolder(path).read_manifest()
    trained_on = task_name(manifest.task.name)
    if env is None and trained_on not in SIMULATORS:
        raise ConfigError(
            f"this run was trained on {manifest.task.name}; name the task to score it on with --env"
        )
    if seed < 0 or (episodes is not None and episodes < 1):
        raise ConfigError(f"episodes must be at least 1 and seed at least 0: {episodes}, {seed}")
    source, given = trained_on if env is None else env, dict(env_args or {})
    stored = manifest.config.env_args if trained_on == task_name(source) else {}
    if stored and trained_on == IOV and "trace" in given:
        stored = kept_for_trace(stored, given["trace"])
    task = open_task(source, stored | given)
    policy = load_policy(path, actor_module=actor_module)
    for name in random_agents:
        policy.actor(name)
    if episodes is None and task.city and not task.city.synthetic:
        episodes = len(task.city.vehicles)
    return score_policy(
        policy, task, episodes or manifest.config.eval_episodes, seed, random_agents
    )


def score_policy(
    policy: Policy, task: Task, episodes: int, seed: int = 0, random_agents: Collection[str] = ()
) -> dict[str, Any]:
    agents, rng = task.spec.agents, np.random.default_rng(seed)
    if sorted(task.spec.names) != sorted(policy.actors):
        raise TaskError(
            f"the task has agents {task.spec.names}, and the policy {list(policy.actors)}"
        )
    for agent in agents:
        if policy.actor(agent.name).spec != agent:
            raise TaskError(
                f"{agent.name}'s spaces in this task differ from those it was trained on"
            )

    def act(observations: list[Array]) -> list[Array]:
        chosen = policy.act(dict(zip(task.spec.names, observations, strict=True)))
        return [
            random_actions(agent, seen, rng) if agent.name in random_agents else chosen[agent.name]
            for agent, seen in zip(agents, observations, strict=True)
        ]

    if task.city:
        from ppmarl.envs.iov.scoring import score_days

        return score_days(
            act, task.city, episodes, np.random.default_rng(_EVALUATION_STREAM + seed)
        )
    returns, oracle = _play(act, task, episodes, seed)
    scores = returns.mean(axis=0)
    return {
        "score": float(scores.mean()),
        "standard_error": float(scores.std(ddof=1) / math.sqrt(episodes)) if episodes > 1 else None,
        "higher_is_better": True,
        "episodes": episodes,
        **({"oracle": float(np.mean(oracle))} if oracle else {}),
        "agent_scores": dict(zip(task.spec.names, returns.mean(axis=1).tolist(), strict=True)),
    }


def _play(
    act: Callable[[list[Array]], list[Array]], task: Task, episodes: int, seed: int
) -> tuple[Array, list[float]]:
    """Returns, [agents, episodes], and the oracle's on the same episodes where there is one.

    Each copy plays a set number of episodes. Taking the first to finish would favour short ones.
    """
    if task.batch is None:
        raise TaskError("logs cannot score a policy; name a simulator with --env")
    rules = task.drone_rules
    copies = min(
        episodes, rules.copies_within_memory(_MOST_DRONE_COPIES) if rules else _MOST_COPIES
    )
    left = episodes // copies + (np.arange(copies) < episodes % copies)
    tally, returns, oracle = Tally(len(task.spec.agents), copies), [], []
    with closing(task.batch(copies, _EVALUATION_STREAM + seed)) as batch:
        while (wanted := left > 0).any():
            if isinstance(batch, DroneSimulator) and batch.time == 0:
                oracle += oracle_scores(batch.drones, batch.targets)[wanted].tolist()
            step = batch.step(act(batch.observe()[0]))
            returns.append(tally.add(step)[:, wanted[step.ended]])
            left -= step.ended
    return np.concatenate(returns, axis=1), oracle
