"""The drone task as training sees it: its defaults, networks, score and pictures."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ppmarl.arrays import Array
from ppmarl.envs.drone.core import STEPS, DroneRules, DroneSimulator
from ppmarl.envs.drone.oracle import oracle_scores
from ppmarl.envs.drone.presets import drone_defaults
from ppmarl.errors import ConfigError
from ppmarl.simulation.scoring import EVALUATION_STREAM, Act, Score, score_episodes
from ppmarl.simulation.simulator import Simulator, TaskSpec
from ppmarl.simulation.spaces import AgentSpec
from ppmarl.simulation.task import Settings, Task
from ppmarl.simulation.video import Film

_MOST_COPIES = 2048
_EPISODES_DRAWN = 4
_FRAME_MS, _PAUSE_MS = 300, 900


class DroneTask(Task):
    simulated = shared_reward = tuned = True

    def __init__(self, rules: DroneRules, agents: Sequence[AgentSpec]) -> None:
        super().__init__(TaskSpec("drone", tuple(agents)), msgspec.to_builtins(rules))
        self.rules = rules

    @property
    def public_arguments(self) -> Settings:
        return self.arguments

    @classmethod
    def network(cls, name: str, arguments: Settings) -> Any:
        from ppmarl.envs.drone.networks import Pairwise

        if name != "pairwise":
            return None
        rules = msgspec.convert(arguments, DroneRules)
        if rules.discrete or rules.observation_range is not None:
            raise ConfigError("network pairwise needs continuous moves and no observation_range")
        return Pairwise(rules.targets)

    def defaults(self, learner: str, given: Mapping[str, Any]) -> Settings:
        return drone_defaults(self.rules, learner, given)

    def simulator(self, copies: int, seed: int | None, workers: int = 1) -> Simulator:
        return DroneSimulator(self.rules, copies, seed)

    def score(self, act: Act, episodes: int, seed: int, workers: int = 1) -> Score:
        """Beside the oracle's, on the same episodes."""
        copies = min(episodes, self.rules.copies_within_memory(_MOST_COPIES))
        score = score_episodes(self.simulator, self.spec, act, episodes, seed, copies)
        twin, oracle = DroneSimulator(self.rules, copies, EVALUATION_STREAM + seed), []
        for _ in range(-(-episodes // copies)):
            oracle.append(oracle_scores(twin.drones, twin.targets))
            twin.restart()
        return score | {"oracle": float(np.concatenate(oracle)[:episodes].mean())}

    def _frames(self, act: Act, seed: int) -> list[Array]:
        from ppmarl.envs.drone.picture import draw

        world = DroneSimulator(self.rules, 1, seed)
        frames = []
        for time in range(STEPS + 1):
            if time:
                world.advance(act(*world.observe(), np.array([time == 1])))
            frames.append(draw(world.drones[:, 0], world.targets[:, 0], f"step {time} of {STEPS}"))
        return frames

    def draw(self, act: Act, score: Score, title: str, folder: Path) -> list[Path]:
        from PIL import Image

        episodes = map(functools.partial(self._frames, act), range(_EPISODES_DRAWN))
        first, *rest = (
            Image.fromarray(frame).quantize(64, Image.Quantize.FASTOCTREE)
            for frames in episodes
            for frame in frames
        )
        path, durations = folder / "drones.gif", [*[_FRAME_MS] * STEPS, _PAUSE_MS] * _EPISODES_DRAWN
        first.save(path, save_all=True, append_images=rest, duration=durations, loop=0)
        return [path]

    def record_video(self, act: Act, path: Path, seed: int) -> None:
        film = Film(path, 1000 / _FRAME_MS)
        for frame in self._frames(act, EVALUATION_STREAM + seed):
            film.add(frame)
        film.save()
