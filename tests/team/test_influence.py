"""The bound on what the rest of a sum can do to a member."""

import numpy as np
import pytest
from conftest import ROOT
from hypothesis import given
from hypothesis import strategies as st

from ppmarl.team.influence import bound_influence


def size(values):
    return np.abs(values - values.mean()).mean()


@given(st.integers(0, 999), st.integers(3, 30), st.floats(-3, 3), st.floats(-50, 50))
def test_no_lie_moves_a_member_further_than_its_cap(seed, members, exponent, offset):
    rng = np.random.default_rng(seed)
    own, lie = rng.normal(size=200), 10**exponent * rng.standard_cauchy(200) + offset
    heeded, _ = bound_influence(lie, own, members, shared_reward=False)
    cap = max(4, members - 1) * size(own)
    assert size(heeded) <= cap * (1 + 1e-9)
    assert abs(heeded.mean()) <= cap + 0.25 + (members - 1) * abs(own.mean()) + 1e-9


def test_honest_sums_pass_untouched():
    rng = np.random.default_rng(0)
    terms = rng.normal(0, 0.05, (5, 2048))
    terms[4] += 5 * (rng.random(2048) < 0.01)  # A rare penalty, a hundred times the usual term.
    terms[3] = 0  # A member that is never paid.
    total = terms.sum(axis=0)
    for own in terms[[0, 1, 2, 4]]:
        assert bound_influence(rest := total - own, own, 5, shared_reward=False)[0] is rest
    modest = terms[:4].sum(axis=0)
    assert bound_influence(modest, terms[3], 5, shared_reward=False)[0] is modest


@pytest.mark.parametrize("factor", [-1.5, 0.0])
def test_under_a_shared_reward_an_opposed_or_cancelled_total_is_ignored(factor):
    own = np.random.default_rng(0).normal(size=500)
    assert not bound_influence((factor - 1) * own, own, 5, shared_reward=True)[0].any()
    assert bound_influence((factor - 1) * own, own, 5, shared_reward=False)[1] == 1


def test_a_sign_flip_ruins_the_neighbours_only_without_the_bound(train, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "usecases/byzantine")
    settings = {"scheme": "none", "dp": "none", "updates": 40, "rows": 512, "hidden": (32,)}
    settings |= {"memory_rows": 8192, "eval_episodes": 50}
    # A member that values its own return is not ruined by this lie, even without the bound.
    lying = {"attacks": {"member_0": "sign_flip"}, "own_values": False}
    alone, honest, bounded, unbounded = (
        np.mean(
            list(train("tasks:Neighbours", **settings, **x).summary["agent_scores"].values())[1:]
        )
        for x in ({"algo": "ddpg"}, {}, lying, lying | {"bound_influence": False})
    )
    assert honest > -4
    assert bounded > alone - 0.5
    assert unbounded < -11
