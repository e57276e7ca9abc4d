"""What the best reader of a covered reward can explain of it."""

import numpy as np
import pytest
from conftest import make_driver
from helpers import stored_rewards, write_uniform_logs
from scipy import stats
from toy_envs import Lottery

import ppmarl
from ppmarl.privacy.cover import Cover
from ppmarl.privacy.rewards import Payments

STEPS, COPIES, EPISODE = 1600, 64, 20
TIME = np.arange(STEPS)[:, None] % EPISODE + np.zeros(COPIES, int)
LAST = TIME == EPISODE - 1


def covered(rewards):
    """Rollout by rollout, which cut across the episodes."""
    cover, columns = Cover(), (rewards, np.ones_like(LAST), TIME == 0, LAST)
    parts = zip(*(np.split(x, STEPS // 32) for x in columns), strict=True)
    return np.concatenate([cover(Payments(*part), 0) for part in parts])


def explained(view, truth):
    """By the mean of the truth in each of 40 bands of the view, on held-out rows."""
    bands = np.digitize(view, np.quantile(view, np.linspace(0, 1, 41)[1:-1]))
    means = np.bincount(bands[::2], truth[::2], 40) / np.bincount(bands[::2], None, 40).clip(1)
    return 1 - np.mean((truth[1::2] - means[bands[1::2]]) ** 2) / truth[1::2].var()


def draws(distribution, seed=0):
    return distribution.rvs(TIME.shape, random_state=seed).astype(float)


EVENT = draws(stats.bernoulli(0.03), 1) > 0
"""Steps that pay at no set time, of which a teammate may know all the same."""
CASES = {
    "normal": (draws(stats.norm(3)), TIME >= 0),
    "skewed": (draws(stats.expon()), TIME >= 0),
    "sparse": (draws(stats.bernoulli(0.05)), TIME >= 0),
    "at the end": (LAST * draws(stats.norm()), LAST),
    "won or lost": (LAST * draws(stats.bernoulli(0.5)), LAST),
    "at step 7": ((TIME == 7) * draws(stats.bernoulli(0.5)), TIME == 7),
    "a bonus": (0.1 * draws(stats.norm(), 2) + LAST * draws(stats.norm(10)), LAST),
    "growing": (TIME * draws(stats.norm()), TIME == 18),
    "on an event": (EVENT * draws(stats.norm(10)) - 0.01, EVENT),
}


@pytest.mark.parametrize("case", CASES)
def test_a_reader_who_knows_when_it_is_paid_explains_half_of_a_reward(case):
    rewards, rows = CASES[case]
    stored = covered(rewards)
    assert explained(rewards[rows], rewards[rows]) > 0.85
    assert 0.25 < explained(stored[rows], rewards[rows]) < 0.54
    noise = (stored - rewards)[rows]
    assert abs(noise.mean()) < 4 * stats.sem(noise)
    assert (stored - rewards).var() < 1.25 * rewards.var()


class PaidAtTheEnd(Lottery):
    def pay(self, agent, action):
        return super().pay(agent, action) * (self.time == self.steps - 1)


def test_an_agent_covers_a_final_payment_as_well_as_any():
    driver = make_driver(PaidAtTheEnd, warm=False, copies=256, rows=64, memory_rows=8192)
    driver.collect(32)
    paid = [x.frame.message for x in driver.seen if (x.kind, x.recipient) == ("Outcome", "agent_0")]
    raw, ended = (np.concatenate([getattr(x, key) for x in paid]) for key in ("rewards", "ended"))
    stored = driver.agents[0].learner.memory.stored().reward
    assert 0.4 < np.corrcoef(stored[ended], raw[ended])[0, 1] ** 2 < 0.55


def test_a_logged_row_keeps_its_cover_from_run_to_run(tmp_path):
    def train(out, earlier=None, **logs):
        arguments = write_uniform_logs(tmp_path / f"logs-{out}", "a", **logs)
        write_uniform_logs(tmp_path / f"logs-{out}", "b", **logs)
        settings = {"updates": 1, "hidden": [4], "start_from": earlier and tmp_path / earlier}
        run = ppmarl.train("logs", out=tmp_path / out, env_args=arguments, **settings)
        return stored_rewards(run.path)

    first = train("first")
    assert not (train("unrelated") == first).any()
    train("other rows", "first", first=100)
    np.testing.assert_array_equal(train("longer", "other rows", steps=60)[:40], first)
    repaid = train("repaid", "first", pay=lambda seen, action: seen * action + 100)
    assert repaid.min() > 90
