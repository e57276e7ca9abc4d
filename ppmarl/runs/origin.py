"""`--from`: the earlier run whose networks a new one starts with.

Agents are matched by name. Experience, optimisers and keys stay behind.
"""

from collections.abc import Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any, cast

import numpy as np

from ppmarl.algorithms import Algorithm
from ppmarl.algorithms.agent import Agent
from ppmarl.arrays import State
from ppmarl.config import Config
from ppmarl.errors import ConfigError
from ppmarl.privacy.history import EarlierRun, Steps, on_same_rows
from ppmarl.privacy.ledger import Ledger
from ppmarl.privacy.modes import MODES
from ppmarl.protocol.party import COORDINATOR
from ppmarl.protocol.session import Session, agent_address
from ppmarl.runs.algorithms import configure, keys_used, load_algorithm, load_stored
from ppmarl.runs.folder import SITES, Manifest, RunFolder
from ppmarl.runs.migrations import checkpoint_from_1, cover_from_2
from ppmarl.simulation.simulator import TaskSpec
from ppmarl.simulation.task import Settings
from ppmarl.team.coordinator import Coordinator

_SHAPE_KEYS = ("network", "hidden", "recurrent", "q_size")
_MODULE_KEYS = ("actor_module", "critic_module")
_CRITIC_KEYS = ("critic", "rank", "critic_hidden")
_LEARNED = ("shift", "scale", "clamps", "moments", "average")
"""In a learner's state, beside its networks."""
_WEIGHTS = ("online.", "target.")


