"""Defaults of the IoV task."""

from ppmarl.envs.iov.city import TRAINING_STEPS, City
from ppmarl.errors import ConfigError
from ppmarl.runs.presets.modes import BY_MODE, Settings

_SYNTHETIC_DAYS = 10
_IOV: Settings = {
    "updates": 300,
    "decay_updates": 300,
    "rows": 2048,
    "local_steps": 8,
    "local_epochs": 1,
    "error_gain": 1.0,
    "actor_every": 4,
    "copies": 1024,
    "steps_per_update": 1,
    "memory_rows": 16_384,
    "network": "mlp",
    "hidden": (64, 64),
    "discount": 0.0,  # A slot's split changes no later slot.
    "actor_lr": 6e-3,
    "critic_lr": 1.2e-2,
    "adam_betas": (0.9, 0.999),
    "target_rate": 0.3,
    "exploration": 0.4,
    "exploration_updates": 30,
    "action_penalty": 5e-4,
    "reward_range": (-1.0, 1.0),
    "episode_steps": TRAINING_STEPS,
}


def iov_defaults(city: City, dp: str) -> Settings:
    if dp in BY_MODE and not city.synthetic:
        raise ConfigError(
            f"dp {dp} would guarantee nothing for a trace: it covers one episode or reward, and "
            "training replays each vehicle in thousands; leave dp out"
        )
    days = _SYNTHETIC_DAYS if city.synthetic else len(city.vehicles)
    return _IOV | {"eval_episodes": days} | BY_MODE.get(dp, {})
