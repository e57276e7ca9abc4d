"""The tutorials' code, as printed."""

import json
import re
import shlex

import pytest
from conftest import ROOT
from helpers import write_day

from ppmarl.schemes.conformance import ConformanceError


def blocks(tutorial, language):
    page = (ROOT / "docs/tutorials" / tutorial).read_text()
    return re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL)


def test_the_farms_learn_to_share_the_river(cli, tmp_path, capsys):
    simulator, using = blocks("simulator.md", "python")
    (tmp_path / "river.py").write_text(simulator)
    [command] = blocks("simulator.md", "sh")
    code, out, error = cli(*shlex.split(command)[1:], "--json")
    assert code == 0, error
    assert json.loads(out)["score"] > 2.9  # Selfish play gets 2.5, and the best rule 3.125.
    exec(using, {})
    assert capsys.readouterr().out == "0.1 {'farm_0': 0}\n0.9 {'farm_0': 1}\n"


def test_the_operators_get_the_tables_that_the_page_shows(cli, tmp_path):
    """On a smaller budget. test_iov.py checks what they learn."""
    first, second = (shlex.split(x)[1:] for x in blocks("cooperate.md", "sh"))
    brief = "--steps=12000", "--workers=1", "--set=eval_episodes=1"
    code, out, error = cli(*first, *brief, "--seeds=2")
    assert code == 0, error
    [shown] = blocks("cooperate.md", "text")
    for row, expected in zip(out.splitlines()[:12], shown.splitlines()[:12], strict=True):
        assert row.split()[:1] == expected.split()[:1]
    assert (tmp_path / "runs/city/comparison.html").exists()
    write_day(tmp_path / "monday.csv")
    write_day(tmp_path / "tuesday.csv", day=19)
    code, out, error = cli(*second, *brief, "--seeds=1", "--json")
    assert code == 0, error
    assert all(len(arm["agent_scores"]) == 4 for arm in json.loads(out)["arms"].values())


def test_the_scheme_passes_the_kit_until_it_reuses_its_pads(tmp_path, monkeypatch, capsys):
    scheme, using = blocks("scheme.md", "python")
    (tmp_path / "padded.py").write_text(scheme)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    exec(using, names := {})
    assert "fresh masks" in capsys.readouterr().out
    assert names["run"].summary["scheme"] == "padded"
    exec(scheme.replace("self.exchange.nonce[:10]", "bytes(10)"), broken := {})
    with pytest.raises(ConformanceError, match="fresh masks"):
        names["ppmarl"].train("gridworld", scheme=broken["Padded"](), updates=2)
