"""The table of algorithms, and which settings each takes."""

import functools
import pkgutil
from collections.abc import Collection, Mapping
from typing import Any

from ppmarl.algorithms import IN_THE_CLEAR, PPO, Algorithm, Alone
from ppmarl.algorithms.algorithm import Pooled
from ppmarl.algorithms.budget import SgdSettings
from ppmarl.algorithms.defaults import is_continuous
from ppmarl.config import Config, PrivacySettings, TeamSettings, as_stored, check_keys, keys_of
from ppmarl.errors import ConfigError
from ppmarl.plugins import with_plug_ins
from ppmarl.privacy.modes import Mode, mode_of
from ppmarl.runs.tasks import name_of
from ppmarl.simulation.task import Settings, Task
from ppmarl.team.critics import CriticSettings
from ppmarl.team.floor import GainSettings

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
CONTROLS = {"alone": Alone, "pooled": Pooled}
"""After a slash, as in `module:Class/alone`, they name a control of that algorithm."""
_allowed: dict[str, type[Algorithm]] = {}
"""The classes that this process's user has named. No run folder or peer can add one."""


def allow(algo: Any) -> Any:
    """The name of an algorithm that the user gave, which may be a class or `module:Class`."""
    if isinstance(algo, type):
        name, kind = name_of(algo), algo
    elif isinstance(algo, str) and ":" in algo:
        name = algo.partition("/")[0]
        kind = _import(name, name)
    else:
        return algo
    if not issubclass(kind, Algorithm):
        raise ConfigError(f"algorithm {name!r} is not a subclass of ppmarl.algorithms.Algorithm")
    if short := [
        x for x, path in BUILT_IN.items() if path == name_of(kind) and "/" not in str(algo)
    ]:
        return short[0]
    _allowed[name] = kind
    return algo if isinstance(algo, str) else name


def _import(name: str, path: str) -> type:
    try:
        kind = pkgutil.resolve_name(path)
    except (Exception, SystemExit) as error:
        raise ConfigError(f"algorithm {name!r} failed to load: {error!r}") from error
    return kind if isinstance(kind, type) else type(kind)


def _kind(name: Any) -> type[Algorithm]:
    whole, _, arm = str(name).partition("/")
    if name in _allowed:
        return _allowed[name]
    if arm in CONTROLS:
        return control_of(_kind(whole), arm)
    if ":" in whole:
        raise ConfigError(f"this run uses algo = {name!r}; pass algo again to allow it")
    table = BUILT_IN if str(name) in BUILT_IN else with_plug_ins(BUILT_IN, ENTRY_POINT_GROUP)
    if not isinstance(name, str) or name not in table:
        choices = f"{', '.join(table)}, or module:Class"
        raise ConfigError(f"bad setting algo = {name!r}: it must be one of {choices}")
    if not issubclass(kind := _import(name, table[name]), Algorithm):
        raise ConfigError(f"algorithm {name!r} is not a subclass of ppmarl.algorithms.Algorithm")
    return kind


def load_algorithm(name: Any) -> Algorithm:
    kind = _kind(name if isinstance(name, str) else repr(name))
    try:
        return kind()
    except Exception as error:
        raise ConfigError(f"algorithm {name!r} failed to load: {error!r}") from error


def stand_in(algorithm: Algorithm) -> str | None:
    """A built-in algorithm whose actors are this one's, so that a policy opens without its code."""
    same = type(algorithm).actor_network
    return next((name for name in BUILT_IN if _kind(name).actor_network is same), None)


def load_stored(name: str, acts_as: str | None) -> Algorithm:
    """For reading a run. Its own class is used only if the user has named it."""
    unknown = ":" in name and name not in _allowed and name.partition("/")[0] not in _allowed
    return load_algorithm(acts_as if unknown and acts_as else name)


def controls_of(algo: Any) -> dict[str, Any]:
    """For `compare`, by arm. Unless it names its own, they are made from its learner."""
    kind = _kind(allow(algo))
    if issubclass(kind, Alone) or not kind.sums_rewards or not kind.federates:
        return {}
    if "controls" in vars(kind):
        return dict(kind.controls)
    arms = CONTROLS if issubclass(kind, PPO) else ["alone"]
    return {x: f"{algo}/{x}" if isinstance(algo, str) else control_of(kind, x) for x in arms}


def control_of(kind: type[Algorithm], arm: str) -> type[Algorithm]:
    """The same learner in the clear, with another link."""
    private = (TeamSettings, PrivacySettings, CriticSettings, SgdSettings, GainSettings)
    members = {
        "settings": tuple(record for record in kind.settings if record not in private),
        "fixed": {**kind.fixed, **IN_THE_CLEAR},
        "__module__": kind.__module__,
        "__qualname__": f"{kind.__qualname__}/{arm}",
    }
    return type(kind.__name__, (CONTROLS[arm], kind), members)


def default_algorithm(task: Task, given: Mapping[str, Any]) -> str:
    """The private learner that suits the task, unless only the other takes what is `given`."""
    off_policy, on_policy = PRIVATE
    reads_actions = given.get("critic_module") and not given.get("recurrent")
    if task.spec.logged_steps or _mode(given).samples_episodes or reads_actions:
        return off_policy
    sparing = is_continuous(task.spec) and not task.batched  # Replay needs fewer steps, at a price.
    kind = task.learner or ("off-policy" if sparing else "on-policy")
    ranked = PRIVATE if kind == "off-policy" else (on_policy, off_policy)

    def refused(name: str) -> int:
        algorithm = load_algorithm(name)
        unused = given.keys() - keys_used(algorithm)
        return sum((key, given[key]) not in algorithm.fixed.items() for key in unused)

    return min(ranked, key=refused)


def _mode(given: Mapping[str, Any]) -> Mode:
    return mode_of(Config([PrivacySettings], {key: given[key] for key in {"dp"} & {*given}}))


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
    own = keys_used(load_algorithm(allow(name)))
    anyones = {key for other in among for key in keys_used(load_algorithm(allow(other)))}
    return {key: x for key, x in given.items() if key in own or key not in anyones} | {"algo": name}
