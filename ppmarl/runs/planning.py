"""From what a user asks for to a checked plan, before anything is written or trained."""

import pkgutil
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import torch
from msgspec.structs import replace

from ppmarl import robust
from ppmarl.algorithms.budget import episode_sampling, plan_allowances
from ppmarl.config import Config, check_keys, make_config, read_settings
from ppmarl.envs.drone.networks import pairwise_architecture
from ppmarl.errors import ConfigError, SchemeError
from ppmarl.nn.networks import Architecture
from ppmarl.privacy.ledger import Ledger
from ppmarl.protocol.driver import LocalDriver
from ppmarl.protocol.session import Session
from ppmarl.runs import presets
from ppmarl.runs.folder import Manifest
from ppmarl.runs.tasks import EnvSource, Task, name_of, open_task
from ppmarl.schemes.base import Scheme
from ppmarl.schemes.plain import Plain
from ppmarl.schemes.registry import declared, load_scheme
from ppmarl.simulation.teams import PROBE_COPIES, Teams, named_teams, probe_teams
from ppmarl.team.critics import supported_critics

_MAY_CHANGE_ON_RESUME = {
    "updates",
    "device",
    "threads",
    "checkpoint_every",
    "eval_episodes",
    "tensorboard",
}
_MODULE_KEYS = ("actor_module", "critic_module")
_PROBE_SEED = 2**40 + 1


@dataclass(frozen=True)
class Plan:
    task: Task
    manifest: Manifest
    session: Session
    architecture: Architecture

    def trial_driver(self, seed: int = 0) -> LocalDriver:
        """Parties for a measurement. Their ledgers reach no disk, so nothing may be published."""
        ledgers = {n: Ledger(self.session.allowances) for n in range(len(self.task.spec.agents))}
        batch = self.task.batch(self.session.config.copies, seed) if self.task.batch else None
        return LocalDriver(self.session, self.architecture, ledgers, batch)


def make_plan(
    env: EnvSource | Task,
    settings: Mapping[str, Any],
    config_file: str | Path | None = None,
    resumed: Manifest | None = None,
) -> Plan:
    given = given_settings(settings, config_file)
    factories = {key: given.get(key) for key in _MODULE_KEYS}
    given |= {key: name_of(factory) for key, factory in factories.items() if callable(factory)}
    scheme = None
    if not isinstance(given.get("scheme", ""), str | int | float | list | dict):
        scheme = declared(given["scheme"])
        given["scheme"] = scheme.name
    rule = given.get("aggregator")
    given |= {"aggregator": name_of(rule)} if callable(rule) else {}
    arguments = make_config({"env_args": given.get("env_args", {})}).env_args
    arguments = resumed.config.env_args | arguments if resumed else arguments
    task = env if isinstance(env, Task) else open_task(env, arguments)
    config = _continued(resumed, task, given) if resumed else presets.resolve(task, given)
    if config.lookahead > 1 and task.spec.logged_steps:
        raise ConfigError("lookahead needs a simulator, not logs; leave lookahead out")
    scheme = scheme or load_scheme(config.scheme, config.scheme_args)
    _check_scheme_suits(scheme, config)
    _check_device(config.device)
    architecture = Architecture(
        config.hidden,
        config.q_size,
        *(module_factory(key, getattr(config, key), factories[key]) for key in _MODULE_KEYS),
    )
    if config.network == "pairwise":
        architecture = pairwise_architecture(config, task.spec)
    if resumed:
        manifest = replace(resumed, config=config)
    else:
        teams = _teams(task, config)
        allowances = plan_allowances(config, teams, finite_data=task.spec.logged_steps > 0)
        manifest = Manifest(config, task.spec, teams, allowances)
    sgd = manifest.allowances.get("sgd")
    sampling = episode_sampling(config, sgd) if sgd else None
    rules = _aggregators(config, rule, manifest.teams, scheme)
    session = Session(
        config, task.spec, manifest.teams, scheme, manifest.allowances, sampling, rules
    )
    return Plan(task, manifest, session, architecture)


