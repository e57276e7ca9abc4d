"""The table of features that `ppmarl bench` times."""

import pkgutil

import pytest
from conftest import OPEN, TINY

import ppmarl
from ppmarl.bench.features import AUDIT, FEATURES, Feature, time_features
from ppmarl.bench.members import Relay
from ppmarl.runs.algorithms import BUILT_IN, check_given
from ppmarl.schemes.registry import _BUILT_IN
from ppmarl.team.critics import CRITICS


@pytest.mark.parametrize(
    ("key", "choices"),
    [
        ("algo", list(BUILT_IN)),
        ("critic", CRITICS),
        ("dp", ["release", "reward", "sgd", "none"]),
        ("network", ["mlp", "pairwise"]),
        ("scheme", list(_BUILT_IN)),
    ],
)
def test_every_choice_has_a_row(key, choices):
    assert {x.settings.get(key, choices[0]) for x in FEATURES.values()} == set(choices)


def test_every_row_names_real_settings_and_a_real_function():
    for feature in (*FEATURES.values(), AUDIT):
        check_given(feature.settings | dict([feature.size]))
        assert callable(pkgutil.resolve_name(feature.function))


def test_a_row_that_cannot_run_says_why_and_the_next_is_timed():
    rows = {"absent": Feature(env="no_such_module:env"), "plain": Feature(OPEN, size=("rows", 32))}
    figures = time_features(rows, TINY | {"updates": 1})
    absent, plain = next(figures), next(figures)
    assert absent.value is None
    assert "no_such_module" in absent.unit
    assert (plain.what, plain.unit) == ("plain, 32 rows", "s in Python")
    assert plain.value > 0


@pytest.mark.parametrize(("algo", "least", "most"), [("ppo", 0.95, 1), ("ippo", 0, 0.8)])
def test_only_a_team_that_cooperates_learns_the_relay(tmp_path, algo, least, most):
    settings = {"env_args": {"members": 6}, "copies": 64, "steps_per_update": 16, "updates": 8}
    run = ppmarl.train(Relay, out=tmp_path / "run", algo=algo, **settings)
    assert least <= run.summary["score"] <= most