class Origin:
    def __init__(self, path: str | Path) -> None:
        """Nothing is read until it is needed, as a run that has begun no longer needs it."""
        self.path = Path(path)

    def _folder(self, party: str) -> RunFolder:
        site = RunFolder(self.path / SITES / party)
        return site if site.holds_run else RunFolder(self.path)

    @cached_property
    def manifest(self) -> Manifest:
        manifest = RunFolder(self.path).read_manifest()
        if not (manifest.checkpoint and manifest.checkpoint.update):
            raise self._refusal("it has trained nothing yet")
        return manifest

    @property
    def _algorithm(self) -> Algorithm:
        return load_stored(self.manifest.config["algo"], self.manifest.acts_as)

    @cached_property
    def _config(self) -> Config:
        return configure(self._algorithm, self.manifest.config, {})

    def _refusal(self, cause: str) -> ConfigError:
        return ConfigError(f"cannot start from {self.path}: {cause}")

    def settings(self, given: Mapping[str, Any]) -> Settings:
        """`given`, over the algorithm and the shapes that the networks were made with."""
        earlier = self._config.flat()
        used = keys_used(load_algorithm(given.get("algo", earlier["algo"])))
        keys = used.intersection(earlier, ("algo", *_SHAPE_KEYS, *_CRITIC_KEYS))
        return {key: earlier[key] for key in keys if earlier[key] is not None} | dict(given)

    def heirs(self, task: TaskSpec) -> tuple[str, ...]:
        """The task's agents that the earlier run had too."""
        earlier = {agent.name: agent for agent in self.manifest.task.agents}
        if not (names := tuple(name for name in task.names if name in earlier)):
            raise self._refusal(f"it has agents {list(earlier)}, and this task {task.names}")
        for agent in (x for x in task.agents if earlier.get(x.name, x) != x):
            raise self._refusal(f"{agent.name}'s spaces in this task differ from those it had")
        return names

    def check_shapes(self, config: Config) -> None:
        earlier, now = self._config.flat(), config.flat()
        for key in (*_SHAPE_KEYS, *_MODULE_KEYS):
            if key in earlier and key in now and earlier[key] != now[key]:
                raise self._refusal(f"it has {key} = {earlier[key]!r}, and this run {now[key]!r}")

    def check_holds(self, name: str | None) -> None:
        """That agent's networks or, for one who does not know its name yet, some agent's."""
        names, owner = self.manifest.task.names, RunFolder(self.path).owner
        if owner and not owner.startswith("agent_"):
            raise self._refusal(f"it is the {owner}'s folder, and holds no agent's networks")
        if name and name not in names:
            raise self._refusal(f"it has no agent {name}; a new member leaves --from out")
        if name and owner not in (None, self._address(name)):
            raise self._refusal(f"it is the folder of {owner}, and {name} was another agent")

    def _address(self, name: str) -> str:
        return agent_address(self.manifest.task.names.index(name))

    def history(self, name: str) -> list[EarlierRun]:
        """Every run on logs that this agent's networks have been through."""
        manifest, address = self.manifest, self._address(name)
        ledger, names = self._folder(address).open_ledger(address, manifest), manifest.task.names
        if not manifest.task.logged_steps:
            return ledger.earlier
        [team] = (team for team in manifest.teams if names.index(name) in team)
        members = _summing(self._algorithm, manifest.task, team)
        costs = {key: x.cost(x.limit) for key, x in ledger.allowances.items()}
        return [*ledger.earlier, EarlierRun(ledger.steps, members, self._config.privacy.dp, costs)]

    def carried(
        self, algorithm: Algorithm, session: Session, index: int, steps: Steps | None
    ) -> Ledger:
        """A ledger that holds only this agent's history, if the new run can honour that."""
        name, dp, ledger = session.task.names[index], session.config.privacy.dp, Ledger({})
        ledger.steps, ledger.earlier = steps, self.history(name)
        members = _summing(algorithm, session.task, session.team_of(index))
        remedy = "or give it new logs, with step ids after the earlier ones"
        for run in on_same_rows(ledger.earlier, steps):
            if run.dp != dp and (MODES[run.dp].end_to_end or session.mode.end_to_end):
                raise self._refusal(
                    f"{name}'s logs were trained on under dp {run.dp}, and no guarantee holds "
                    f"for them together with dp {dp}; keep --dp {run.dp}, {remedy}"
                )
            if members and run.summed_with not in ([], members) and not session.repeatable:
                raise self._refusal(
                    f"{name}'s logs were summed among {', '.join(run.summed_with)}, and a sum of "
                    f"the same rows among others would give a member away; keep the team, {remedy}"
                )
        return ledger

    def _state(self, party: str, session: Session) -> State:
        folder = self._folder(party)
        manifest = folder.read_manifest()
        earlier = Session(
            self._config, manifest.task, manifest.teams, session.scheme, manifest.allowances
        )
        from_1 = partial(checkpoint_from_1, earlier, party, folder.owner is not None)
        if not manifest.checkpoint:
            raise self._refusal(f"it has no checkpoint of {party}")
        return folder.read_checkpoint(party, manifest.checkpoint.update, from_1)

    def hand_to_agent(self, agent: Agent) -> None:
        learner, name = agent.learner, agent.spec.name
        whole = self._state(self._address(name), agent.session)
        agent.signal.noise.drawn = self._cover(whole, agent)
        earlier, state = whole["learner"], learner.state_dict()
        for key, own in state.items():
            theirs = earlier.get(key, own if key == "effect" else None)
            weights = _weights_in(own)
            if (weights and _shapes(weights) != _shapes(_weights_in(theirs))) or (
                key in _LEARNED and theirs is None
            ):
                raise self._refusal(
                    f"{name}'s networks from algo {self._config.run.algo} do not fit those of "
                    f"algo {agent.session.config.run.algo}"
                )
            if weights or key in _LEARNED:
                state[key] = own | _weights_in(theirs) if weights else theirs
        if learner.scale.measured:  # The critic's values are in this scale's units.
            state["rewards"] = earlier["rewards"]
        learner.load_state_dict(state)
        learner.forget()

    def _cover(self, state: State, agent: Agent) -> State | None:
        """What the agent's logged rows have had, so that none gets a second draw."""
        drawn, ledger = state["rewards"].get("drawn"), agent.ledger
        if drawn or not (self.manifest.task.logged_steps and "pool" in state["rewards"]):
            return cast(State | None, drawn)
        latest = ledger.earlier[-1]
        drawn = cover_from_2(state["learner"]["memory"], latest.steps)
        if not drawn and on_same_rows([latest], ledger.steps):
            raise self._refusal(
                f"it kept no note of the cover on {agent.spec.name}'s rewards, and a second draw "
                "would help to average it out; give it new logs, with step ids after the earlier"
            )
        return drawn

    def hand_to_coordinator(self, coordinator: Coordinator) -> None:
        """A global critic has a place for each member, so it suits only the same teams."""
        session, manifest = coordinator.session, self.manifest
        earlier, now = self._config.flat(), session.config.flat()
        alike = all(earlier.get(key) == now.get(key) for key in ("algo", *_CRITIC_KEYS))
        same = (manifest.task.names, manifest.teams) == (session.task.names, session.teams)
        if alike and same and self._folder(COORDINATOR).owner in (None, COORDINATOR):
            theirs = self._state(COORDINATOR, session)
            learned = {key: theirs[key] for key in ("weights", "networks") if key in theirs}
            coordinator.load_state_dict(coordinator.state_dict() | learned)


def check_twins(algorithm: Algorithm, session: Session, heirs: tuple[str, ...]) -> None:
    names = session.task.names
    for index, name in enumerate(names):
        if (name in heirs) != ((twin := names[algorithm.first_twin(session, index)]) in heirs):
            raise ConfigError(
                f"{name} and {twin} share weights, so both must start from the earlier run, or "
                "neither"
            )


def _summing(algorithm: Algorithm, task: TaskSpec, team: tuple[int, ...]) -> list[str]:
    return sorted(task.names[x] for x in team) if algorithm.sums_rewards and len(team) > 1 else []


def _weights_in(state: Any) -> State:
    """Empty unless it is a network's state."""
    items = state.items() if isinstance(state, dict) else ()
    return {name: x for name, x in items if name.startswith(_WEIGHTS)}


def _shapes(arrays: State) -> dict[str, tuple[int, ...]]:
    return {name: np.shape(x) for name, x in arrays.items()}
