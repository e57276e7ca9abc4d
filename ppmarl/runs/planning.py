"""From what a user asks for to a checked plan, before anything is written or trained."""

import dataclasses
import functools
import json
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from msgspec.structs import replace

from ppmarl.algorithms import Algorithm
from ppmarl.config import Config, RunSettings, as_stored, given_settings
from ppmarl.errors import ConfigError, SchemeError
from ppmarl.nn.architecture import DEFAULT_NETWORK, Architecture, NetworkSettings
from ppmarl.presets import Sourced
from ppmarl.privacy.ledger import Ledger
from ppmarl.privacy.modes import mode_of
from ppmarl.protocol.messages import MESSAGES
from ppmarl.protocol.session import Session
from ppmarl.runs.algorithms import (
    allow,
    check_given,
    configure,
    default_algorithm,
    load_algorithm,
    load_stored,
    stand_in,
)
from ppmarl.runs.budgets import within_steps
from ppmarl.runs.folder import Manifest, RunFolder
from ppmarl.runs.origin import Origin, check_twins
from ppmarl.runs.tasks import EnvSource, name_of, open_task, task_kind
from ppmarl.schemes.base import Scheme, Workload
from ppmarl.schemes.conformance import check_claims
from ppmarl.schemes.registry import declared, load_scheme
from ppmarl.simulation.task import Settings, Task
from ppmarl.simulation.teams import Teams, named_teams
from ppmarl.team.critics import CriticSettings, supported_critics

_MAY_CHANGE_ON_RESUME = {
    "updates", "steps", "workers", "device", "threads", "checkpoint_every", "eval_episodes",
    "eval_every", "tensorboard", "env_args", "min_members", "bound_influence",
}  # fmt: skip
_MODULE_KEYS = ("actor_module", "critic_module")
_FUNCTION_KEYS = (*_MODULE_KEYS, "aggregator")


@dataclass(frozen=True)
class Plan:
    task: Task
    algorithm: Algorithm
    manifest: Manifest
    session: Session
    architecture: Architecture
    origin: Origin | None = None

    def sources(self, given: Mapping[str, Any]) -> dict[str, str]:
        """Where each setting's value came from, for a user who has `given` these."""
        config, usual = self.session.config, Config(self.algorithm.settings, {}).flat()
        defaults = Sourced(self.algorithm.defaults(self.task, {**given, "algo": config.run.algo}))
        stored, sources = as_stored(defaults), {}
        earlier = self.origin.settings({}) if self.origin else {}
        for key, value in config.flat().items():
            if key in given or key in self.algorithm.fixed:
                sources[key] = "given" if key in given else f"fixed by algo {config.run.algo}"
            elif self.manifest.checkpoint or key in earlier:
                sources[key] = "the earlier run"
            elif value == stored.get(key, usual.get(key)):
                sources[key] = defaults.sources.get(key, "the general default")
            else:
                sources[key] = "fitted to the task and the budget"
        return sources

    def ignored(self, given: Mapping[str, Any]) -> dict[str, str]:
        """Of the keys `given`, those that differ from the default to no effect, and their need."""
        flat, usual = self.session.config.flat(), Config(self.algorithm.settings, {}).flat()
        needs = self.algorithm.ignored(self.session.config, self.task.spec)
        rest = {key: x for key, x in flat.items() if key not in needs}
        usual |= as_stored(self.algorithm.defaults(self.task, rest))
        return {
            key: needs[key] for key in given if key in needs and flat.get(key) != usual.get(key)
        }

    def inherited_by(self, heirs: tuple[str, ...]) -> "Plan":
        """In which these agents start with the networks of an earlier run."""
        check_twins(self.algorithm, self.session, heirs)
        return dataclasses.replace(self, manifest=replace(self.manifest, inherited=heirs))

    def carried(self, agent: int) -> Ledger | None:
        """What this agent's ledger takes over from the run that its networks come from."""
        if not self.origin or self.task.spec.names[agent] not in self.manifest.inherited:
            return None
        return self.origin.carried(self.algorithm, self.session, agent, self.task.logged_ids)

    @property
    def rows(self) -> int:
        return self.algorithm.rows(self.session)

    @property
    def warm_up_steps(self) -> int:
        return self.algorithm.warm_up_steps(self.session.config)


