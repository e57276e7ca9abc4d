"""PettingZoo's and Gymnasium's interfaces, checked and brought to one form: dicts by agent."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from gymnasium import Env
from pettingzoo import AECEnv
from pettingzoo.utils.conversions import aec_to_parallel

from ppmarl.errors import PpmarlError, TaskError
from ppmarl.simulation.masks import find_mask, mask_method
from ppmarl.simulation.spaces import AgentSpec, describe_agent, parts_of

ByAgent = Mapping[Any, Any]
EVERYONE = "__all__"
_FIVE = "(observations, rewards, terminations, truncations, infos)"
_NOBODY: frozenset[Any] = frozenset()
_FINAL = ("final_obs", "final_observation", "terminal_observation")


@contextmanager
def running(what: str) -> Iterator[None]:
    try:
        yield
    except PpmarlError:
        raise
    except Exception as error:
        raise TaskError(f"the environment raised {error!r} {what}") from error


def describe_agents(env: Any) -> tuple[AgentSpec, ...]:
    """Of anything with PettingZoo's `possible_agents`, `observation_space` and `action_space`."""
    with running("when asked for its spaces"):
        agents = tuple(
            describe_agent(str(agent), env.observation_space(agent), env.action_space(agent))
            for agent in env.possible_agents
        )
    if len({agent.name for agent in agents}) < len(agents):
        raise TaskError(f"two agent ids read the same as text: {env.possible_agents}")
    return agents


class Api(ABC):
    """One environment, and what it last said."""

    observations: ByAgent
    rewards: ByAgent
    infos: ByAgent
    acting: set[Any]
    cut_short: Collection[Any] = _NOBODY
    """Those whom the last step truncated."""
    over = False
    _in_order = False
    """It knows its agents by their places, not by their names."""

    def __init__(self, env: Any, agents: Sequence[Any]) -> None:
        self.env, self.possible_agents = env, list(agents)
        self.known = frozenset(agents)
        self._mask_method = mask_method(env)

    @abstractmethod
    def _reset(self, seed: int | None) -> None: ...

    @abstractmethod
    def _step(self, actions: dict[Any, Any]) -> None: ...

    def reset(self, seed: int | None) -> None:
        self.over, self.cut_short = False, _NOBODY
        self._reset(seed)
        self._gather_masks(self._mask_method)

    def step(self, actions: dict[Any, Any]) -> None:
        self._step(actions)
        restarted = self.over and self._go_back()
        self._gather_masks(None if restarted else self._mask_method)

    def _go_back(self) -> bool:
        """One that restarts by itself leaves the episode's true end in its infos."""
        if (shared := _final(self.infos)) is not None:
            self.observations = self._by_agent("final observations", shared)
            self.infos = self.infos.get("final_info") or {}
            return True
        ends = {x: end for x in self.known if (end := _final(self.infos.get(x))) is not None}
        if ends:
            self.observations = {**self.observations, **ends}
            self.infos = {x: self.infos[x].get("final_info") for x in ends}
        return bool(ends)

    def _gather_masks(self, method: tuple[str, Callable[..., Any], bool] | None) -> None:
        """Into each agent's info, from an info that all share or else from a method."""
        if not (shared := find_mask(self.infos)) and not method:
            return
        seen, infos = self.observations, self.infos
        agents = self.acting.union(self.cut_short)
        if not (lacking := [x for x in agents if not find_mask(seen.get(x), infos.get(x))]):
            return
        if shared:
            name, masks = shared
        elif method:
            name, ask, each = method
            key = self.possible_agents.index if self._in_order else lambda agent: agent
            masks = {x: ask(key(x)) for x in lacking} if each else ask()
        if masks is None or not len(masks):
            return
        if not isinstance(masks, Mapping) and np.isscalar(next(iter(masks))):
            masks = dict.fromkeys(lacking, masks)
        elif not isinstance(masks, Mapping) and len(masks) == len(self.known):
            masks = dict(zip(self.possible_agents, masks, strict=True))
        self._check_keys("action masks", masks := self._by_agent("action masks", masks))
        self.infos = {**infos, **{x: {name: masks.get(x)} for x in lacking}}

    def _by_agent(self, what: str, values: Any) -> ByAgent:
        if isinstance(values, dict):
            return values
        if self._in_order and hasattr(values, "__len__") and len(values) == len(self.known):
            return dict(zip(self.possible_agents, values, strict=False))
        form = f"a list of {len(self.known)}" if self._in_order else "a dict by agent"
        raise TaskError(f"the {what} must be {form}, not {values!r:.60}")

    def _seeded(self, seed: int | None) -> Any:
        try:
            return self.env.reset(seed=seed)
        except TypeError as error:
            if "unexpected keyword argument 'seed'" not in str(error):
                raise
        if hasattr(self.env, "seed"):  # Gym's older interface.
            self.env.seed(seed)
        return self.env.reset()

    def _check_keys(self, what: str, values: ByAgent, *others: str) -> None:
        if not self.known.issuperset(values):
            for key in values.keys() - self.known - set(others):
                raise TaskError(
                    f"the {what} have the key {key!r}, which is none of the agents "
                    f"{self.possible_agents}"
                )

    def _flagged(self, what: str, flags: ByAgent) -> Collection[Any]:
        self._check_keys(what, flags, EVERYONE)
        if not any(flags.values()):
            return _NOBODY
        return self.known if flags.get(EVERYONE) else {key for key, x in flags.items() if x}

    def _settle(self, playing: Any, terminated: Collection[Any], cut: Collection[Any]) -> None:
        self.cut_short = self.acting.intersection(cut).difference(terminated) if cut else _NOBODY
        self.acting = set(playing)
        self.acting.difference_update(terminated, cut)


