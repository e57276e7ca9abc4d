"""Rows that run on for several steps, against each copy's own history."""

import numpy as np
import pytest
import toy_envs
from hypothesis import given
from hypothesis import strategies as st

from ppmarl.buffers.replay import ReplayMemory, ReplaySettings
from ppmarl.buffers.rollout import Rollout, blank_transitions
from ppmarl.errors import ConfigError
from ppmarl.runs.planning import make_plan
from ppmarl.runs.tasks import open_task

SPEC = open_task(toy_envs.Clock, {}).spec.agents[0]


@given(st.integers(0, 999), st.integers(2, 6), st.integers(1, 5), st.integers(5, 60))
def test_a_row_ends_with_its_episode_or_at_the_present(seed, lookahead, copies, capacity):
    steps, rng = 20, np.random.default_rng(seed)
    sizes = ReplaySettings(
        rows=min(capacity, steps * copies), memory_rows=capacity, lookahead=lookahead
    )
    memory = ReplayMemory(SPEC, sizes, 0.9)
    rewards, luck = rng.normal(size=(steps, copies)), rng.uniform(size=(steps, copies))
    ended, terminated = luck < 0.3, luck < 0.15
    for step in range(steps):
        rows = blank_transitions(SPEC, 1, copies)
        rows.reward[:], rows.continuing[:] = rewards[step], ~terminated[step]
        rows.observation[..., 0] = rows.next_observation[..., 0] = step * copies + np.arange(copies)
        starting = ended[step - 1] | (step == 17)  # After a resume, the world may start anew.
        memory.add(Rollout(rows, starting[None], ended[step][None]))
        memory.load_state_dict(memory.state_dict())
    ended[16] = True
    sample = memory.sample(b"secret", 1)
    for row, number in enumerate(sample.observation[:, 0].astype(int)):
        first, copy = divmod(number, copies)
        last = first
        while last + 1 < min(first + lookahead, steps) and not ended[last, copy]:
            last += 1
        discounts = 0.9 ** np.arange(last + 1 - first)
        assert sample.reward[row] == pytest.approx(discounts @ rewards[first : last + 1, copy])
        assert sample.next_observation[row, 0] == last * copies + copy
        assert sample.continuing[row] == pytest.approx(discounts[-1] * ~terminated[last, copy])


@pytest.mark.parametrize(
    "settings",
    [
        {"critic": "linear"},
        {"release_loss": True},
        {"dp": "reward", "reward_range": (-9, 0)},
    ],
)
def test_it_is_off_wherever_noise_is_sized_for_one_step(settings):
    spread = {"env": "mpe2.simple_spread_v4:parallel_env"}
    usual = {"env_args": {"continuous_actions": True}, "teams": [["agent_0", "agent_1", "agent_2"]]}
    assert make_plan(**spread, settings=usual).session.config[ReplaySettings].lookahead > 1
    assert (
        make_plan(**spread, settings=usual | settings).session.config[ReplaySettings].lookahead == 1
    )
    with pytest.raises(ConfigError, match="leave lookahead out"):
        make_plan(**spread, settings=usual | settings | {"lookahead": 2})