def make_plan(
    env: EnvSource | Task,
    settings: Mapping[str, Any],
    config_file: str | Path | None = None,
    resumed: RunFolder | None = None,
    origin: Origin | None = None,
) -> Plan:
    given = given_settings(settings, config_file)
    given |= {"algo": allow(given["algo"])} if "algo" in given else {}
    stored = resumed.read_manifest() if resumed else None
    given = origin.settings(given) if origin and not stored else given
    check_given({"algo": stored.config["algo"]} | given if stored else given)
    functions = {key: given[key] for key in _FUNCTION_KEYS if callable(given.get(key))}
    given |= {key: name_of(function) for key, function in functions.items()}
    scheme = None
    if not isinstance(given.get("scheme", ""), str | int | float | list | dict):
        scheme = declared(given["scheme"])
        given["scheme"] = scheme.name
    arguments = Config([RunSettings], {"env_args": given.pop("env_args", {})}).run.env_args
    earlier = resumed.read_arguments() if resumed else {}
    task = env if isinstance(env, Task) else open_task(env, earlier | arguments)
    if task is not env and any(map(given.get, _MODULE_KEYS)):  # Own networks get every pixel.
        task.follow([agent.arranged(shrink=False) for agent in task.spec.agents])
    if stored:
        _check_same_task(task, stored, earlier)
        algorithm = load_algorithm(stored.config["algo"])
        config = _continued(algorithm, stored, task, given)
    else:
        if origin:
            task.follow(origin.manifest.task.agents)
            origin.heirs(task.spec)
        name = given["algo"] if "algo" in given else default_algorithm(task, given)
        algorithm = load_algorithm(name)
        config = _fresh(algorithm, task, given | {"algo": name})
        if origin:
            origin.check_shapes(config)
    algorithm.check(config, task.spec)
    by_object = scheme is not None
    scheme = scheme or load_scheme(config.team.scheme, config.team.scheme_args)
    _check_scheme_suits(scheme, config)
    if task.replays_people and mode_of(config).end_to_end:
        raise ConfigError(
            f"dp {config.privacy.dp} would guarantee nothing for a trace: it covers one episode or "
            "reward, and training replays each vehicle in many; leave dp out"
        )
    _check_run(config.run, task)
    sources = {key: functions.get(key, given.get(key)) for key in _MODULE_KEYS}
    architecture = make_architecture(config, task.spec.name, sources)
    if stored:
        manifest = replace(stored, config=config.flat())
    else:
        teams = _teams(task, config)
        allowances = algorithm.allowances(config, task.spec, teams)
        manifest = Manifest(
            config.flat(), task.spec, teams, allowances, acts_as=stand_in(algorithm)
        )
    messages = (*MESSAGES, *algorithm.messages)
    session = Session(
        config, task.spec, manifest.teams, scheme, manifest.allowances, messages, functions,
        architecture.family,
    )  # fmt: skip
    if (least := config.team.min_members) and least > (size := max(map(len, session.teams))):
        raise ConfigError(f"min_members is {least}, and no team has more than {size}")
    if algorithm.disclosures(session).encrypted:
        workload = algorithm.workloads(session)[0]
        if by_object:
            check_claims(scheme, workload)
        else:
            _check_named_scheme(config.team.scheme, json.dumps(config.team.scheme_args), workload)
    return Plan(task, algorithm, manifest, session, architecture, origin)


def refuse_ignored(needs: Mapping[str, str]) -> None:
    for key, need in needs.items():
        raise ConfigError(f"{key} would have no effect, as it needs {need}; leave it out")


def stored_config(manifest: Manifest) -> tuple[Algorithm, Config]:
    algorithm = load_stored(manifest.config["algo"], manifest.acts_as)
    return algorithm, configure(algorithm, manifest.config, {})


def _fresh(algorithm: Algorithm, task: Task, given: Settings) -> Config:
    defaults = {"shared_reward": task.shared_reward} | algorithm.defaults(task, given)
    config = configure(algorithm, defaults | {"env_args": task.public_arguments}, given)
    if config.run.steps is None:
        return config
    planned = defaults.get("updates", RunSettings().updates)
    return within_steps(algorithm, config, task, given, planned)


