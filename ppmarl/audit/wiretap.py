"""A run's parties, frozen, on fresh episodes: each row's secrets, and what each party was told.

The attacker is told which row each slot holds, which favours it.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Self, cast

import numpy as np

from ppmarl.algorithms.agent import Agent
from ppmarl.algorithms.critic import LocalCritic
from ppmarl.algorithms.off_policy import ActorCritic
from ppmarl.algorithms.replaying import ReplayLearner
from ppmarl.arrays import Array, State
from ppmarl.audit.views import Notes, Table, Views
from ppmarl.buffers.replay import ReplayMemory, ReplaySettings
from ppmarl.buffers.rollout import Transitions
from ppmarl.envs.drone.core import DroneSimulator, fly
from ppmarl.nn.actor import to_array
from ppmarl.nn.networks import describer
from ppmarl.protocol.observer import Observer
from ppmarl.protocol.world import World
from ppmarl.runs.parties import Parties
from ppmarl.runs.planning import Plan
from ppmarl.schemes import Scheme
from ppmarl.simulation.simulator import Step
from ppmarl.team.secure import SecureLink

_FROZEN = {
    "actor_lr": 1e-30, "critic_lr": 1e-30, "target_rate": 1e-30, "release_every": 10**9,
    "attacks": {},
}  # fmt: skip
_FRESH_EPISODES = 2**65  # Apart from training's and scoring's seeds.
_MOST_EXCHANGES = 48


def critic_of(agent: Agent) -> LocalCritic | None:
    critic = getattr(agent.learner, "critic", None)
    return critic if isinstance(critic, LocalCritic) else None


class Wiretap(Observer):
    """It watches the largest team, whose last member is the curious one."""

    def __init__(
        self,
        plan: Plan,
        states: Mapping[str, State] | None,
        scheme: Scheme | None = None,
        **changes: Any,
    ) -> None:
        """`states` are the parties' checkpoints, or None for a new run, whose first round it plays.

        A control gives its own scheme and settings.
        """
        scheme = scheme or plan.session.scheme
        config = plan.session.config.changed(**_FROZEN, **changes)
        self.plan = replace(plan, session=replace(plan.session, config=config, scheme=scheme))
        self.driver = Parties.on_trial(self.plan, _FRESH_EPISODES + config.run.seed)
        for name, state in (states or {}).items():
            self.driver.parties[name].load_state_dict(state | {"spent": {}})
        self.driver.set_up()
        agents, self._round = self.driver.agents, self.driver.agents[0].round_id
        largest = max(plan.session.teams, key=len)
        self.team = [agents[index] for index in largest if index not in agents[index].absent]
        self._notes = {agent.index: Notes() for agent in agents}
        self.views = Views(self.driver, self.team, self._notes[self.team[-1].index])
        self.rewrite: Callable[[Step], Step] = lambda step: step
        """For a control, which changes what the world pays."""
        world = cast(World, self.driver.world)
        self._simulator, world.observer = world.simulator, self
        self._flights: list[Array] = []
        self._episodes, self._begun = np.zeros(config.run.copies, int), 0
        if states is None:
            self.play()
            self.exchange()
        for agent in agents:
            agent.observer, agent.learner.scale.frozen = self._notes[agent.index], True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._simulator.close()

    def acting(self, actions: list[Array]) -> None:
        if isinstance(batch := self._simulator, DroneSimulator):
            moves = fly(batch.rules, batch.drones, batch.velocities(actions)) - batch.drones
            metres = np.concatenate([batch.drones, moves, batch.targets]).T
            self._flights.append(np.nan_to_num(metres / 1000))

    def stepped(self, step: Step) -> Step:
        return self.rewrite(step)

    def record(self, rows: int, *, whole_episodes: bool = False) -> Table:
        """About this many rows, each summed once. "episode" numbers the episode of each."""
        exchanges = min(math.ceil(rows / self.plan.rows), _MOST_EXCHANGES)
        length = whole_episodes * (self.plan.session.config.rewards.episode_steps or 0)
        parts = defaultdict(list)
        for _ in range(exchanges):
            self.play(math.ceil(length / exchanges))
            self.exchange()
            for name, columns in self._table().items():
                parts[name].append(columns)
        return {name: np.concatenate(columns) for name, columns in parts.items()}

    def play(self, least_steps: int = 0) -> None:
        """The new steps replace all that the agents remember."""
        run = self.plan.session.config.run
        self._steps = run.steps_per_update
        for agent in self.driver.agents:
            if isinstance(agent.learner, ReplayLearner):
                self._steps = max(math.ceil(self.plan.rows / run.copies), least_steps)
                agent.learner.memory = self._memory(agent)
        self._flights = []
        self.driver.collect(self._steps)

    def exchange(self) -> None:
        self._round += 1
        self.views.clear()
        before = self._calls()
        self.driver.exchange(self._round)
        self.calls = dict(self._calls() - before)

    def _calls(self) -> Counter[str]:
        """On the scheme, by every party so far."""
        links, coordinator = (x.link for x in self.driver.agents), self.driver.coordinator
        keys = [x.keyring.key for x in links if isinstance(x, SecureLink) and x.index in x.members]
        teams = coordinator.teams.values() if coordinator else ()
        return sum((*(x.calls for x in keys), *(x.evaluator.calls for x in teams)), Counter())

    def _memory(self, agent: Agent) -> ReplayMemory:
        config = self.plan.session.config
        sizes = ReplaySettings(
            rows=self.plan.rows,
            memory_rows=self._steps * config.run.copies,
            lookahead=config[ReplaySettings].lookahead,
        )
        return ReplayMemory(agent.spec, sizes, config.rewards.discount)

    def _summed(self, agent: Agent) -> tuple[Transitions, Array]:
        """The rows of the latest exchange, with their raw rewards, and their places in the play."""
        rollout, secret = self._notes[agent.index].rollout, self.team[-1].link.sampling_secret
        if not isinstance(agent.learner, ReplayLearner):
            return rollout.rows, np.arange(rollout.ended.size)
        (raw := self._memory(agent)).add(rollout)
        return raw.sample(secret, self._round), raw.sampled_places(secret, self._round)

    def _q(self, agent: Agent, rows: Transitions) -> Array:
        if (q := self._notes[agent.index].q) is not None:
            return q
        if isinstance(learner := agent.learner, ActorCritic):  # Its team's critic is central.
            batch = learner.batch(rows)
            return to_array(learner.value(batch, batch.action))
        return np.empty((len(rows.reward), 0))

    def _table(self) -> Table:
        """Secrets are [rows, members, width], and views [rows, width]."""
        rows, (places, *_) = zip(*map(self._summed, self.team), strict=True)
        q = np.stack(list(map(self._q, self.team, rows)), axis=1)
        # Under `lookahead` a row ends some steps on, but its agent saw the very next step too.
        steps = [self._notes[agent.index].rollout.rows for agent in self.team]
        experience = [
            np.hstack([x.observation, x.action, x.next_observation])[places] for x in steps
        ]
        heard = self.views.table()
        own = [experience[-1], rows[-1].reward[:, None], q[:, -1], heard["sent"]]
        watched = [experience[0]]
        if self.plan.session.config[ReplaySettings].lookahead > 1:
            own += [rows[-1].next_observation, steps[-1].reward[places, None]]
            watched.append(rows[0].next_observation)
        if describer((learner := self.team[0].learner).actor.network):  # The task's own features.
            batch = learner.batch(rows[0])
            watched += [to_array(batch.features), to_array(batch.next_features)]
        return heard | self._private(rows, places) | {
            "episode": self._episode_numbers()[places],
            "present": np.stack([x.present for x in rows], axis=1),
            "reward": np.stack([x.reward[:, None] for x in rows], axis=1),
            "q": q,
            "alone": np.hstack(own),
            "pooled": np.hstack(experience),
            "watched": np.hstack(watched),
        }  # fmt: skip

    def _episode_numbers(self) -> Array:
        numbers = []
        for starting in self._notes[self.team[0].index].rollout.starting:
            self._episodes[starting] = self._begun + np.arange(starting.sum())
            self._begun += starting.sum()
            numbers.append(self._episodes.copy())
        return np.concatenate(numbers)

    def _private(self, rows: tuple[Transitions, ...], places: Array) -> Table:
        """Drones' positions and movements in km, or else scaled observations, and actions."""
        if self._flights:
            flights, own = np.concatenate(self._flights)[places], self.team[-1].index
            others = np.delete(flights, [own, len(self.driver.agents) + own], axis=1)
            pairs = {"truth": flights, "others_truth": others}
            return {name: np.ascontiguousarray(x).view(float) for name, x in pairs.items()}
        private = [
            np.hstack([to_array(agent.learner.batch(own).features), own.action])
            for agent, own in zip(self.team, rows, strict=True)
        ]
        return {"truth": np.hstack(private), "others_truth": np.hstack(private[:-1] or private)}
