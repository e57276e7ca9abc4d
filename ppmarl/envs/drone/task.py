"""The drone task as training sees it: its defaults, networks, score and pictures."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ppmarl.arrays import Array
from ppmarl.envs.drone.core import DroneSimulator, reward_range
from ppmarl.envs.drone.demand import Demand
from ppmarl.envs.drone.oracle import has_oracle, oracle_scores
from ppmarl.envs.drone.rules import DroneRules
from ppmarl.envs.drone.script import scripted_actions
from ppmarl.envs.traces.rules import TRACE_KEYS
from ppmarl.errors import ConfigError
from ppmarl.presets import presets
from ppmarl.simulation.scoring import (
    EVALUATION_STREAM,
    Act,
    Score,
    describe_score,
    score_episodes,
)
from ppmarl.simulation.simulator import TaskSpec
from ppmarl.simulation.spaces import AgentSpec
from ppmarl.simulation.task import Settings, Task
from ppmarl.simulation.video import Film

_MOST_COPIES = 2048
_EPISODES_SCORED = 6000  # By all the drones together.
_STEPS_DRAWN, _MOST_FRAMES = 40, 200
_FRAME_MS, _PAUSE_MS = 300, 900


class DroneTask(Task):
    simulated = tuned = True
    learner = "off-policy"

    def __init__(
        self, rules: DroneRules, agents: Sequence[AgentSpec], demand: Demand | None = None
    ) -> None:
        super().__init__(TaskSpec("drone", tuple(agents)), msgspec.to_builtins(rules))
        self.rules, self._demand, self.shared_reward = rules, demand, rules.rewards == "shared"
        self.replays_people = demand is not None
        self._standards: dict[tuple[int, int], Score] = {}

    @property
    def public_arguments(self) -> Settings:
        hidden = ("trace", *TRACE_KEYS) if self._demand else ()
        return {key: value for key, value in self.arguments.items() if key not in hidden}

    @property
    def private_scores(self) -> tuple[str, ...]:
        # No policy has a part in these: they describe the trace alone.
        return ("baselines", "oracle") if self._demand else ()

    @property
    def score_disclosure(self) -> str:
        if not self._demand:
            return super().score_disclosure
        return (
            "The score is a mean over the very days that were trained on, and is not protected: "
            "it hints at how many vehicles were in the square."
        )

    @property
    def checksum(self) -> int | None:
        return self._demand.checksum if self._demand else None

    @classmethod
    def reopening(cls, stored: Settings, given: Settings) -> Settings:
        """Another trace keeps the run's square."""
        trace_withheld = "side" in stored and "trace" not in stored
        if trace_withheld and given.get("trace", True) and {"trace", "centre"} - {*given}:
            raise ConfigError(
                "this run's trace and centre are in its world's folder, which is not here; give "
                "both with --env-arg (centre=none takes it from the trace)"
            )
        outdated: tuple[str, ...] = ()
        if "trace" in given:
            outdated = ("days",) if given["trace"] else (*TRACE_KEYS, "step_seconds")
        return {key: value for key, value in stored.items() if key not in outdated} | given

    @classmethod
    def network(cls, name: str, arguments: Settings) -> Any:
        from ppmarl.envs.drone.networks import Sets
        from ppmarl.envs.drone.pairwise import Pairwise

        rules = msgspec.convert(arguments, DroneRules)
        if name != "pairwise":
            return Sets(rules) if name == "sets" else None
        if rules.discrete or rules.layout.peers.stop < rules.observation_width:
            raise ConfigError(
                "network pairwise needs continuous moves, and reads nothing but offsets in full "
                "sight; leave network out"
            )
        return Pairwise(rules.targets)

    def defaults(self, learner: str, given: Mapping[str, Any]) -> Settings:
        rules = self.rules
        needs_mlp = any(map(given.get, ("actor_module", "critic_module", "recurrent")))
        network = given.get("network", "mlp" if needs_mlp else "sets")
        chosen = presets(
            "envs/drone/presets.toml", learner=learner, dp=given.get("dp", "release"),
            mlp=network == "mlp", discrete=rules.discrete,
            far_sighted=rules.observation_range is not None or bool(rules.battery),
        )  # fmt: skip
        return chosen | {
            "network": network,
            "reward_range": reward_range(rules),
            "episode_steps": rules.episode_steps,
            "copies": rules.copies_within_memory(chosen["copies"]),
            "eval_episodes": min(max(_EPISODES_SCORED // rules.drones, 50), 2000),
        }

    def simulator(self, copies: int, seed: int | None, workers: int = 1) -> DroneSimulator:
        return DroneSimulator(self.rules, copies, seed, self._demand)

    def score(self, act: Act, episodes: int, seed: int, workers: int = 1) -> Score:
        """Beside the script's and the oracle's, on the same episodes."""
        copies = min(episodes, self.rules.copies_within_memory(_MOST_COPIES))
        score = score_episodes(self.simulator, self.spec, act, episodes, seed, copies)
        if not self.shared_reward:  # The operators' own scores add up to the team's.
            shares = score["agent_scores"]
            score["agent_scores"] = {name: x / len(shares) for name, x in shares.items()}
        if (episodes, seed) not in self._standards:
            script = score_episodes(self.simulator, self.spec, self._script, episodes, seed, copies)
            self._standards[episodes, seed] = {
                "oracle": self._oracle(episodes, seed, copies) if has_oracle(self.rules) else None,
                "baselines": {"script": script["score"]},
            }
        return score | self._standards[episodes, seed]

    def _script(self, observations: list[Array], present: Array, starting: Array) -> list[Array]:
        return [scripted_actions(self.rules, own) for own in observations]

    def _oracle(self, episodes: int, seed: int, copies: int) -> float:
        twin, scores = self.simulator(copies, EVALUATION_STREAM + seed), []
        for _ in range(-(-episodes // copies)):
            scores.append(oracle_scores(twin.drones, twin.targets, self.rules))
            twin.restart()
        return float(np.concatenate(scores)[:episodes].mean())

    @classmethod
    def describe(cls, score: Score) -> list[tuple[str, str]]:
        rows = describe_score(score)
        if (script := score.get("baselines", {}).get("script")) is not None:
            lead = score["score"] - script
            verdict = f"{abs(lead):.3g} {'behind' if lead < 0 else 'ahead'}"
            rows.append(("Script", f"{script:.4g}; the policy is {verdict}"))
        return rows

    def _frames(self, act: Act, seed: int) -> list[Array]:
        from ppmarl.envs.drone.picture import draw

        world = self.simulator(1, seed)
        frames = [draw(world)]
        for time in range(min(self.rules.episode_steps, _MOST_FRAMES)):
            world.advance(act(*world.observe(), np.array([time == 0])))
            frames.append(draw(world))
        return frames

    def draw(self, act: Act, score: Score, title: str, folder: Path) -> list[Path]:
        from PIL import Image

        count = max(_STEPS_DRAWN // self.rules.episode_steps, 1)
        episodes = list(map(functools.partial(self._frames, act), range(count)))
        first, *rest = (
            Image.fromarray(frame).quantize(64, Image.Quantize.FASTOCTREE)
            for frames in episodes
            for frame in frames
        )
        durations = [*[_FRAME_MS] * (len(episodes[0]) - 1), _PAUSE_MS] * count
        path = folder / "drones.gif"
        first.save(path, save_all=True, append_images=rest, duration=durations, loop=0)
        return [path]

    def record_video(self, act: Act, path: Path, seed: int) -> None:
        film = Film(path, 1000 / _FRAME_MS)
        for frame in self._frames(act, EVALUATION_STREAM + seed):
            film.add(frame)
        film.save()
