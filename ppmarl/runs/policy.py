"""Trained actors, ready to act."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ppmarl.arrays import Array
from ppmarl.envs.drone.networks import pairwise_architecture
from ppmarl.errors import ConfigError, RunFolderError, TaskError
from ppmarl.nn.actor import Actor
from ppmarl.nn.networks import Architecture, FederatedQ
from ppmarl.protocol.session import agent_address
from ppmarl.runs.folder import RunFolder
from ppmarl.runs.planning import module_factory
from ppmarl.simulation.teams import Teams

ModuleSource = str | Callable[..., nn.Module] | None


class Policy:
    """Observations by agent in, actions by agent out, with no exploration.

    Each action depends on that agent's observation alone, except under FedQ.
    """

    def __init__(self, actors: Sequence[Actor], teams: Teams) -> None:
        self.actors = {actor.spec.name: actor.eval() for actor in actors}
        names = list(self.actors)
        self._teammates = {
            names[agent]: [names[other] for other in team if other != agent]
            for team in teams
            for agent in team
        }

    def __call__(
        self, observations: Mapping[Any, Any], infos: Mapping[Any, Any] | None = None
    ) -> dict[Any, Any]:
        """Pass `infos` too if the environment puts its action masks there."""
        specs = {key: self.actor(str(key)).spec for key in observations}
        flat = {
            spec.name: spec.flatten_observations([observations[key]], [(infos or {}).get(key)])
            for key, spec in specs.items()
        }
        actions = self.act(flat)
        return {key: spec.unflatten_actions(actions[spec.name])[0] for key, spec in specs.items()}

    def actor(self, name: str) -> Actor:
        if name not in self.actors:
            raise TaskError(f"the policy has no agent {name!r}; it has {', '.join(self.actors)}")
        return self.actors[name]

    @torch.no_grad()
    def act(self, flat: Mapping[str, Array]) -> dict[str, Array]:
        """For many copies at once: [copies, width] by name -> [copies, numbers] by name."""
        return {name: self._act(name, flat).numpy() for name in flat}

    def _act(self, name: str, flat: Mapping[str, Array]) -> torch.Tensor:
        actor = self.actors[name]
        if not isinstance(actor.network, FederatedQ):
            return actor.forward(torch.from_numpy(flat[name]))
        values = []
        for each in (name, *self._teammates[name]):
            member = self.actors[each]
            seen = flat.get(each, member.spec.blank_observations(len(flat[name])))
            values.append(member.network(member.split(torch.from_numpy(seen))[0]))
        _, mask = actor.split(torch.from_numpy(flat[name]))
        return actor.head.to_env(
            actor.head.greedy(actor.network.combine(values[0], values[1:]), mask)
        )


def load_policy(
    path: str | Path, *, agents: Iterable[Any] | None = None, actor_module: ModuleSource = None
) -> Policy:
    """Load every agent's actor, or only those of `agents`, from a run folder.

    A run trained with its own `actor_module` needs it again: a folder never decides what runs.
    """
    folder = RunFolder(path)
    manifest = folder.read_manifest()
    config, specs = manifest.config, manifest.task.agents
    factory = module_factory("actor_module", config.actor_module, actor_module)
    architecture = Architecture(config.hidden, actor_factory=factory)
    if config.network == "pairwise":
        architecture = pairwise_architecture(config, manifest.task)
    wanted = set(manifest.task.names if agents is None else map(str, agents))
    for name in wanted - set(manifest.task.names):
        raise ConfigError(f"the run has no agent {name!r}; it has {', '.join(manifest.task.names)}")
    if config.algo == "fedq" and len(wanted) < len(specs):
        raise ConfigError("a FedQ agent cannot act without its teammates")
    actors = []
    with torch.random.fork_rng(devices=[]):
        for index, spec in enumerate(specs):
            if spec.name not in wanted:
                continue
            if config.algo == "fedq":
                [team] = (team for team in manifest.teams if index in team)
                teammates = [specs[other] for other in team if other != index]
                actors.append(Actor(spec, architecture.federated_q(spec, teammates)))
            else:
                actors.append(Actor(spec, architecture.actor(spec)))
            weights = folder.read_policy(agent_address(index))
            try:
                actors[-1].load_state_dict({k: torch.from_numpy(x) for k, x in weights.items()})
            except RuntimeError as error:
                raise RunFolderError(
                    f"{spec.name}'s weights do not fit its actor: {error}"
                ) from error
    return Policy(actors, manifest.teams if config.algo == "fedq" else ())
