import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats
from scipy.spatial.distance import cdist

from ppmarl import robust
from ppmarl.robust import RobustnessError, aggregator, attack, most_tolerated, quorum, quorum_size

RULES = ["median", "trimmed_mean", "krum", "multi_krum", "geometric_median", "centered_clipping"]
ROBUST = [*RULES, *(f"nnm+{x}" for x in RULES), "bucketing+median", "bucketing+trimmed_mean"]


def cloud(rows=9, width=6, seed=0):
    return np.random.default_rng(seed).normal(5, 1, (rows, width))


@pytest.mark.parametrize("rows", [8, 9])
def test_rules_match_other_libraries_and_their_definitions(rows):
    x = cloud(rows)
    np.testing.assert_allclose(aggregator("mean")(x), x.mean(0))
    np.testing.assert_allclose(aggregator("median", 2)(x), np.median(x, axis=0))
    np.testing.assert_allclose(aggregator("trimmed_mean", 2)(x), stats.trim_mean(x, 2.1 / rows))
    distances = cdist(x, x, "sqeuclidean")
    ranked = np.argsort([sum(sorted(np.delete(distances[i], i))[: rows - 4]) for i in range(rows)])
    np.testing.assert_array_equal(aggregator("krum", 2)(x), x[ranked[0]])
    np.testing.assert_allclose(aggregator("multi_krum", 2)(x), x[ranked[:-2]].mean(0))
    mixed = [x[np.argsort(row)[:-2]].mean(0) for row in distances]
    np.testing.assert_allclose(aggregator("nnm+median", 2)(x), np.median(mixed, axis=0))
    best = optimize.minimize(lambda z: cdist([z], x).sum(), x.mean(0), tol=1e-10).x
    np.testing.assert_allclose(aggregator("geometric_median", 2)(x), best, atol=1e-5)


def test_rules_match_hand_arithmetic():
    # The median is the right-angled corner, and the Fermat point is not.
    fermat = aggregator("geometric_median")([[0, 0], [1, 0], [0, 1]])
    np.testing.assert_allclose(fermat, (3 - np.sqrt(3)) / 6, atol=1e-6)
    clipping = aggregator("centered_clipping", 1, radius=2, iterations=1)
    assert clipping([[0], [1], [100]]) == pytest.approx(1 + (-1 + 0 + 2) / 3)
    # Three buckets of two: the middle mean is that of a pair.
    x = 2.0 ** np.arange(6)[:, None]
    pairs = {(a + b) / 2 for a, b in itertools.combinations(x[:, 0], 2)}
    assert aggregator("bucketing+median", 1)(x)[0] in pairs


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ROBUST)
@given(seed=st.integers(0, 999), lies=st.lists(st.floats(), min_size=2, max_size=2))
def test_any_two_rows_leave_the_answer_among_the_honest(name, seed, lies):
    x = cloud(seed=seed)
    places = np.random.default_rng(seed).choice(9, 2, replace=False)
    honest = np.delete(x, places, axis=0)
    x[places[0]], x[places[1], seed % 6] = lies
    answer = aggregator(name, tolerate=2)(x)
    assert np.linalg.norm(answer - honest.mean(0)) < cdist(honest, honest).max()
    np.testing.assert_array_equal(answer, aggregator(name, tolerate=2)(x.copy()))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ROBUST)
def test_every_attack_is_withstood_in_32_bits(name):
    honest, rng = cloud(7), np.random.default_rng(0)
    for kind in robust.ATTACKS:
        lies = [attack(kind)(honest, own, 2, rng) for own in cloud(2, seed=1)]
        answer = aggregator(name, 2)(np.vstack([lies, honest]).astype(np.float32))
        assert answer.dtype == np.float32
        assert np.linalg.norm(answer - honest.mean(0)) < cdist(honest, honest).max(), kind
    np.testing.assert_allclose(aggregator(name, 2)(np.ones((9, 3))), 1)


