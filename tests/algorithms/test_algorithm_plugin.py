"""examples/vdn_plugin, installed as a user would install it."""

import ast
import json
import shutil
from pathlib import Path

import pytest
from conftest import ROOT, python
from toy_envs import Favour

import ppmarl
from ppmarl import algorithms
from ppmarl.errors import ConfigError

pytestmark = pytest.mark.xdist_group("vdn")
EXAMPLE = ROOT / "examples/vdn_plugin"
TASK = "test_algorithm_plugin:TimelyFavour"
SETTINGS = {"updates": 40, "decay_updates": 40, "rows": 512, "hidden": [16], "eval_episodes": 400}


class TimelyFavour(Favour):
    """Helping always costs "a" 1, and pays "b" 3 only when the cue is on.

    The mean return is 0 if "a" never helps, 0.75 if it always does, and 1.5 at best.
    """

    def pay(self, agent, action):
        return float(self.helped * (-1 if agent == "a" else 3 * self.cue))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vdn")
    source = shutil.copytree(EXAMPLE, folder / "source")
    options = "--no-deps", "--no-index", "--no-build-isolation", "--target", folder / "site"
    python("-m", "pip", "install", *options, source, check=True)
    return folder / "site"


def test_it_imports_only_what_is_exported():
    tree = ast.parse((EXAMPLE / "ppmarl_vdn.py").read_text())
    [ours] = (x for x in ast.walk(tree) if "ppmarl" in (getattr(x, "module", None) or ""))
    assert ours.module == "ppmarl.algorithms"
    assert {x.name for x in ours.names} <= set(algorithms.__all__)


def test_under_ckks_it_beats_training_alone(site, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(site)
    private = ppmarl.train(TASK, algo="vdn", out=tmp_path / "vdn", **SETTINGS)
    alone = ppmarl.train(TASK, algo="iql", out=tmp_path / "iql", **SETTINGS)
    assert private.summary["score"] > 1.3 and alone.summary["score"] == 0
    assert (private.summary["scheme"], alone.summary["bytes_per_update"]) == ("ckks", 0)
    assert [x.kind for x in private.statement.privacy] == ["computational"]

    assert ppmarl.evaluate(private.path, env=TASK)["score"] == private.summary["score"]
    assert ppmarl.train(TASK, out=private.path, resume=True, updates=42).summary["score"] > 1.3
    for given, words in (
        ({"double_q": 3}, "bad setting double_q"),
        ({"actor_lr": 0.5}, "cannot use actor_lr"),
        ({"dp": "sgd"}, "dp sgd"),
        ({}, "needs discrete actions"),
    ):
        with pytest.raises(ConfigError, match=words):
            ppmarl.train("drone", algo="vdn", out=tmp_path / "refused", **given)


def test_it_learns_as_well_in_a_federation(site, tmp_path):
    flags = [f"--set={key}={json.dumps(x)}" for key, x in (SETTINGS | {"double_q": False}).items()]
    command = "-m", "ppmarl", "federation", TASK, "--algo=vdn", "--out", tmp_path / "run", *flags
    result = python(*command, paths=[site, Path(__file__).parent], timeout=240)
    assert result.returncode == 0, result.stderr
    summary = json.loads(result.stdout)
    assert (summary["algo"], summary["scheme"]) == ("vdn", "ckks") and summary["score"] > 1.3
