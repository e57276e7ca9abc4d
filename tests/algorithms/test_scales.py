"""Inputs and rewards of any size, at any time in a run."""

import itertools

import numpy as np
import pytest
import torch
import toy_envs
from conftest import OPEN, make_driver
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import ppmarl
from ppmarl.nn.actor import Actor
from ppmarl.nn.scaling import RunningMoments
from ppmarl.runs.tasks import open_task
from ppmarl.simulation.scoring import EVALUATION_STREAM
from ppmarl.simulation.simulator import Tally
from ppmarl.simulation.spaces import describe_agent

UNBOUNDED = describe_agent("a", spaces.Box(-np.inf, np.inf, (2,)), spaces.Discrete(2))
QUICK = {"hidden": [32, 32], "copies": 8, "eval_episodes": 4}
SIZES = {
    "ppmarl": QUICK
    | {"rows": 512, "steps_per_update": 16, "updates": 150, "exploration_updates": 20},
    "ppo": QUICK
    | {
        "steps_per_update": 64,
        "updates": 40,
        "actor_lr": 0.01,
        "critic_lr": 0.01,
        "scoring": "greedy",
    },
}


def train(env, algo, out, **settings):
    sizes = SIZES[algo] | {"decay_updates": SIZES[algo]["updates"]}
    if isinstance(env(), Steering):
        sizes.pop("scoring", None)
    return ppmarl.train(env, algo=algo, out=out, **OPEN | sizes | settings).summary["score"]


@given(st.integers(0, 999), st.floats(1e-3, 1e6))
def test_running_moments_equal_numpys(seed, size):
    rows = size * np.random.default_rng(seed).uniform(5, 6, (900, 2))
    moments = RunningMoments(UNBOUNDED.observation)
    for part in np.split(rows, [100, 130, 500]):
        moments.add(part)
    np.testing.assert_allclose(moments.shift_and_scale(), (rows.mean(0), 1 / rows.std(0)), 1e-6)


def test_one_wild_reading_flattens_no_feature_and_none_is_ever_cut_off():
    actor, rng = Actor(UNBOUNDED, torch.nn.Identity()), np.random.default_rng(0)
    actor.standardise(rng.normal(size=(500, 2)))
    actor.standardise(np.vstack([[1e9, 0], rng.normal(size=(499, 2))]))
    assert actor.scale.min() > 0.8
    features, _ = actor.split(torch.tensor([[50.0, 0], [60, 0], [1e9, 0]]))
    assert 10 < features[0, 0] < features[1, 0] < features[2, 0] < 40


class LongDay(toy_envs.Toy):
    """Action 1 is right in the last quarter of the day. The warm-up sees a small part of it."""

    possible_agents, steps, bound = ("a",), 200, 200

    def observation_space(self, agent):
        return spaces.Box(0, self.bound, (1,))

    def show(self, agent):
        return np.array([self.time], np.float32)

    def pay(self, agent, action):
        return float(action == (self.time >= 150))


@pytest.mark.parametrize(("algo", "bound"), [("ppmarl", 200), ("ppo", np.inf)])
def test_agents_still_see_late_in_a_long_episode(tmp_path, algo, bound):
    settings = {"rows": 128, "action_penalty": 0.01} if algo == "ppmarl" else {}
    assert train(lambda: LongDay(bound=bound), algo, tmp_path, **settings) >= 190  # Blind: 150.


class Steering(toy_envs.Toy):
    """Pays up to 1 a step for steering to the cue, and a constant action gets two thirds."""

    steps, glitches = 25, None

    def action_space(self, agent):
        return spaces.Box(-1, 1, (1,))

    def pay(self, agent, action):
        if self.glitches and next(self.glitches) == 3000:
            return -100.0
        return 1 - abs(float(action[0]) - (self.cue - 0.5)) / 1.5


@pytest.mark.parametrize("algo", SIZES)
def test_one_huge_reward_does_not_flatten_the_rest(tmp_path, algo):
    count = itertools.count()
    assert train(lambda: Steering(glitches=count), algo, tmp_path) > 22


@pytest.mark.parametrize("algo", SIZES)
def test_a_discount_near_one_does_not_ruin_continuous_control(tmp_path, algo):
    fewer = {"local_steps": 2, "local_epochs": 1} if algo == "ppmarl" else {"minibatches": 2}
    assert train(Steering, algo, tmp_path, discount=0.999, **fewer) > 22


class Gamble(toy_envs.Toy):
    """Action 1 pays 1, but crashes one time in a hundred."""

    possible_agents, steps, crash = ("a",), 20, -400.0

    def show(self, agent):
        return np.zeros(1, np.float32)

    def pay(self, agent, action):
        return action * (self.crash if self.rng.random() < 0.01 else 1.0)


@pytest.mark.parametrize("algo", SIZES)
@pytest.mark.parametrize(("crash", "best"), [(-400, 0), (-30, 1)])
def test_a_rare_penalty_counts_in_full(tmp_path, algo, crash, best):
    train(Gamble, algo, tmp_path, env_args={"crash": crash})
    assert ppmarl.load_policy(tmp_path)({"a": np.zeros(1)}) == {"a": best}


def test_an_outlier_crosses_the_encrypted_sum_whole():
    driver = make_driver(toy_envs.Toy, shared_reward=True, rows=160, local_steps=1)
    driver.agents[0].learner.memory.stored().reward[7] = -3000
    learner, errors = driver.agents[1].learner, []
    team_error = learner.critic.errors

    def noting(*arguments):
        errors.append((yield from team_error(*arguments)))
        return errors[-1]

    learner.critic.errors = noting
    driver.exchange(1)
    [(own, rest, _)] = errors
    shares = (own + rest) / 2
    spike = (shares.max() - shares.median()).item() * 2 / learner.scale.factor
    assert spike == pytest.approx(
        3000 / 2 * learner.member.signal.figures["outlier_weight"], rel=0.01
    )
    assert spike > 1400
    assert learner.scale.spread <= 4


def test_long_episodes_drift_apart_in_training_only_and_resume_where_they_stood():
    task, actions = open_task(lambda: LongDay(steps=100), {}), [np.zeros((8, 1), int)]
    training, resumed = (task.simulator(8, seed=0) for _ in range(2))
    scoring, scores = task.simulator(8, EVALUATION_STREAM), []
    tally = Tally(1, 8)
    for step in range(310):
        scores += tally.add(training.step(actions))[0].tolist()
        scoring.step(actions)
        if step == 120:
            resumed.load_state_dict(training.state_dict())
        elif step > 120:
            resumed.step(actions)
    times, resumed_times, scored = (x.observe()[0][0][:, 0] for x in (training, resumed, scoring))
    assert np.diff(np.sort(times), append=times.min() + 100).max() < 20
    assert np.array_equal(times, resumed_times) and set(scored) == {10}
    assert np.isnan(scores).sum() == 7 and np.nanmin(scores) == 100  # A cut episode has no score.