def _check_same_task(task: Task, stored: Manifest, arguments: Settings) -> None:
    task.follow(stored.task.agents)
    # A run killed before its first checkpoint may not have stored them.
    for key, value in as_stored(task.arguments if stored.checkpoint else {}).items():
        if arguments.get(key, value) != value or not (
            key in arguments or key in task.public_arguments
        ):
            raise ConfigError(
                f"cannot resume with env_args {key} = {value!r}: "
                f"the run was made with {arguments.get(key)!r}"
            )
    if task.spec.agents != stored.task.agents:
        raise ConfigError(
            f"cannot resume on {task.spec.name}: its agents or spaces differ from the run's"
        )
    if task.spec.name != stored.task.name:
        raise ConfigError(
            f"cannot resume on {task.spec.name}: the run's task is {stored.task.name}"
        )
    if task.spec.logged_steps != stored.task.logged_steps:
        raise ConfigError("cannot resume: the logs have changed since the run read them")


def _continued(algorithm: Algorithm, stored: Manifest, task: Task, given: Settings) -> Config:
    before = configure(algorithm, stored.config, {}).flat()
    config = configure(algorithm, before | {"env_args": task.public_arguments}, given)
    free = _MAY_CHANGE_ON_RESUME.union(algorithm.schedules if "steps" in given else ())
    for key, value in config.flat().items():
        if key not in free and value != before[key]:
            raise ConfigError(
                f"cannot resume with {key} = {value!r}: the run was made with {before[key]!r}"
            )
    if "steps" in given:
        config = within_steps(algorithm, config, task, given, before["updates"])
    elif config.run.updates != before["updates"]:
        config = config.changed(steps=None)
    if stored.checkpoint and config.run.updates < stored.checkpoint.update:
        key = "steps" if "steps" in given else "updates"
        raise ConfigError(
            f"cannot resume with {key} = {given[key]}: that is the total, and the run has done "
            f"{stored.checkpoint.update} updates"
        )
    return config


def make_architecture(config: Config, task: str, sources: Mapping[str, Any]) -> Architecture:
    """`sources` holds the modules that the caller names, by setting. No other is imported."""
    settings, family = config[NetworkSettings], None
    if settings.network != DEFAULT_NETWORK:
        family = task_kind(task).network(settings.network, config.run.env_args)
        if family is None:
            raise ConfigError(f"{task} has no network {settings.network}; leave network out")
    factories = {key: _factory(key, getattr(settings, key), x) for key, x in sources.items()}
    return Architecture(settings, family, *map(factories.get, _MODULE_KEYS))


def _factory(key: str, stored_name: str | None, given: Any) -> Callable[..., Any] | None:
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


@functools.cache
def _check_named_scheme(name: str, arguments: str, workload: Workload) -> None:
    """Once a process, as a federation plans anew after every setback."""
    check_claims(load_scheme(name, json.loads(arguments)), workload)


def _check_scheme_suits(scheme: Scheme, config: Config) -> None:
    if (critic := config[CriticSettings].critic) not in (possible := supported_critics(scheme)):
        raise SchemeError(
            f"scheme {scheme.name} cannot run the {critic} critic; "
            f"use --critic {' or '.join(possible)}, or --scheme ckks"
        )
    if mode_of(config).samples_episodes and not scheme.security_bits:
        raise ConfigError(
            f"dp sgd with scheme {scheme.name} would guarantee nothing, "
            "as the coordinator would read raw q-values; use --scheme ckks"
        )


def _check_run(run: RunSettings, task: Task) -> None:
    if run.eval_every and task.spec.logged_steps:
        raise ConfigError("eval_every needs a simulator to score on, not logs; leave it out")
    try:
        torch.zeros(1, device=run.device).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).partition("\n")[0][:200]
        raise ConfigError(f"cannot use device {run.device!r}: {cause}") from error


def _teams(task: Task, config: Config) -> Teams:
    if config.run.teams:
        return named_teams(task.spec.names, config.run.teams)
    task.check_one_team(play=not mode_of(config).end_to_end)
    return (tuple(range(len(task.spec.agents))),)
