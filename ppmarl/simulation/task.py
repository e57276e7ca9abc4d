"""What training needs to know about a task. A built-in one overrides what it does differently."""

import copy
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from msgspec.structs import replace

from ppmarl.errors import TaskError
from ppmarl.simulation.logs import Log
from ppmarl.simulation.scoring import Act, Score, describe_score, score_episodes
from ppmarl.simulation.simulator import Simulator, TaskSpec
from ppmarl.simulation.spaces import AgentSpec

Settings = dict[str, Any]


class Task:
    """This base has spaces and no data."""

    simulated: ClassVar[bool] = False
    shared_reward: bool = False
    """Its agents are known to be one team, and all are paid alike."""
    learner: ClassVar[str | None] = None
    """The kind that suits it, "off-policy" or "on-policy". If None, its actions decide."""
    tuned: ClassVar[bool] = False
    """Its `defaults` are whole, and replace those for its kind of task."""
    replays_people: bool = False
    """Its episodes come from a trace, so that one person is in many of them."""
    batched: bool = False
    """It comes from outside, and steps all its copies in one call, so steps are cheap."""
    score_label: ClassVar[str] = "Score per episode"

    def __init__(
        self, spec: TaskSpec, arguments: Mapping[str, Any], logged_episodes: int = 0
    ) -> None:
        self.spec = spec
        self.arguments = dict(arguments)
        """What opens the task again, together with its name. Only its owner stores these."""
        self.logs: list[Log] = []
        self.logged_episodes = logged_episodes
        self._alone: tuple[AgentSpec, ...] = ()

    @property
    def public_arguments(self) -> Settings:
        """Those that every party may know. A stranger's may be paths or credentials."""
        return {}

    @property
    def private_scores(self) -> tuple[str, ...]:
        """Keys of a score that describe its data. They are stored only in the world's folder."""
        return ()

    @property
    def score_disclosure(self) -> str:
        """For the privacy statement: what the published score gives away."""
        return "Scores come from episodes that were not trained on, and those are not protected."

    @property
    def guessable_bits(self) -> int | None:
        """The width of its secret episodes' seeds, where that is narrow enough to search."""
        return None

    @property
    def logged_ids(self) -> tuple[int, int] | None:
        """The first step id in its logs, and the last."""
        return (int(self.logs[0].step_id[0]), int(self.logs[0].step_id[-1])) if self.logs else None

    @property
    def checksum(self) -> int | None:
        """Of the data behind the simulator, so that a resumed run notices a change."""
        return None

    @classmethod
    def reopening(cls, stored: Settings, given: Settings) -> Settings:
        """The arguments for scoring a run again, some of them changed."""
        return stored | given

    @classmethod
    def network(cls, name: str, arguments: Settings) -> Any:
        """The `ppmarl.nn.networks.NetworkFamily` of this name, given the public arguments."""
        return None

    def among(self, team: TaskSpec) -> "Task":
        """One agent's own task, as its part of a team's. Its simulator still holds it alone."""
        part = copy.copy(self)
        part.spec, part._alone = team, self.spec.agents
        return part

    @property
    def played(self) -> tuple[AgentSpec, ...]:
        """The agents that its simulator holds."""
        return self._alone or self.spec.agents

    def defaults(self, learner: str, given: Mapping[str, Any]) -> Settings:
        """Settings that suit this task, for every algorithm with this kind of learner."""
        return {}

    def follow(self, agents: Sequence[AgentSpec]) -> None:
        """Lay observations out as these agents do, wherever their spaces are this task's.

        Call it with a stored run's agents, or a policy's, before comparing them with `spec`.
        """
        theirs = {agent.declared(): agent for agent in agents}
        laid_out = tuple(theirs.get(agent.declared(), agent) for agent in self.spec.agents)
        self.spec = replace(self.spec, agents=laid_out)

    def simulator(self, copies: int, seed: int | None, workers: int = 1) -> Simulator:
        """With no seed, nobody may be able to guess or repeat its episodes."""
        raise TaskError(f"{self.spec.name} cannot be played; name a simulator with --env")

    def check_one_team(self, *, play: bool = True) -> None:
        """Raise `ConfigError`, asking for `teams`, if the agents are plainly rivals.

        Without `play`, no reward is looked at.
        """

    def usual_episodes(self, setting: int) -> int:
        """How many episodes a score takes, given the run's `eval_episodes`."""
        return setting

    def score(self, act: Act, episodes: int, seed: int, workers: int = 1) -> Score:
        """On episodes that no training seed gives."""
        return score_episodes(
            lambda copies, seed: self.simulator(copies, seed, workers),
            self.spec, act, episodes, seed,
        )  # fmt: skip

    @classmethod
    def describe(cls, score: Score) -> list[tuple[str, str]]:
        """A score as rows for a terminal."""
        return describe_score(score)

    def draw(self, act: Act, score: Score, title: str, folder: Path) -> list[Path]:
        """Pictures of a trained policy."""
        return []

    def record_video(self, act: Act, path: Path, seed: int) -> None:
        raise TaskError(f"{self.spec.name} does not render, so it has no video")


class RemoteTask(Task):
    """What a party knows of a task that another plays: its spaces and its public arguments."""

    @property
    def public_arguments(self) -> Settings:
        return self.arguments

    @property
    def score_disclosure(self) -> str:
        return "The world's scores, and the episodes behind them, are not protected."
