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
NO_LOSS = "no_loss"
"""A further arm, where a member loses under the private one."""
_DIFFERENCES = (
    ("private", "alone"),
    ("pooled", "alone"),
    ("private", "pooled"),
    (NO_LOSS, "alone"),
)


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


def losers(runs: Sequence[Summary], baseline: Sequence[Summary], higher: bool) -> dict[str, int]:
    """In how many seeds each member did worse. Who loses may differ by seed, which a mean hides."""
    sign, theirs = 1 if higher else -1, _by_member(baseline)
    lost = {
        name: int(np.sum(sign * np.subtract(own, theirs[name]) < 0))
        for name, own in _by_member(runs).items()
        if name in theirs
    }
    return {name: seeds for name, seeds in lost.items() if seeds}


def _settlement(gains: Mapping[str, Any], random: Summary) -> dict[str, float]:
    """What each member receives, so that all end equally ahead. Delays count by request."""
    amounts = random.get("agent_requests", {})
    worth = {name: own["gain"] * amounts.get(name, 1) for name, own in gains.items()}
    return {name: sum(worth.values()) / len(worth) - own for name, own in worth.items()}


def _arm(runs: Sequence[Summary], higher: bool) -> dict[str, Any]:
    first, (score, margin) = runs[0], estimate([run["score"] for run in runs])
    if "algo" not in first:  # Nothing was trained, so only the episodes vary.
        score, error = first["score"], first["standard_error"]
        margin = error and float(stdtrit(first["episodes"] - 1, 0.975)) * error
    worst = min if higher else max
    by_seed = [run.get("agent_scores", {}) for run in runs]
    arm = {
        "score": score,
        "interval": _around(score, margin),
        "agent_scores": {name: float(np.mean(own)) for name, own in _by_member(runs).items()},
        "agent_scores_by_seed": by_seed,
        "worst_off": float(np.mean([worst(x.values()) for x in by_seed])) if all(by_seed) else None,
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
    failed |= {"agent_scores_by_seed": [], "worst_off": None, "actions": []}
    member_gains = {
        name: gain(own, members["alone"][name], sign)
        for name, own in members.get("private", {}).items()
        if "alone" in whole
    }
    return {
        "format": FORMAT,
        "higher_is_better": higher,
        "arms": {
            arm: _arm(whole[arm], higher)
            if arm in whole
            else failed | {"error": errors.get(arm, "this algorithm has no such control")}
            for arm in results
        },
        "differences": {
            f"{arm}_over_{baseline}": gain(scores[arm], scores[baseline], sign)
            | {"losers": losers(whole[arm], whole[baseline], higher)}
            for arm, baseline in _DIFFERENCES
            if {arm, baseline} <= set(whole)
        },
        "member_gains": member_gains,
        "settlement": _settlement(member_gains, whole["random"][0]),
        **_share_of_gain(scores, sign),
    }