def test_attacks_do_what_their_names_say():
    honest, own, rng = cloud(7), cloud(1, seed=1)[0], np.random.default_rng(0)

    def mean_under(name):
        return (honest.sum(0) + 2 * attack(name)(honest, own, 2, rng)) / 9

    assert mean_under("sign_flip") @ honest.mean(0) < 0
    assert mean_under("inner_product") @ honest.mean(0) < 0
    np.testing.assert_allclose(mean_under("dissensus"), 0, atol=1e-12)
    shift = (honest.mean(0) - mean_under("little_is_enough")) / honest.std(0)
    np.testing.assert_allclose(shift, 1.5 * 2 / 9)
    honest[4] += 20
    np.testing.assert_array_equal(attack("mimic")(honest, own, 2, rng), honest[4])
    for name in set(robust.ATTACKS) - {"gaussian"}:
        batch = attack(name)(np.stack([-honest[::-1], honest]), np.stack([-own, own]), 2, rng)
        np.testing.assert_allclose(batch[1], attack(name)(honest, own, 2, rng))


@pytest.mark.parametrize(
    ("name", "most"),
    [("median", 4), ("nnm+trimmed_mean", 4), ("krum", 3), ("bucketing+median", 2)],
)
def test_the_limit_on_liars_is_exact(name, most):
    assert most_tolerated(name, 9) == most
    x = cloud()
    x[:most] = 1e50
    assert np.abs(aggregator(name, most)(x)).max() < 10
    with pytest.raises(RobustnessError, match=f"too many liars.*tolerate {most + 1}.*there are 9"):
        aggregator(name, most + 1)(x)


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda: aggregator("median", 1)([[1], [np.nan], [np.inf]]), "2 of 3 vectors hold NaN"),
        (lambda: aggregator("median")([[1, 2], [3]]), "mismatched shapes"),
        (lambda: aggregator("median")([1, 2]), r"shape \[n, d\]"),
        (lambda: aggregator("median")([["a"]]), "real numbers"),
        (lambda: aggregator("middle"), "choose from mean, median"),
        (lambda: aggregator("mix+median"), "unknown pre-step"),
        (lambda: aggregator("median", -1), "whole number"),
        (lambda: aggregator("median", radius=1), "no option 'radius'"),
        (lambda: aggregator("centered_clipping", radius=0), "positive"),
        (lambda: aggregator("bucketing+median", bucket_size=0), "whole number"),
        (lambda: aggregator(np.sum)(cloud()), "returned shape"),
        (lambda: aggregator(lambda x: x[0] * np.nan)(cloud()), "returned NaN"),
        (lambda: attack("rude"), "choose from sign_flip"),
        (lambda: attack("mimic")(cloud(), np.ones(2), 1, None), r"\(9, 6\) and \(2,\)"),
        (lambda: quorum_size(4, 2), "at least 5 voters"),
        (lambda: quorum([[np.nan]], 1), "finite"),
        (lambda: quorum([True], 1), "shape"),
    ],
)
def test_bad_input_is_refused_with_the_reason(call, reason):
    with pytest.raises(RobustnessError, match=reason):
        call()


def test_functions_and_entry_points_use_the_same_hook(tmp_path, monkeypatch):
    (tmp_path / "own_rule.py").write_text(
        "def nth(vectors, tolerate, times=1):\n    return times * vectors[tolerate]\n"
    )
    (info := tmp_path / "own_rule-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: own-rule\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[ppmarl.aggregators]\nnth = own_rule:nth\nmedian = own_rule:nth\nlost = nowhere:rule\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    x = np.array([[np.nan], [1], [2], [3], [9]])
    # One of the two liars is gone before the rule sees the rows.
    assert aggregator("nth", 2, times=10)(x) == 20
    assert aggregator(lambda rows: rows.max(0), 2)(x) == 9
    assert aggregator("median", 2)(x) == 2.5
    with pytest.raises(RobustnessError, match="'lost' failed to load"):
        aggregator("lost")


def test_liars_alone_never_make_a_quorum_and_the_honest_do():
    votes = np.zeros((5, 3), bool)
    votes[:2, 0] = votes[2:, 1] = True
    assert quorum(votes, quorum_size(5, 2)).tolist() == [False, True, False]
    assert quorum(np.full((10, 2), [0.1, 0.09]), 1).tolist() == [True, False]
