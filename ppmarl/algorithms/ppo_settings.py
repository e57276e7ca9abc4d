"""PPO's settings, and its defaults for each kind of action."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from ppmarl.algorithms.presets import is_continuous, rows_within_memory
from ppmarl.config import Amount, Positive, Share, Small
from ppmarl.simulation.task import Settings, Task


class PpoSettings(Struct, frozen=True, kw_only=True):
    epochs: Small = 2
    minibatches: Small = 4
    gae_lambda: Annotated[float, Meta(ge=0, le=1)] = 0.8
    clip_ratio: Share = 0.3
    entropy_bonus: Amount = 0.02
    logit_penalty: Amount = 2e-3
    max_gradient_norm: Amount = 10.0
    initial_std: Positive = 0.8
    scoring: Literal["better", "greedy", "sampled"] = "better"
    share_weights: tuple[tuple[str, ...], ...] = ()


_ANY: Settings = {
    "updates": 100, "decay_updates": 100, "copies": 64, "steps_per_update": 32, "discount": 0.97,
    "actor_init_scale": 0.2, "critic_init_scale": 0.2,
    "optimiser": "soap", "adam_betas": (0.8, 0.99), "actor_lr": 5e-3, "critic_lr": 5e-3,
}  # fmt: skip
_BATCHED: Settings = {
    "epochs": 1, "minibatches": 8, "actor_lr": 1e-2, "critic_lr": 1e-2,
    "entropy_bonus": 0.03, "logit_penalty": 5e-4,
}  # fmt: skip
"""A fresh step costs less than learning from an old one again."""
_CONTINUOUS: Settings = {"entropy_bonus": 0.0, "logit_penalty": 0.0, "actor_lr": 3e-3}
_CAUTIOUS: Settings = {
    "hidden": (128, 128), "actor_init_scale": 1.0, "critic_init_scale": 1.0, "initial_std": 0.6,
    "epochs": 3, "gae_lambda": 0.9, "clip_ratio": 0.2,
    "adam_betas": (0.9, 0.99), "actor_lr": 2e-3, "critic_lr": 2e-3,
}  # fmt: skip
"""What a tuned task's own defaults are laid over."""
_FEWEST_UPDATES, _FEWEST_STEPS = 16, 8


def on_policy_defaults(task: Task, given: Mapping[str, Any]) -> Settings:
    defaults = _ANY | (_BATCHED if task.batched else {})
    defaults |= _CONTINUOUS if is_continuous(task.spec) else {}
    defaults |= _CAUTIOUS if task.tuned else {}
    defaults |= task.defaults("on-policy", given)
    if given.get("dp") == "reward":
        defaults["mechanism"] = "laplace"  # On one number, it is much the smaller noise.
    # A rollout is held as floats several times over, and a small budget still needs updates.
    most = max(rows_within_memory(task.spec) // 8, 1)
    if isinstance(steps := given.get("steps"), int):
        most = min(most, max(steps // _FEWEST_UPDATES, 1))
    length = min(defaults["steps_per_update"], max(most // defaults["copies"], _FEWEST_STEPS))
    return defaults | {
        "steps_per_update": length,
        "copies": max(min(defaults["copies"], most // length), 1),
    }
