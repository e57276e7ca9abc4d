"""A rare penalty is tamed only if nothing that the member sees or does has a part in it."""

import numpy as np
import pytest
import toy_envs
from conftest import OPEN

import ppmarl
from ppmarl.buffers.rollout import Transitions
from ppmarl.team.outliers import Outliers

ROWS, COPIES = 2048, 64
RISKS = {
    "an action": lambda seen, done: done[:, 0] > 0,
    "a large action": lambda seen, done: np.abs(done[:, 1]) > 1,
    "a state": lambda seen, done: seen[:, 3] > 0.5,
    "an action in a state": lambda seen, done: seen[:, 0] * done[:, 0] > 0,
    "an earlier action": lambda seen, done: np.roll(done[:, 0], 5 * COPIES) > 0,
}


def tamed(risk, seed):
    """The errors of the last of 20 rollouts, before and after."""
    rng, outliers, everyone = np.random.default_rng(seed), Outliers(COPIES), np.ones(ROWS, bool)
    for _ in range(20):
        seen, done = rng.normal(size=(ROWS, 6)), rng.normal(size=(ROWS, 2))
        errors = rng.normal(size=ROWS) + 500 * (risk(seen, done) & (rng.random(ROWS) < 0.01))
        rows = Transitions(seen, done, errors, seen, everyone, everyone, 0 * errors)
        after = outliers.tamed(errors, rows, least=1, replays=1)
    return errors, after


@pytest.mark.parametrize("seed", range(3))
def test_one_that_falls_at_random_counts_as_its_mean(seed):
    before, after = tamed(lambda seen, done: np.ones(ROWS, bool), seed)
    assert before.std() > 30 and after.std() < 2
    assert after.mean() == pytest.approx(before.mean())


@pytest.mark.parametrize("risk", RISKS)
def test_one_that_the_member_has_a_part_in_counts_in_full(risk):
    np.testing.assert_array_equal(*tamed(RISKS[risk], 0))


class Lightning(toy_envs.Toy):
    steps, chance = 10, 0.005

    def pay(self, agent, action):
        return super().pay(agent, action) - 900 * (self.rng.random() < self.chance)


def test_a_penalty_that_nobody_can_avoid_costs_little_skill(tmp_path):
    sizes = {"updates": 30, "decay_updates": 60, "copies": 32, "steps_per_update": 20}
    settings = sizes | {"hidden": [16], "eval_episodes": 2, "scoring": "sampled"}
    ppmarl.train(Lightning, out=tmp_path, **OPEN, **settings)
    score = ppmarl.evaluate(tmp_path, env=Lightning, env_args={"chance": 0}, episodes=50)["score"]
    assert score > 9  # Of 10, where random play gets 5.
