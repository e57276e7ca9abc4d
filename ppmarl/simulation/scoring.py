"""A policy's mean return on fresh episodes."""

import math
from collections.abc import Callable
from contextlib import closing
from typing import Any

import numpy as np

from ppmarl.arrays import Array
from ppmarl.simulation.simulator import Simulator, Tally, TaskSpec

Act = Callable[[list[Array], Array, Array], list[Array]]
"""(observations by agent, who acts [agents, copies], which copies start an episode) -> actions."""
Score = dict[str, Any]
EVALUATION_STREAM = 1 << 64  # Above every training seed, so no episode is one that was trained on.
MOST_COPIES = 25


def score_episodes(
    open_simulator: Callable[[int, int], Simulator],
    spec: TaskSpec,
    act: Act,
    episodes: int,
    seed: int,
    most_copies: int = MOST_COPIES,
    warm_up: int = 0,
) -> Score:
    """Each copy plays a set number of episodes. Taking the first to end would favour short ones.

    Episodes that begin in the first `warm_up` steps are not counted.
    """
    copies = min(episodes, most_copies)
    left = episodes // copies + (np.arange(copies) < episodes % copies)
    tally, finished, starting = Tally(len(spec.agents), copies), [], np.ones(copies, bool)
    with closing(open_simulator(copies, EVALUATION_STREAM + seed)) as simulator:
        counted, steps = np.full(copies, not warm_up), 0
        while (left > 0).any():
            step = simulator.step(act(*simulator.observe(), starting))
            finished.append(tally.add(step)[:, (counted & (left > 0))[step.ended]])
            left -= step.ended & counted
            starting, steps = step.ended, steps + 1
            counted |= starting & (steps >= warm_up)
    returns = np.concatenate(finished, axis=1)
    scores = returns.mean(axis=0)
    return {
        "score": float(scores.mean()),
        "standard_error": float(scores.std(ddof=1) / math.sqrt(episodes)) if episodes > 1 else None,
        "higher_is_better": True,
        "episodes": episodes,
        "agent_scores": dict(zip(spec.names, returns.mean(axis=1).tolist(), strict=True)),
    }


def with_error(score: Score, digits: str) -> str:
    spread = f" ± {error:.2g}" if (error := score["standard_error"]) else ""
    return f"{score['score']:{digits}}{spread}"


def describe_score(score: Score) -> list[tuple[str, str]]:
    rows = [("Score", f"{with_error(score, '.4g')} over {score['episodes']} episodes")]
    if oracle := score.get("oracle"):
        rows.append(("Share of the oracle", f"{score['score'] / oracle:.1%} of {oracle:.4g}"))
    if len(set(score["agent_scores"].values())) > 1:
        rows += [(f"  {name}", f"{own:.4g}") for name, own in score["agent_scores"].items()]
    return rows
