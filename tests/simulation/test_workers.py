"""Copies in other processes, simulators that need that, and episodes that nobody can guess."""

import os
import random
import signal
import time
from contextlib import closing

import numpy as np
import psutil
import pytest
from toy_simulators import (
    Dial,
    OnlyOnce,
    at_random,
    one_a_process,
    random_score,
    replacing,
    task_of,
)

from ppmarl.errors import TaskError
from ppmarl.simulation import probing
from ppmarl.simulation.processes import cpu_seconds
from ppmarl.simulation.workers import DEADLINE_VARIABLE


@pytest.fixture(autouse=True)
def no_process_is_left():
    before = set(psutil.Process().children())
    yield
    assert set(psutil.Process().children()) <= before


class Uneven(Dial):
    def start(self, seed):
        super().start(seed)
        self.steps = self.rng.integers(1, 8)


def test_workers_change_no_episode_and_resume_each_others_checkpoints():
    task = task_of(lambda: Uneven(edit=replacing(1, lambda env: env.actions)))
    act = at_random(task)
    with closing(task.simulator(5, 3)) as here, closing(task.simulator(5, 3, 3)) as apart:
        for _ in range(9):
            actions = act(*here.observe())
            np.testing.assert_equal(apart.step(actions), here.step(actions))
        for source, workers in ((here, 2), (apart, 1)):
            with closing(task.simulator(5, 3, workers)) as resumed:
                resumed.load_state_dict(source.state_dict())
                np.testing.assert_equal(resumed.observe(), here.observe())


@pytest.mark.parametrize("workers", [1, 2])
def test_one_worker_is_this_process(workers):
    task = task_of(Dial, edit=replacing(1, lambda _: {"a": os.getpid()}))
    with closing(task.simulator(4, 0, workers)) as simulator:
        homes = set(simulator.step(at_random(task)(*simulator.observe())).rewards[0])
    assert (len(homes), os.getpid() in homes) == (workers, workers == 1)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGKILL), r" died \(Killed"),
        (lambda: os._exit(7), r" died \(exit code 7\)"),
        (lambda: time.sleep(600), " hung"),
        (lambda: 1 / 0, ": the environment raised ZeroDivisionError.* at step 1"),
    ],
)
def test_a_failed_worker_is_named(monkeypatch, fault, message):
    monkeypatch.setenv(DEADLINE_VARIABLE, "2")
    monkeypatch.setattr("ppmarl.simulation.workers._SLOW_FACTOR", 0)
    armed = []
    task = task_of(Dial, edit=lambda env, x: fault() if armed and env.actions["a"] else x)
    assert not task.isolated
    armed.append(True)
    with (
        closing(task.simulator(4, 0, 2)) as simulator,
        pytest.raises(TaskError, match=rf"worker 1 \(copies 2 to 3\){message}"),
    ):
        simulator.step([np.array([[0], [0], [0], [1]])] * 2)


def test_cpu_seconds_count_workers_while_they_live_and_after():
    def burn(env, results):
        until = time.process_time() + 0.1 * env.actions["a"] * bool(armed)
        while time.process_time() < until:
            pass
        return results

    armed = []
    task = task_of(Dial, edit=burn)
    assert not task.isolated
    armed.append(True)
    before = cpu_seconds() - time.process_time()
    with closing(task.simulator(2, 0, 2)) as simulator:
        simulator.step([np.ones((2, 1))] * 2)
        assert cpu_seconds() - time.process_time() > before + 0.1
    assert cpu_seconds() - time.process_time() > before + 0.1


@pytest.mark.parametrize("fault", ["shares", "raises", "hangs", "crashes"])
def test_a_simulator_that_allows_one_instance_gets_a_process_a_copy(monkeypatch, fault):
    monkeypatch.setattr(probing, "_GRACE_SECONDS", 1.5)
    task = task_of(one_a_process(fault))
    with closing(task.simulator(2, 0)):  # Scoring may come in the middle of training.
        assert random_score(task) == 5
    assert task.isolated
    assert task.defaults("on-policy", {})["copies"] == 4


@pytest.mark.parametrize("steps", range(10, 15))
def test_sharing_that_shows_only_in_an_episodes_length_is_found(monkeypatch, steps):
    monkeypatch.setattr(probing, "_FEWEST_STEPS", steps)
    monkeypatch.setattr(probing, "_MOST_STEPS", steps)
    assert task_of(one_a_process("shares"), show=lambda _: np.zeros(2)).isolated


def test_a_simulator_that_cannot_be_made_twice_gets_fresh_interpreters(monkeypatch):
    monkeypatch.setattr(OnlyOnce, "made", False)
    assert random_score(task_of(OnlyOnce), episodes=2) == 5


class GlobalDice(Dial):
    def start(self, seed):
        np.random.seed(seed)
        random.seed(seed)

    def draw(self):
        return np.random.uniform() * random.random()


class Unseedable(Dial):
    def draw(self):
        return os.urandom(1)[0] % 2


class Slow(Dial):
    def start(self, seed):
        time.sleep(0.2)
        super().start(seed)


@pytest.mark.parametrize("kind", [Dial, GlobalDice, Unseedable, Slow])
def test_independent_copies_share_a_process(kind):
    assert not task_of(kind).isolated


def seeded_by(start):
    return type("Seeded", (Dial,), {"start": start})


def narrow(env, seed):
    env.rng = np.random.RandomState(seed)


def truncating(env, seed):
    if seed is not None or not hasattr(env, "rng"):
        env.rng = np.random.default_rng(seed and seed % 2**32)


def truncating_or_fixed(env, seed):
    env.rng = np.random.default_rng((seed or 0) % 2**32)


def signed_64(env, seed):
    env.rng = np.random.default_rng(np.int64(seed or 0))


def fixed_unless_narrow(env, seed):
    env.rng = np.random.RandomState(np.int32(seed or 0))


@pytest.mark.parametrize(
    ("kind", "bits"),
    [
        (Dial, 128),
        (GlobalDice, 0),
        (seeded_by(narrow), 0),
        (seeded_by(truncating), 0),
        (seeded_by(truncating_or_fixed), 32),
        (seeded_by(signed_64), 63),
        (seeded_by(fixed_unless_narrow), 31),
    ],
)
def test_secret_episodes_get_all_the_entropy_that_a_simulator_can_use(monkeypatch, kind, bits):
    monkeypatch.setattr("ppmarl.randomness.urandom", os.urandom)  # Forks would share a seeded one.
    task = task_of(kind)
    assert task.secret_seeds.bits == bits
    draws = []
    for workers in (1, 1, 2):
        np.random.seed(0)
        with closing(task.simulator(2, None, workers)) as simulator:
            for _ in range(10):
                draws.extend(simulator.observe()[0][0][:, 1])
                simulator.step([np.zeros((2, 1))] * 2)
            assert simulator.state_dict() == {}
    assert len(set(draws)) > len(draws) - 3


def test_a_simulator_that_ignores_its_seed_still_gets_secret_episodes():
    class Fixed(Dial):
        def __init__(self):
            super().__init__()
            self.rng = np.random.default_rng(0)

        def start(self, seed):
            pass

    first, second = task_of(Fixed).simulator(2, None).observe()[0][0][:, 1]
    assert first != second
