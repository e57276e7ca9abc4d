"""Defaults of the drone task. They follow the network and the kind of privacy, never the size."""

from collections.abc import Mapping
from typing import Any

from ppmarl.envs.drone.core import reward_range
from ppmarl.envs.drone.rules import DroneRules
from ppmarl.simulation.task import Settings

_SETS: Settings = {
    "updates": 120, "decay_updates": 120, "hidden": (32, 32),
    # More noise than this pays two drones for crowding one target, and they can stay that way.
    "exploration": 0.15, "exploration_updates": 16, "actor_delay": 5,
    "copies": 64, "steps_per_update": 4, "memory_rows": 4096, "rows": 512,
    "local_steps": 2, "actor_every": 1, "error_gain": 2.0, "target_rate": 1.0,
    "discount": 0.75, "lookahead": 2,
    "optimiser": "soap", "adam_betas": (0.6, 0.95), "actor_lr": 8e-3, "critic_lr": 8e-3,
    "action_penalty": 1e-5,
}  # fmt: skip
_FAR_SIGHTED: Settings = {
    "updates": 130, "decay_updates": 130,
    "exploration": 0.16, "exploration_updates": 12, "actor_delay": 0,
    "copies": 384, "memory_rows": 8192, "rows": 2048, "local_steps": 4, "actor_every": 2,
    "discount": 0.85, "lookahead": 4,
}  # fmt: skip
"""Searching and saving a battery pay late and seldom, so they take more data to learn."""
_ON_POLICY: Settings = {"copies": 204, "steps_per_update": 10, "discount": 0.75}
_SETS_ON_POLICY: Settings = {
    "hidden": (32, 32), "actor_lr": 6e-3, "critic_lr": 6e-3, "epochs": 2, "initial_std": 0.4,
}  # fmt: skip
_STEADY: Settings = {
    "updates": 250, "decay_updates": 250, "hidden": (48, 48),
    "exploration": 0.12, "exploration_updates": 90,
    "copies": 1024, "steps_per_update": 1, "memory_rows": 16_384,
    "discount": 0.75, "actor_lr": 6e-3, "critic_lr": 6e-3, "target_rate": 0.3,
}  # fmt: skip
_QUICK_MLP: Settings = {
    "updates": 50, "decay_updates": 44, "hidden": (40, 40), "critic_init_scale": 0.28,
    "exploration": 0.2, "exploration_updates": 9,
    "copies": 700, "steps_per_update": 4, "memory_rows": 2800,
    "local_steps": 6, "local_epochs": 3, "actor_every": 2, "error_gain": 2.0, "target_rate": 1.0,
    "discount": 0.6, "action_penalty": 0.002,
    "optimiser": "soap", "adam_betas": (0.48, 0.86), "actor_lr": 0.013, "critic_lr": 0.018,
}  # fmt: skip
_BY_MODE: dict[str, Settings] = {
    "sgd": {"steps_per_update": 2, "exploration": 0.3, "discount": 0.6},
    "reward": {"steps_per_update": 4, "exploration": 0.3, "discount": 0.6},
}
_PRIVATE_SETS: Settings = {
    "updates": 200, "decay_updates": 200, "hidden": (16, 16), "discount": 0.6,
    "exploration": 0.25, "exploration_updates": 80, "copies": 1024,
    "actor_every": 1, "actor_lr": 0.01, "critic_lr": 0.02, "target_rate": 0.3,
    "action_penalty": 1e-5,
}  # fmt: skip
_SETS_BY_MODE: dict[str, Settings] = {
    "sgd": _PRIVATE_SETS | {"dp": "sgd", "steps_per_update": 4, "sample_episodes": 300},
    "reward": _PRIVATE_SETS | {"dp": "reward", "steps_per_update": 4},
}
_DRONE_EPISODES_SCORED = 6000


def drone_defaults(rules: DroneRules, learner: str, given: Mapping[str, Any]) -> Settings:
    needs_mlp = any(map(given.get, ("actor_module", "critic_module", "recurrent")))
    network = given.get("network", "mlp" if needs_mlp else "sets")
    if learner == "on-policy":
        own = _ON_POLICY | ({} if network == "mlp" else _SETS_ON_POLICY)
    elif (dp := str(given.get("dp"))) in _BY_MODE:
        own = _STEADY | _BY_MODE[dp] if network == "mlp" else _SETS_BY_MODE[dp]
    elif network == "mlp":
        own = _STEADY if rules.discrete else _QUICK_MLP
    else:
        # A release's noise is sized for a step that is in one row only.
        releases = given.get("critic", "sum") != "sum" or given.get("release_loss")
        own = (
            _SETS
            | (_FAR_SIGHTED if rules.observation_range is not None or rules.battery else {})
            | ({"lookahead": 1} if releases else {})
        )
    return own | {
        "network": network,
        "reward_range": reward_range(rules),
        "episode_steps": rules.episode_steps,
        "copies": rules.copies_within_memory(own["copies"]),
        "eval_episodes": min(max(_DRONE_EPISODES_SCORED // rules.drones, 50), 2000),
    }