def _final(info: Any) -> Any:
    found = (info.get(key) for key in _FINAL) if isinstance(info, dict) else ()
    return next((x for x in found if x is not None), None)


class PettingZoo(Api):
    def __init__(self, env: Any) -> None:
        super().__init__(env, env.possible_agents)
        self.observation_space, self.action_space = env.observation_space, env.action_space

    def _reset(self, seed: int | None) -> None:
        self.observations, self.infos = _dicts("reset", "(observations, infos)", self._seeded(seed))
        self.acting = set(self.env.agents)

    def _step(self, actions: dict[Any, Any]) -> None:
        results = _dicts("step", _FIVE, self.env.step(actions))
        self.observations, self.rewards, terminations, truncations, self.infos = results
        self._check_keys("rewards", self.rewards)
        terminated = self._flagged("terminations", terminations)
        self._settle(self.env.agents, terminated, self._flagged("truncations", truncations))
        self.over = not self.acting


def _unpacked(call: str, form: str, results: Any) -> Sequence[Any]:
    if not isinstance(results, tuple | list):
        raise TaskError(f"{call}() must return {form}, not a {type(results).__name__}")
    if len(results) != form.count(",") + 1:
        raise TaskError(f"{call}() must return {form}, not {len(results)} values")
    return results


def _dicts(call: str, form: str, results: Any) -> Sequence[Any]:
    for place, result in enumerate(_unpacked(call, form, results)):
        if not isinstance(result, dict) and not isinstance(result, Mapping):  # The first is faster.
            what = form.strip("()").split(", ")[place]
            raise TaskError(
                f"{call}() must give its {what} as a dict by agent, not as {type(result).__name__}"
            )
    return results  # type: ignore[no-any-return]


