"""Trained actors, ready to act."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from ppmarl.arrays import Array
from ppmarl.errors import ConfigError, RunFolderError, TaskError
from ppmarl.nn.actor import Acting, Actor
from ppmarl.nn.networks import FederatedQ
from ppmarl.protocol.session import agent_address
from ppmarl.runs.algorithms import allow
from ppmarl.runs.folder import RunFolder
from ppmarl.runs.planning import make_architecture, stored_config
from ppmarl.simulation.masks import MASK_KEY, find_mask
from ppmarl.simulation.teams import Teams

ModuleSource = str | Callable[..., nn.Module] | None


@contextmanager
def torch_threads(threads: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        yield
    finally:
        torch.set_num_threads(before)


class Policy:
    """Observations by agent in, actions by agent out.

    Each action depends on that agent's own observations alone, except under FedQ. It is the
    likeliest one or, if `sampled`, a draw among the policy's choices.
    """

    def __init__(self, actors: Sequence[Actor], teams: Teams = (), sampled: bool = False) -> None:
        self.actors = {actor.spec.name: actor.eval() for actor in actors}
        self.sampled = sampled
        names = list(self.actors)
        self._teammates = {
            names[agent]: [names[other] for other in team if other != agent]
            for team in teams
            for agent in team
        }
        self.reset()

    def reset(self, seed: int | None = None) -> None:
        """Begin an episode: a policy with memory clears it. A seed fixes a sampled one's draws."""
        self._acting = {name: Acting(actor) for name, actor in self.actors.items()}
        self._rng = np.random.default_rng(seed)

    def __call__(
        self, observations: Mapping[Any, Any], infos: Mapping[Any, Any] | None = None
    ) -> dict[Any, Any]:
        """Pass `infos` too if the environment puts its action masks there."""
        specs = {key: self.actor(str(key)).spec for key in observations}
        flat = {
            spec.name: self.flatten(spec.name, observations[key], (infos or {}).get(key))
            for key, spec in specs.items()
        }
        actions = self.act(flat)
        return {key: spec.unflatten_actions(actions[spec.name])[0] for key, spec in specs.items()}

    def flatten(self, name: str, observation: Any, info: Any) -> Array:
        """One agent's observation and mask, as the row that `act` takes."""
        actor = self.actor(name)
        if actor.masked and not find_mask(observation, info):
            raise TaskError(
                f"{name} was trained with action masks, and would act illegally without one; "
                f"pass its info too, with the mask under {MASK_KEY!r}"
            )
        return actor.spec.flatten_observations([observation], [info])

    def actor(self, name: str) -> Actor:
        """One agent's actor, as a torch module."""
        if name not in self.actors:
            raise TaskError(f"the policy has no agent {name!r}; it has {', '.join(self.actors)}")
        return self.actors[name]

    @torch.inference_mode()
    def act(
        self,
        flat: Mapping[str, Array],
        present: Mapping[str, Array] | None = None,
        starting: Array | None = None,
    ) -> dict[str, Array]:
        """For many copies at once: [copies, width] by name -> [copies, numbers] by name.

        A policy with memory also reads who acts in each copy, and which copies start an episode.
        """
        copies, actions = len(next(iter(flat.values()), ())), {}
        starting = np.zeros(copies, bool) if starting is None else starting
        # On a busy machine, waking a pool of threads takes a hundred times as long as acting.
        with torch_threads(1):
            seen = {}
            for name in {*flat, *(x for own in flat for x in self._teammates.get(own, ()))}:
                rows = (
                    flat[name]
                    if name in flat
                    else self.actors[name].spec.blank_observations(copies)
                )
                acts = present[name] if present else np.ones(copies, bool)
                seen[name] = self._acting[name].look(rows, acts, starting)
            for name in flat:
                (outputs, mask), network = seen[name], self.actors[name].network
                if isinstance(network, FederatedQ):
                    outputs = network.combine(outputs, [seen[x][0] for x in self._teammates[name]])
                actions[name] = self._acting[name].choose(
                    outputs, mask, self._rng if self.sampled else None
                )
        return actions


def make_policy(actors: Sequence[Actor], teams: Teams, sampled: bool) -> Policy:
    consults = any(isinstance(actor.network, FederatedQ) for actor in actors)
    if consults and len(actors) < sum(map(len, teams)):
        raise ConfigError("a FedQ agent cannot act without its teammates")
    return Policy(actors, teams if consults else (), sampled)


def load_policy(
    path: str | Path,
    *,
    agents: Iterable[Any] | None = None,
    actor_module: ModuleSource = None,
    algo: Any = None,
    best: bool = False,
) -> Policy:
    """Load every agent's actor, or only those of `agents`, from a run folder.

    A federation's agent has only its own in its folder, and gets that one.
    It is the latest or, with `best`, the one that scored highest under `eval_every`.
    A run trained with its own `actor_module` needs it again: a folder never decides what runs.
    So does one whose own `algo` has its own kind of actor.
    """
    allow(algo)
    folder = RunFolder(path)
    manifest = folder.read_manifest()
    (algorithm, config), task = stored_config(manifest), manifest.task
    architecture = make_architecture(config, task.name, {"actor_module": actor_module})
    held = [x for n, x in enumerate(task.names) if folder.owner in (None, agent_address(n))]
    wanted = set(held if agents is None else map(str, agents))
    for name in wanted - set(task.names):
        raise ConfigError(f"the run has no agent {name!r}; it has {', '.join(task.names)}")
    if not held or not wanted <= set(held):
        raise RunFolderError(
            f"{folder.path} belongs to {folder.owner}; each agent's policy is in its own folder"
        )
    actors, sampled = [], False
    with torch.random.fork_rng(devices=[]):
        for index, spec in ((n, x) for n, x in enumerate(task.agents) if x.name in wanted):
            [team] = (team for team in manifest.teams if index in team)
            actor = Actor(spec, algorithm.actor_network(architecture, task, team, index))
            stored = folder.read_policy(agent_address(index), best=best)
            if not all(np.isfinite(x).all() for x in stored["weights"].values()):
                raise RunFolderError(f"{spec.name}'s weights hold NaN or infinity")
            try:
                actor.load_state_dict(
                    {k: torch.from_numpy(x) for k, x in stored["weights"].items()}
                )
            except RuntimeError as error:
                raise RunFolderError(
                    f"{spec.name}'s weights do not fit its actor: {error}"
                ) from error
            actor.clamps, actor.masked = stored["clamps"], stored["masked"]
            sampled = stored["sampled"]
            actors.append(actor)
    return make_policy(actors, manifest.teams, sampled)
