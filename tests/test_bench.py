"""The table of features that `ppmarl bench` times."""

import pkgutil

import pytest
from conftest import OPEN, TINY

from ppmarl.bench.features import AUDIT, FEATURES, Feature, time_features
from ppmarl.config import Config, check_keys
from ppmarl.schemes.registry import _BUILT_IN


@pytest.mark.parametrize("key", ["algo", "critic", "dp", "network", "scheme"])
def test_every_choice_has_a_row(key):
    choices = _BUILT_IN if key == "scheme" else Config.__annotations__[key].__args__
    assert {x.settings.get(key, getattr(Config(), key)) for x in FEATURES.values()} == set(choices)


def test_every_row_names_real_settings_and_a_real_function():
    for feature in (*FEATURES.values(), AUDIT):
        check_keys(feature.settings | dict([feature.size]))
        assert callable(pkgutil.resolve_name(feature.function))


def test_a_row_that_cannot_run_says_why_and_the_next_is_timed():
    rows = {"absent": Feature(env="no_such_module:env"), "plain": Feature(OPEN, size=("rows", 32))}
    figures = time_features(rows, TINY | {"updates": 1})
    absent, plain = next(figures), next(figures)
    assert absent.value is None
    assert "no_such_module" in absent.unit
    assert (plain.what, plain.unit) == ("plain, 32 rows", "s in Python")
    assert plain.value > 0
