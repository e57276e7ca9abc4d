"""The IoV task as training sees it: its defaults, score and picture."""

import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ppmarl.arrays import Array
from ppmarl.envs.iov.city import TRAINING_STEPS, City
from ppmarl.envs.iov.core import IovSimulator
from ppmarl.envs.iov.rules import TEST_KEYS, TRACE_KEYS
from ppmarl.errors import ConfigError
from ppmarl.presets import presets
from ppmarl.simulation.scoring import EVALUATION_STREAM, Act, Score, with_error
from ppmarl.simulation.simulator import Simulator, TaskSpec
from ppmarl.simulation.spaces import AgentSpec
from ppmarl.simulation.task import Settings, Task

_SYNTHETIC_DAYS = 10
_EVERY_DAY = 1_000_000
"""The default of `eval_episodes`. Settings are public, so it cannot be a trace's number of days."""
_FROM_A_TRACE = ("trace", "fleet", *TRACE_KEYS)


class IovTask(Task):
    simulated = tuned = True
    learner = "off-policy"
    score_label = "Mean delay, ms"

    def __init__(self, city: City, agents: Sequence[AgentSpec]) -> None:
        super().__init__(TaskSpec("iov", tuple(agents)), msgspec.to_builtins(city.rules))
        self.city, self.shared_reward = city, city.rules.rewards == "shared"
        self.replays_people = not city.synthetic

    @property
    def public_arguments(self) -> Settings:
        hidden = () if self.city.synthetic else _FROM_A_TRACE
        return {key: value for key, value in self.arguments.items() if key not in hidden}

    @property
    def private_scores(self) -> tuple[str, ...]:
        # For one vehicle, the cloud's delay alone gives its distance from a station.
        keys = "by_hour", "baselines", "agent_scores", "agent_requests", "episodes"
        return () if self.city.synthetic else keys

    @property
    def score_disclosure(self) -> str:
        if self.city.synthetic:
            return super().score_disclosure
        held_out = self.city.test_vehicles is not None
        days = "the trace's test days" if held_out else "the very days that were trained on"
        return (
            f"The score and the optimum are means over {days}, and are not protected: with few "
            "vehicles, they hint at how far from a station those drove."
        )

    @property
    def checksum(self) -> int | None:
        """Of the counts that a trace gave, so that saving it in another format changes nothing."""
        vehicles = self.city.vehicles
        return None if self.city.synthetic else zlib.crc32(vehicles.astype("<f4").tobytes())

    @classmethod
    def reopening(cls, stored: Settings, given: Settings) -> Settings:
        """Another trace, or none, keeps what still holds of the run's network."""
        trace_withheld = stored and "trace" not in stored  # Only the public arguments are left.
        if trace_withheld and given.get("trace", True) and {"trace", "centre", "fleet"} - {*given}:
            raise ConfigError(
                "this run's trace, centre and fleet are in its world's folder, which is not here; "
                "give all three with --env-arg (centre=none and fleet=none take them from the "
                "trace), or trace=none for the synthetic city"
            )
        outdated: tuple[str, ...] = ()
        if "trace" in given:
            outdated = ("days", *TEST_KEYS) if given["trace"] else TRACE_KEYS
        elif {"days", "test_trace"} & {*given}:
            outdated = TEST_KEYS
        return {key: value for key, value in stored.items() if key not in outdated} | given

    def defaults(self, learner: str, given: Mapping[str, Any]) -> Settings:
        chosen = presets("envs/iov/presets.toml", learner=learner, dp=given.get("dp", "release"))
        return chosen | {"episode_steps": TRAINING_STEPS, "eval_episodes": _EVERY_DAY}

    def simulator(self, copies: int, seed: int | None, workers: int = 1) -> Simulator:
        return IovSimulator(self.city, copies, seed)

    def usual_episodes(self, setting: int) -> int:
        return setting if self.city.synthetic else len(self.city.scored_vehicles)

    def score(self, act: Act, episodes: int, seed: int, workers: int = 1) -> Score:
        from ppmarl.envs.iov.scoring import score_days

        def bid(observations: list[Array]) -> list[Array]:
            everyone = np.ones((len(observations), len(observations[0])), bool)
            return act(observations, everyone, everyone[0])

        if self.city.synthetic and episodes == _EVERY_DAY:
            episodes = _SYNTHETIC_DAYS
        return score_days(bid, self.city, episodes, np.random.default_rng(EVALUATION_STREAM + seed))

    @classmethod
    def describe(cls, score: Score) -> list[tuple[str, str]]:
        best, count = score["oracle"], score["episodes"]
        days = f"{count} {score['demand']} day{'s' * (count > 1)}"
        return [
            ("Mean delay", f"{with_error(score, '.2f')} ms over {days}"),
            *((f"  {name}'s zones", f"{x:.2f} ms") for name, x in score["agent_scores"].items()),
            ("Optimum", f"{best:.2f} ms; the policy is {score['score'] / best - 1:.1%} above it"),
            ("Nearest station (DB)", f"{score['baselines']['DB']:.2f} ms"),
            ("Cloud only (RC)", f"{score['baselines']['RC']:.2f} ms"),
        ]

    def draw(self, act: Act, score: Score, title: str, folder: Path) -> list[Path]:
        from matplotlib.figure import Figure

        from ppmarl.envs.iov.picture import draw_day

        figure = Figure(figsize=(7, 3.8), layout="constrained")
        axes = figure.subplots()
        draw_day(axes, {"policy": [score]})
        axes.set_title(title + " (synthetic city)" * self.city.synthetic)
        figure.legend(frameon=False, loc="outside right center")
        figure.savefig(path := folder / "delay.png", dpi=130)
        return [path]
