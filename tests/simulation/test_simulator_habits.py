"""Simulators that are sound but unusual, each with a value that is known by construction."""

import random
from functools import partial
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from conftest import OPEN
from gymnasium import spaces
from toy_simulators import Cues, Dial, at_random, random_score, replacing, task_of

import ppmarl
from ppmarl.errors import TaskError
from ppmarl.simulation.spaces import describe_agent

ANY = spaces.Box(-np.inf, np.inf, (1,), np.float64)
ZEROS = [np.zeros((1, 1), int)] * 2


class Keys(gymnasium.Env):
    """Each agent earns 1 a step, for three steps, by one of its two legal actions out of five."""

    observation_space = spaces.Tuple([ANY] * 2)
    action_space = spaces.Tuple([spaces.Discrete(5)] * 2)

    def __init__(self, tell=lambda masks: {}):
        self.tell = tell

    def deal(self):
        self.masks = np.array([self.np_random.permutation(5) < 2 for _ in range(2)])
        return self.tell(self.masks)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 3
        return np.zeros((2, 1)), self.deal()

    def step(self, actions):
        self.left -= 1
        return np.zeros((2, 1)), self.masks[[0, 1], actions], not self.left, False, self.deal()


def own(key, form):
    return lambda masks: {f"agent_{n}": {key: form(mask)} for n, mask in enumerate(masks)}


def with_method(name, method):
    return type("Asked", (Keys,), {name: method})


MASKED = {
    "shared array": partial(Keys, lambda masks: {"action_mask": masks}),
    "shared dict": partial(Keys, lambda x: {"action_masks": {"agent_1": x[1], "agent_0": x[0]}}),
    "shared lists": partial(Keys, lambda x: {"legal_actions": list(map(np.flatnonzero, x))}),
    "listed": partial(Keys, own("legal_moves", lambda x: np.flatnonzero(x).tolist())),
    "a set": partial(Keys, own("valid_actions", lambda x: set(np.flatnonzero(x)))),
    "mask under a list's name": partial(Keys, own("legal_moves", lambda x: 1.0 * x)),
    "minus infinity": partial(Keys, own("action_mask", lambda x: np.where(x, 0, -np.inf))),
    "very negative": partial(Keys, own("avail_actions", lambda x: (x - 1) * 1e9)),
    "method": with_method("action_masks", lambda env: env.masks),
    "method by agent": with_method(
        "get_avail_agent_actions", lambda env, agent_id: env.masks[agent_id]
    ),
    "under a wrapper": lambda: gymnasium.Wrapper(
        with_method("get_avail_actions", lambda env: env.masks)()
    ),
}


@pytest.mark.parametrize("form", MASKED)
def test_no_illegal_action_is_played_wherever_the_masks_are(form):
    assert random_score(task_of(MASKED[form])) == 3


@pytest.mark.parametrize(
    "factory",
    [
        Keys,
        partial(Keys, lambda _: {"valid_actions": 2}),
        with_method("legal_moves", lambda env, board: 1 / 0),
    ],
)
def test_what_is_no_mask_is_not_taken_for_one(factory):
    assert random_score(task_of(factory), 200) == pytest.approx(1.2, abs=0.2)


def allowed(space, **info):
    return describe_agent("a", ANY, space).flatten_observations([[0]], [info])[0, 1:].tolist()


def test_lists_and_masks_are_told_apart_or_refused():
    assert allowed(spaces.Discrete(3), action_mask=np.zeros(3)) == [1, 1, 1]
    assert allowed(spaces.Discrete(3), legal_moves=[2, 0, 1]) == [1, 1, 1]
    assert allowed(spaces.Discrete(3), legal_moves=[1, 0, 1]) == [1, 0, 1]
    assert allowed(spaces.Discrete(3, start=-1), legal_moves=[-1, 1]) == [1, 0, 1]
    assert allowed(spaces.Discrete(2), legal_moves=[0, 1]) == [1, 1]
    assert allowed(spaces.Discrete(2), legal_moves=[False, True]) == [0, 1]
    for moves in ([1, 0], [1, 1], [5], ["e2e4"]):
        with pytest.raises(TaskError, match=r"legal_moves is .* give booleans under action_mask"):
            allowed(spaces.Discrete(2), legal_moves=moves)
    with pytest.raises(TaskError, match="mask holds NaN"):
        allowed(spaces.Discrete(2), action_mask=[np.nan, 1])


