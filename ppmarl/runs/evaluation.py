"""Scoring a stored policy on fresh episodes."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ppmarl.arrays import Array
from ppmarl.errors import ConfigError, TaskError
from ppmarl.runs.folder import RunFolder
from ppmarl.runs.policy import ModuleSource, Policy, load_policy
from ppmarl.runs.tasks import SIMULATORS, EnvSource, open_task, task_kind, task_name
from ppmarl.simulation.scoring import Act, Score
from ppmarl.simulation.simulator import random_actions
from ppmarl.simulation.task import Task


def evaluate(
    path: str | Path,
    *,
    env: EnvSource | None = None,
    env_args: Mapping[str, Any] | None = None,
    episodes: int | None = None,
    seed: int = 0,
    random_agents: Collection[str] = (),
    actor_module: ModuleSource = None,
    algo: str | type | None = None,
    best: bool = False,
    video: str | Path | None = None,
) -> Score:
    """Score a run's policy. `random_agents` play at random instead, as a control.

    From a federation agent's own folder, any teammates in the task play at random, and
    `random_score` is the score when the agent does too.
    A task from outside ppmarl must be passed again as `env`: a folder never decides what runs.
    With `video`, one more episode is drawn into that GIF file.
    """
    folder = RunFolder(path)
    manifest = folder.read_manifest()
    trained_on = manifest.task.name
    if env is None and trained_on not in SIMULATORS:
        raise ConfigError(
            f"this run was trained on {trained_on}; name the task to score it on with --env"
        )
    if seed < 0 or (episodes is not None and episodes < 1):
        raise ConfigError(f"episodes must be at least 1 and seed at least 0: {episodes}, {seed}")
    source = trained_on if env is None else env
    stored = folder.read_arguments() if trained_on == task_name(source) else {}
    task = open_task(source, task_kind(task_name(source)).reopening(stored, dict(env_args or {})))
    policy = load_policy(path, actor_module=actor_module, algo=algo, best=best)
    for name in random_agents:
        policy.actor(name)
    elsewhere = [x for x in task.spec.names if x in manifest.task.names and x not in policy.actors]
    random_agents = [*random_agents, *elsewhere]
    if video:
        task.record_video(playing(policy, task, seed, random_agents), Path(video), seed)
    episodes = episodes or task.usual_episodes(manifest.config["eval_episodes"])
    score = task.score(playing(policy, task, seed, random_agents), episodes, seed)
    if folder.owner:
        control = task.score(playing(policy, task, seed, task.spec.names), episodes, seed)
        score |= {"random_agents": random_agents, "random_score": control["score"]}
    return score | {"task": task.spec.name, "actions": "sampled" if policy.sampled else "greedy"}


def playing(policy: Policy, task: Task, seed: int = 0, random_agents: Collection[str] = ()) -> Act:
    """The policy as a task's scorer and pictures take it."""
    task.follow([actor.spec for actor in policy.actors.values()])
    agents, names, rng = task.spec.agents, task.spec.names, np.random.default_rng(seed)
    if not policy.actors.keys() <= set(names) <= {*policy.actors, *random_agents}:
        raise TaskError(f"the task has agents {names}, and the policy {list(policy.actors)}")
    for agent in agents:
        if agent.name in policy.actors and policy.actor(agent.name).spec != agent:
            raise TaskError(
                f"{agent.name}'s spaces in this task differ from those it was trained on"
            )
    policy.reset(seed)

    def act(observations: list[Array], present: Array, starting: Array) -> list[Array]:
        by_name = (
            {x: each[names.index(x)] for x in policy.actors} for each in (observations, present)
        )
        chosen = policy.act(next(by_name), next(by_name), starting)
        return [
            random_actions(agent, seen, rng) if agent.name in random_agents else chosen[agent.name]
            for agent, seen in zip(agents, observations, strict=True)
        ]

    return act