class Gymnasium(Api):
    """Tuples, lists or dicts by agent. One reward or flag stands for every agent's."""

    def __init__(self, env: Any) -> None:
        observations, actions = _spaces_by_agent(env)
        self._in_order = not isinstance(actions, Mapping)
        agents = [f"agent_{n}" for n in range(len(actions))] if self._in_order else list(actions)
        super().__init__(env, agents)
        self.observation_space = self._by_agent("observation spaces", observations).__getitem__
        self.action_space = self._by_agent("action spaces", actions).__getitem__
        # Gymnasium's own checker expects one agent.
        warnings.filterwarnings("ignore", r".*(The reward returned by|Expects `t\w+ated` signal)")

    def _who(self, what: str, flags: Any) -> Collection[Any]:
        if isinstance(flags, bool | np.bool_ | int):
            return self.known if flags else _NOBODY
        return self._flagged(what, self._by_agent(what, flags))

    def _see(self, observations: Any, infos: Any) -> None:
        self.observations = self._by_agent("observations", observations)
        self._check_keys("observations", self.observations)
        self.infos = self._by_agent("infos", infos)

    def _reset(self, seed: int | None) -> None:
        results = self._seeded(seed)
        if isinstance(self.env, Env) or _has_infos(results):
            self._see(*_unpacked("reset", "(observations, infos)", results))
        else:
            self._see(results, {})
        self.acting = set(self.observations)

    def _step(self, actions: dict[Any, Any]) -> None:
        if self._in_order:
            # Whoever has finished keeps its place, and repeats its last action.
            self._last: dict[Any, Any] = (
                actions if len(actions) == len(self.known) else self._last | actions
            )
            results = self.env.step(tuple(self._last.values()))
        else:
            results = self.env.step(actions)
        if not isinstance(self.env, Env) and isinstance(results, tuple) and len(results) == 4:
            results = _from_gym(*results)
        observations, rewards, terminations, truncations, infos = _unpacked("step", _FIVE, results)
        self._see(observations, infos)
        if isinstance(rewards, float | int | np.number):
            rewards = dict.fromkeys(actions, rewards)
        self.rewards = self._by_agent("rewards", rewards)
        self._check_keys("rewards", self.rewards)
        terminated = self._who("terminations", terminations)
        cut = self._who("truncations", truncations)
        self._settle(self.acting if self._in_order else self.observations, terminated, cut)
        # With no flag raised, agents who are away may come back.
        self.over = not self.acting and bool(terminated or cut)


def _has_infos(results: Any) -> bool:
    return isinstance(results, tuple) and len(results) == 2 and isinstance(results[1], dict)


def _from_gym(observations: Any, rewards: Any, done: Any, infos: Any) -> tuple[Any, ...]:
    """Gym's older step, with one flag for both kinds of end."""
    timed_out = isinstance(infos, dict) and infos.get("TimeLimit.truncated")
    return observations, rewards, *((False, done) if timed_out else (done, False)), infos


def _spaces_by_agent(env: Any) -> tuple[Any, Any]:
    core = getattr(env, "unwrapped", env)
    named = getattr(core, "possible_agents", None)

    def read(kind: str) -> Any:
        # RLlib has plural names, or else one space that all its named agents share.
        space = getattr(env, f"{kind}_spaces", None) or getattr(env, f"{kind}_space", None)
        parts = parts_of(space) or parts_of(getattr(core, f"{kind}_spaces", None))
        if named and space is not None and not isinstance(parts, list | tuple):
            return parts if parts and set(parts) >= set(named) else dict.fromkeys(named, space)
        return parts

    observations, actions = read("observation"), read("action")
    if isinstance(observations, Mapping) and isinstance(actions, Mapping):
        alike = observations.keys() == actions.keys()
    else:
        both = isinstance(observations, Sequence) and isinstance(actions, Sequence)
        alike = both and len(observations) == len(actions)
    if not actions or not alike:
        raise TaskError(
            f"{type(core).__name__} is no PettingZoo environment with possible_agents, and no "
            "Gymnasium one whose observation and action spaces are tuples or dicts by agent"
        )
    return observations, actions


def adapt(env: Any) -> PettingZoo | Gymnasium:
    if isinstance(env, AECEnv):
        if not env.metadata.get("is_parallelizable"):
            raise TaskError(
                f"{env} takes turns and is not marked is_parallelizable; "
                "ppmarl needs agents that act at the same time"
            )
        env = aec_to_parallel(env)
    with running("when asked for its agents"):
        if callable(getattr(env, "action_space", None)) and getattr(env, "possible_agents", None):
            return PettingZoo(env)
        return Gymnasium(env)
