"""The table of algorithms, and which settings each takes."""

import functools
import pkgutil
from collections.abc import Collection, Mapping
from typing import Any

from ppmarl.algorithms import Algorithm
from ppmarl.algorithms.presets import is_continuous
from ppmarl.config import Config, as_stored, check_keys, keys_of
from ppmarl.errors import ConfigError
from ppmarl.plugins import with_plug_ins
from ppmarl.simulation.task import Settings, Task

ENTRY_POINT_GROUP = "ppmarl.algorithms"
BUILT_IN = {
    "ppmarl": "ppmarl.algorithms.off_policy:PPMARL",
    "ppo": "ppmarl.algorithms.on_policy:PPO",
    "ippo": "ppmarl.algorithms.on_policy:IPPO",
    "mappo": "ppmarl.algorithms.on_policy:MAPPO",
    "ddpg": "ppmarl.algorithms.off_policy:DDPG",
    "maddpg": "ppmarl.algorithms.baselines.maddpg:MADDPG",
    "facmac": "ppmarl.algorithms.baselines.facmac:FACMAC",
    "fedq": "ppmarl.algorithms.baselines.fedq:FedQ",
    "fedavg": "ppmarl.algorithms.baselines.fedavg:FedAvg",
}
PRIVATE = ("ppmarl", "ppo")
"""Those that a run gets, and that a federation's agent accepts, unless told otherwise."""


def load_algorithm(name: Any) -> Algorithm:
    table = BUILT_IN if str(name) in BUILT_IN else with_plug_ins(BUILT_IN, ENTRY_POINT_GROUP)
    if not isinstance(name, str) or name not in table:
        raise ConfigError(f"bad setting algo = {name!r}: it must be one of {', '.join(table)}")
    try:
        algorithm = pkgutil.resolve_name(table[name])()
    except (Exception, SystemExit) as error:
        raise ConfigError(f"algorithm {name!r} failed to load: {error!r}") from error
    if not isinstance(algorithm, Algorithm):
        raise ConfigError(f"algorithm {name!r} is not a subclass of ppmarl.algorithms.Algorithm")
    return algorithm


def default_algorithm(task: Task, given: Mapping[str, Any]) -> str:
    """The private learner that suits the task, unless only the other takes what is `given`."""
    off_policy, on_policy = PRIVATE
    reads_actions = given.get("critic_module") and not given.get("recurrent")
    if task.spec.logged_steps or given.get("dp") == "sgd" or reads_actions:
        return off_policy
    sparing = is_continuous(task.spec) and not task.batched  # Replay needs fewer steps, at a price.
    kind = task.learner or ("off-policy" if sparing else "on-policy")
    ranked = PRIVATE if kind == "off-policy" else (on_policy, off_policy)

    def refused(name: str) -> int:
        algorithm = load_algorithm(name)
        unused = given.keys() - keys_used(algorithm)
        return sum((key, given[key]) not in algorithm.fixed.items() for key in unused)

    return min(ranked, key=refused)


@functools.cache
def _general_defaults() -> Settings:
    """Of every key of a built-in algorithm."""
    kinds = {kind: None for name in BUILT_IN for kind in load_algorithm(name).settings}
    return Config(kinds, {}).flat()


def known_keys() -> list[str]:
    return list(_general_defaults())


def keys_used(algorithm: Algorithm) -> set[str]:
    return set(keys_of(algorithm.settings)) - {*algorithm.fixed, *algorithm.unused}


def check_given(given: Mapping[str, Any]) -> None:
    """Refuse a key that no algorithm knows, before anything slow is done."""
    own = keys_of(load_algorithm(given["algo"]).settings) if "algo" in given else []
    check_keys(given, [*known_keys(), *own])


def configure(algorithm: Algorithm, defaults: Settings, given: Mapping[str, Any]) -> Config:
    """A key that the algorithm would ignore is refused, unless it only repeats a default."""
    used = keys_used(algorithm)
    harmless = _general_defaults() | as_stored(defaults) | dict(algorithm.fixed)
    name = (defaults | dict(given))["algo"]
    for key, value in as_stored({k: x for k, x in given.items() if k not in used}).items():
        if value != harmless.get(key):
            users = [x for x in BUILT_IN if key in keys_used(load_algorithm(x))]
            raise ConfigError(
                f"algo {name} cannot use {key} = {value!r}; leave {key} out"
                + f", or use algo {' or '.join(users)}" * bool(users)
            )
    return Config(algorithm.settings, defaults | dict(given), algorithm.fixed)


def settings_for(name: str, given: Mapping[str, Any], among: Collection[str]) -> Settings:
    """For a command that runs several algorithms: the keys that this one uses.

    A key that none of them uses stays, and so is refused.
    """
    own = keys_used(load_algorithm(name))
    anyones = {key for other in among for key in keys_used(load_algorithm(other))}
    return {key: x for key, x in given.items() if key in own or key not in anyones} | {"algo": name}
