import json
import runpy

import numpy as np
import pytest
from conftest import ROOT
from scipy import stats

from ppmarl.studies.committee import ABSTAIN, CommitteeStudy, Voter
from ppmarl.studies.committee.metrics import amplification, resilience, threshold

EXACT = {
    "majority": [0.9622, 0.9562, 0.9232, 0.8258, 0.7032],
    "bayesian": [0.9926, 0.9918, 0.9782, 0.9218, 0.7948],
    "cautious": [0.9622, 0.9562, 0.9232, 0.8258, 0.7032],
}


def contrarian(seen, options, rng):
    return (seen[..., 0] + 1) % options


def test_the_default_command_gives_the_exact_values_within_sampling_error(cli, tmp_path):
    code, out, _ = cli("committee", "--json")
    document = json.loads(out)
    assert (code, document["configurations"]) == (0, 405)
    for voter, exact in EXACT.items():
        gaps = np.abs(np.subtract(document["accuracy"][voter], exact))
        assert (gaps < 3 * np.array(document["standard_error"][voter])).all()
    (folder,) = (tmp_path / "runs").iterdir()
    assert {x.name for x in folder.iterdir()} == {"results.json", "report.md", "accuracy.png"}
    assert json.loads((folder / "results.json").read_text()) == {"format": 1} | document
    code, _, err = cli("committee", "--out", folder)
    assert code == 2 and "is not empty" in err


def test_each_configuration_and_amplification_match_the_exact_tallies():
    exact = runpy.run_path(str(ROOT / "usecases/committee/exact.py"))["accuracy"]
    result = CommitteeStudy(sizes=[5], fractions=[0, 1 / 3], rounds=40_000, seeds=1).run()
    for voter, by_strategy in result.summary["curves"].items():
        for strategy, curve in by_strategy.items():
            expected = [exact(voter, strategy, 5, fraction) for fraction in (0, 1 / 3)]
            assert curve["5"] == pytest.approx(expected, abs=0.008)
    amplified = [x["5"] for x in result.summary["amplification"].values()]
    assert amplified == pytest.approx([1.69, 1.83, 1.69], abs=0.08)


def test_metrics_by_hand():
    fractions = np.array([0, 0.2, 0.5])
    assert threshold(fractions, np.array([1, 0.6, 0.3])) == pytest.approx(0.3)
    assert threshold(fractions, np.array([0.4, 0.6, 0.3])) == 0
    assert threshold(fractions, np.array([1, 0.6, 0.5])) is None
    assert resilience(fractions, np.array([1, 0.6, 0.3])) == pytest.approx((0.16 + 0.135) / 0.5)
    assert amplification(0.9, 0.6, 0.8) == pytest.approx(3)
    assert amplification(0.9, 0.6, 0.9) is None


def test_rules_by_hand():
    votes = np.array([[0, 1, 1, 1, 2], [0, 1, 1, 2, ABSTAIN], [ABSTAIN] * 5])

    def decided(**rule):
        return CommitteeStudy(**rule).decide(votes, np.random.default_rng(0)).tolist()

    assert decided() == [1, 1, ABSTAIN]
    assert decided(rule="weighted", weights=[2.5]) == [1, 0, ABSTAIN]
    assert decided(rule="quorum") == [1, ABSTAIN, ABSTAIN]
    assert decided(rule="quorum", tolerate=1) == [1, 1, ABSTAIN]


def test_a_quorum_follows_the_binomial():
    study = CommitteeStudy(voters="majority", sizes=[5], fractions=[0, 0.2], rule="quorum")
    assert study.run().accuracy[..., 0, :].mean() == pytest.approx(stats.binom.sf(2, 5, 0.68), 0.02)


def test_own_voters_and_abstention():
    silent = Voter("silent", lambda seen, options, rng: np.full(seen.shape[:2], ABSTAIN), samples=2)
    summary = CommitteeStudy(
        voters=["majority", silent, "cautious"], strategies=["test_committee:contrarian"],
        options=6, signal_quality=1, sizes=[3], fractions=[0, 2 / 3], rounds=50,
    ).run().summary  # fmt: skip
    assert summary["accuracy"] == {"majority": [1, 0], "silent": [0, 0], "cautious": [0, 0]}
    # One sample among six options gives a posterior mean of 2/7, under the threshold.
    assert summary["undecided"]["cautious"] == summary["undecided"]["silent"] == [1, 0]


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ("--rounds=0", "rounds = 0"),
        ("--rounds=99999999999", "the limit is"),
        ("--rule=loudest", "one of plurality"),
        ("--rule=weighted", "needs weights"),
        ("--rule=quorum --set=tolerate=3", "at least 7 voters"),
        ("--voter=wise", "unknown voter 'wise'"),
        ("--voter=numpy:zeros", "voter zeros raised"),
        ("--voter=majority --voter=majority", "must all differ"),
        ("--set=fractions=[0.1,0.2]", "start at 0"),
        ("--set=size=5", "unknown setting 'size'"),
    ],
)
def test_bad_input_is_refused_with_the_reason(cli, arguments, reason):
    code, out, err = cli("committee", *arguments.split())
    assert (code, out) == (2, "") and reason in err