@pytest.mark.parametrize(
    "infos",
    [
        lambda seen: {"final_obs": seen},
        lambda seen: {x: {"final_observation": seen[x]} for x in seen},
        lambda seen: {x: {"terminal_observation": seen[x]} for x in seen},
    ],
)
def test_one_that_restarts_itself_is_valued_at_its_true_last_observation(infos):
    def restart(env, results):
        return env.reset()[0], *results[1:4], infos(results[0])

    step = task_of(Dial, steps=1, edit=restart).simulator(1, 0).step(ZEROS)
    assert step.ended.all() and step.continuing.all()
    assert [seen[0, 0] for seen in step.observations] == [1, 1]


class Lasts(Keys):
    def __init__(self, steps):
        super().__init__()
        self.steps = steps

    def step(self, actions):
        self.left -= 1
        return np.zeros((2, 1)), 1.0, self.left == 3 - self.steps, False, {}


def test_a_vector_environment_gives_its_copies_and_not_its_agents():
    def vector():
        return gymnasium.vector.SyncVectorEnv([partial(Lasts, 1), partial(Lasts, 7)])

    assert random_score(task_of(vector), 10) == 4
    with pytest.raises(TaskError, match="RecordEpisodeStatistics is a vector of environments"):
        task_of(lambda: gymnasium.wrappers.vector.RecordEpisodeStatistics(vector()))


def seeded_once(make, draw):
    """It pays a uniform draw, from a generator that is made with it and never seeded again."""

    def factory():
        env = Dial(steps=1, edit=replacing(1, lambda env: dict.fromkeys("ab", draw(env.dice))))
        env.dice, env.show = make(), lambda _: np.zeros(2)
        return env

    return factory


SEEDED_ONCE = {
    "attribute": seeded_once(partial(np.random.default_rng, 3), lambda x: x.random()),
    "nested": seeded_once(
        lambda: SimpleNamespace(all=[random.Random(3)]), lambda x: x.all[0].random()
    ),
    "global": seeded_once(partial(np.random.seed, 3), lambda _: np.random.random()),
    "out of reach": seeded_once(lambda: iter(np.random.default_rng(3).random, None), next),
}


@pytest.mark.parametrize("kind", SEEDED_ONCE)
def test_one_that_ignores_its_seed_is_scored_on_distinct_episodes(kind):
    task = task_of(SEEDED_ONCE[kind])
    score = task.score(at_random(task), 25, 0, workers=2 if kind == "global" else 1)
    assert score["standard_error"] == pytest.approx((1 / 12 / 25) ** 0.5, rel=0.3)
    if kind != "out of reach":
        simulator = task.simulator(2, 0, workers=2)
        assert len(set(simulator.step([np.zeros((2, 1))] * 2).rewards[0])) == 2
        simulator.close()


class Signal(Dial):
    """One step, which pays 1 for naming a coin that `shown` turns into the observation."""

    def __init__(self, shown, seen=ANY):
        def paid(env):
            return {agent: action == env.coin for agent, action in env.actions.items()}

        super().__init__("ab", 1, seen, show=lambda env: shown(env.coin), edit=replacing(1, paid))

    def start(self, seed):
        self.coin = int(np.random.default_rng(seed).integers(2))


def test_one_that_normalises_itself_is_scored_once_it_is_warm():
    def factory():
        coins = []

        def centred(coin):
            coins.append(coin)
            return [coin - np.mean(coins)]

        return Signal(centred)

    assert (
        task_of(factory).score(lambda seen, *_: [x[:, :1] > 0 for x in seen], 50, 0)["score"] == 1
    )


@pytest.mark.parametrize(("base", "change"), [(1.7e9, 20), (1_700_000_000_000, 20), (48.1, 1e-6)])
def test_changes_that_float32_would_lose_are_learned_from(train, base, change):
    factory = partial(Signal, lambda coin: [base + change * coin])
    run = train(factory, **OPEN, updates=10, steps_per_update=16, hidden=(32,), eval_episodes=40)
    assert run.summary["score"] == 1
    policy = ppmarl.load_policy(run.path)
    assert [policy({"a": [base + change * coin]})["a"] for coin in (0, 1)] == [0, 1]


def test_only_numbers_that_need_it_get_a_column_for_their_last_digits():
    def show(env):
        jitter = (0.1 + env.draw() * 1e-16, np.float32(1 + env.draw() * 3e-7))
        return [env.draw(), 1e12 * env.draw(), 0.1, *jitter, 1.7e9 + env.time]

    class Clocked(Cues):
        def look(self):
            return {agent: seen * [1, 20] + [0, 1.7e9] for agent, seen in super().look().items()}

    task = task_of(Dial, seen=spaces.Box(-np.inf, np.inf, (6,)), show=show)
    assert task.spec.agents[0].observation[0].fine == (5,)
    assert task_of(Clocked).spec.agents[0].observation[0].fine == (1,)