def given_settings(settings: Mapping[str, Any], config_file: str | Path | None) -> dict[str, Any]:
    check_keys(settings)
    merged = read_settings(Path(config_file)) if config_file else {}
    for key, value in settings.items():
        if isinstance(value, Mapping) and isinstance(merged.get(key), dict):
            merged[key] = {**merged[key], **value}
        elif value is not None:
            merged[key] = value
    return merged


def _continued(resumed: Manifest, task: Task, given: dict[str, Any]) -> Config:
    stored = resumed.config
    config = make_config({**msgspec.to_builtins(stored), **given, "env_args": task.arguments})
    for key in Config.__struct_fields__:
        if key not in _MAY_CHANGE_ON_RESUME and getattr(config, key) != getattr(stored, key):
            raise ConfigError(
                f"cannot resume with {key} = {getattr(config, key)!r}: "
                f"the run was made with {getattr(stored, key)!r}"
            )
    if task.spec.agents != resumed.task.agents:
        raise ConfigError(
            f"cannot resume on {task.spec.name}: its agents or spaces differ from the run's"
        )
    if task.spec.name != resumed.task.name:
        raise ConfigError(
            f"cannot resume on {task.spec.name}: the run's task is {resumed.task.name}"
        )
    if task.spec.logged_steps != resumed.task.logged_steps:
        raise ConfigError("cannot resume: the logs have changed since the run read them")
    if resumed.checkpoint and config.updates < resumed.checkpoint.update:
        raise ConfigError(
            f"cannot resume with updates = {config.updates}: "
            f"that is the total, and the run has done {resumed.checkpoint.update}"
        )
    return config


def module_factory(key: str, stored_name: str | None, given: Any) -> Callable[..., Any] | None:
    """Code is imported only when the caller names it, never because a run folder does."""
    if given is None:
        if stored_name:
            raise ConfigError(
                f"this run uses {key} = {stored_name!r}; pass {key} again to allow it"
            )
        return None
    try:
        factory: Callable[..., Any] = given if callable(given) else pkgutil.resolve_name(given)
    except Exception as error:
        raise ConfigError(f"cannot import {key} {given!r}: {error!r}") from error
    return factory


def _aggregators(
    config: Config, given: Any, teams: Teams, scheme: Scheme
) -> tuple[robust.Aggregator, ...]:
    if config.aggregator == "mean":
        return ()
    if config.algo != "fedavg":
        raise ConfigError(f"an aggregator needs algo fedavg; {config.algo} averages no weights")
    if not isinstance(scheme, Plain):
        raise ConfigError(
            f"aggregator {config.aggregator} must compare the agents' weight changes, so the "
            "coordinator would read them; if that is acceptable, add --scheme none"
        )
    rule, tolerate = given if callable(given) else config.aggregator, config.tolerate
    rules = []
    for team in teams:
        most = robust.most_tolerated(rule, len(team)) if tolerate is None else tolerate
        rules.append(robust.aggregator(rule, most))
        rules[-1].check_rows(len(team))
    return tuple(rules)


def _check_scheme_suits(scheme: Scheme, config: Config) -> None:
    if config.critic not in (possible := supported_critics(scheme)):
        raise SchemeError(
            f"scheme {scheme.name} cannot run the {config.critic} critic; "
            f"use --critic {' or '.join(possible)}, or --scheme ckks"
        )
    if scheme.quorum > 1:
        raise SchemeError(
            f"scheme {scheme.name} needs {scheme.quorum} holders to decrypt, and training "
            "has no joint decryption; use --scheme ckks"
        )
    if config.dp == "sgd" and not scheme.security_bits:
        raise ConfigError(
            f"dp sgd with scheme {scheme.name} would guarantee nothing, "
            "as the coordinator would read raw q-values; use --scheme ckks"
        )


def _check_device(device: str) -> None:
    try:
        torch.zeros(1, device=device).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).partition("\n")[0][:200]
        raise ConfigError(f"cannot use device {device!r}: {cause}") from error


def _teams(task: Task, config: Config) -> Teams:
    if config.teams:
        return named_teams(task.spec.names, config.teams)
    everyone = tuple(range(len(task.spec.agents)))
    if task.batch is None or task.one_team or len(everyone) == 1:
        return (everyone,)
    with closing(task.batch(PROBE_COPIES, _PROBE_SEED)) as batch:
        return probe_teams(task.spec, batch)
