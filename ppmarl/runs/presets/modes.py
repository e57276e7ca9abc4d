"""Defaults of the end-to-end privacy modes, on any task."""

from typing import Any

Settings = dict[str, Any]
BY_MODE: dict[str, Settings] = {
    # Noise grows with the number of weights, and one sample buys one step.
    "sgd": {
        "updates": 1200, "decay_updates": 1200, "exploration_updates": 600, "local_steps": 1,
        "hidden": (32, 32), "actor_lr": 5e-3, "critic_lr": 1e-2, "target_rate": 0.1,
    },
    # Noise averages out over many rewards. On one number, Laplace noise is much the smaller.
    "reward": {
        "updates": 600, "decay_updates": 600, "exploration_updates": 300, "memory_rows": 100_000,
        "rows": 4096, "local_steps": 2, "actor_every": 1, "hidden": (32, 32),
        "actor_lr": 5e-3, "critic_lr": 1e-2, "mechanism": "laplace",
    },
}  # fmt: skip
