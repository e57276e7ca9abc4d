"""Means over seeds, the differences between arms, and their 95% intervals."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.special import stdtrit

from ppmarl.runs.results import Summary
from ppmarl.runs.sweep import estimate

FORMAT = 2
ARMS = ("random", "alone", "private", "pooled")
Comparison = dict[str, Any]
Interval = list[float] | None
_DIFFERENCES = (("private", "alone"), ("pooled", "alone"), ("private", "pooled"))


def _around(centre: float, margin: float | None) -> Interval:
    return None if margin is None else [centre - margin, centre + margin]


def combination(samples: Sequence[Sequence[float]], weights: Sequence[float]) -> Interval:
    """The interval of a weighted sum of independent means, by Welch and Satterthwaite."""
    counts = np.array([len(sample) for sample in samples])
    if counts.min() < 2:
        return None
    parts = np.square(weights) * [np.var(sample, ddof=1) for sample in samples] / counts
    centre, variance = float(np.dot(weights, [np.mean(x) for x in samples])), float(parts.sum())
    freedom = 1 / np.sum((parts / variance) ** 2 / (counts - 1)) if variance else math.inf
    return _around(centre, float(stdtrit(freedom, 0.975)) * math.sqrt(variance))


def gain(scores: Sequence[float], baseline: Sequence[float], sign: int) -> dict[str, Any]:
    """Positive where `scores` are the better."""
    interval = combination([scores, baseline], [sign, -sign])
    return {
        "gain": sign * float(np.mean(scores) - np.mean(baseline)),
        "interval": interval,
        "within_noise": interval is None or interval[0] <= 0 <= interval[1],
    }


def _share_of_gain(scores: Mapping[str, Sequence[float]], sign: int) -> dict[str, Any]:
    """Of pooling's gain over training alone. Its interval is by the delta method."""
    share, interval = None, None
    if set(ARMS) <= set(scores):
        private, pooled = (gain(scores[x], scores["alone"], sign) for x in ("private", "pooled"))
        if pooled["gain"] > 0:
            share = private["gain"] / pooled["gain"]
            slopes = sign * np.array([share - 1, 1, -share]) / pooled["gain"]
            error = combination([scores[arm] for arm in ARMS[1:]], slopes.tolist())
            # A ratio has no useful interval while its denominator may be zero.
            if error and not pooled["within_noise"]:
                interval = [share + x for x in error]
    return {"share_of_gain": share, "share_interval": interval}


def _by_member(runs: Sequence[Summary]) -> dict[str, list[float]]:
    return {x: [run["agent_scores"][x] for run in runs] for x in runs[0].get("agent_scores", ())}


def _arm(runs: Sequence[Summary]) -> dict[str, Any]:
    first, (score, margin) = runs[0], estimate([run["score"] for run in runs])
    if "algo" not in first:  # Nothing was trained, so only the episodes vary.
        score, error = first["score"], first["standard_error"]
        margin = error and float(stdtrit(first["episodes"] - 1, 0.975)) * error
    arm = {
        "score": score,
        "interval": _around(score, margin),
        "agent_scores": {name: float(np.mean(own)) for name, own in _by_member(runs).items()},
        "agent_scores_by_seed": [run.get("agent_scores", {}) for run in runs],
        "actions": [run["actions"] for run in runs],
    }
    if "algo" not in first:
        return arm
    costs = {
        "cpu_seconds": estimate([run["cpu_seconds"] for run in runs]),
        "bytes": estimate([run["bytes_per_update"] * run["updates"] for run in runs]),
    }
    return arm | {
        "algo": first["algo"],
        "scores": [run["score"] for run in runs],
        "steps": first["steps"],
        **{name: cost.mean for name, cost in costs.items()},
        **{f"{name}_interval": _around(*cost) for name, cost in costs.items()},
        "curves": [run["curve"] for run in runs],
    }


def summarise(results: Mapping[str, Sequence[Summary]], errors: Mapping[str, str]) -> Comparison:
    """An arm with a failed run has no score: a mean over the other seeds would flatter it."""
    whole = {arm: runs for arm, runs in results.items() if runs and arm not in errors}
    higher = whole["random"][0]["higher_is_better"]
    sign = 1 if higher else -1
    scores = {arm: [run["score"] for run in runs] for arm, runs in whole.items()}
    members = {arm: _by_member(runs) for arm, runs in whole.items()}
    failed: dict[str, Any] = {"score": None, "interval": None, "agent_scores": {}}
    failed |= {"agent_scores_by_seed": [], "actions": []}
    return {
        "format": FORMAT,
        "higher_is_better": higher,
        "arms": {
            arm: _arm(whole[arm])
            if arm in whole
            else failed | {"error": errors.get(arm, "this algorithm has no such control")}
            for arm in ARMS
        },
        "differences": {
            f"{arm}_over_{baseline}": gain(scores[arm], scores[baseline], sign)
            for arm, baseline in _DIFFERENCES
            if {arm, baseline} <= set(whole)
        },
        "member_gains": {
            name: gain(own, members["alone"][name], sign)
            for name, own in members.get("private", {}).items()
            if "alone" in whole
        },
        **_share_of_gain(scores, sign),
    }
