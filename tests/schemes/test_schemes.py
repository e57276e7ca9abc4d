import importlib
import itertools
import json
import mmap
import shutil

import numpy as np
import pytest
from conftest import ROOT, python, tiny_flags
from hypothesis import given
from hypothesis import strategies as st
from msgspec import msgpack
from scipy import stats
from tenseal import sealapi as seal
from toy_schemes import Masking, MaskingByPosition, Padded, TwoToRead

from ppmarl.errors import SchemeError, TeamError
from ppmarl.schemes import (
    Capability,
    ConformanceError,
    Exchange,
    Keys,
    Protection,
    Term,
    Workload,
    check_scheme,
    load_scheme,
)
from ppmarl.schemes.ckks import CKKS
from ppmarl.schemes.ckks.context import Packet
from ppmarl.schemes.ckks.parameters import choose_parameters
from ppmarl.schemes.conformance import behaviour, secrecy
from ppmarl.schemes.conformance.rig import Fault, Rig
from ppmarl.schemes.guarded import GuardedEvaluator, GuardedKey, total
from ppmarl.schemes.paillier import Packing, Paillier
from ppmarl.schemes.plain import Plain, PlainHolder
from ppmarl.schemes.secagg import SecAgg

SUMS = Workload(2.0, (Term(6.0),), 64)
PRODUCTS = Workload(2.0, (Term(16.0, inputs=2, scalars=1),), 64)


ROUNDS = (Exchange(round_id, "1.0", (0,), 0) for round_id in itertools.count(1))
ANY = next(ROUNDS)


def roles(workload):
    scheme = CKKS()
    public, [secret] = scheme.generate(workload, 1)
    return GuardedKey(scheme, workload, public, secret), GuardedEvaluator(scheme, workload, public)


def hide(key, evaluator, values):
    return evaluator.load(key.encrypt(values, next(ROUNDS)), len(values), 2.0, ANY)


@pytest.mark.parametrize(
    "scheme", [CKKS(), SecAgg(), Plain(), Paillier(key_bits=2048)], ids=lambda x: x.name
)
def test_built_in_schemes_pass_the_kit(scheme):
    report = check_scheme(scheme)
    skipped = {"ckks": [], "secagg": ["clean replies"], "paillier": ["collusion", "checked sums"]}
    assert report.skipped == skipped.get(scheme.name, list(secrecy.CHECKS))
    assert sorted(report.passed + report.skipped) == sorted(behaviour.CHECKS | secrecy.CHECKS)
    if scheme.name == "ckks":  # Its masks do not survive a product.
        assert report.notes["collusion"] == report.notes["checked sums"] == "only for sums"
    assert {cost.operation for cost in report.costs} >= {"encrypt", "add", "decrypt"}


class Adding(CKKS):
    capabilities = frozenset({Capability.ADD})

    def __init__(self):
        super().__init__(masks=False)


class NoEncryption(Plain):
    security_bits = 128


class KeyInEvaluator(Adding):
    def generate(self, workload, holders):
        self.keys = super().generate(workload, holders)
        return self.keys

    def evaluator(self, workload, public):
        evaluator = super().evaluator(workload, public)
        evaluator.spare = self.key_holder(workload, public, self.__dict__.pop("keys").secrets[0])
        return evaluator


class KeyInPublicBytes(Adding):
    def generate(self, workload, holders):
        public, secrets = super().generate(workload, holders)
        return Keys(msgpack.encode([public, secrets[0][::-1]]), secrets)

    def key_holder(self, workload, public, secret):
        return super().key_holder(workload, public, msgpack.decode(public)[1][::-1])

    def evaluator(self, workload, public):
        return super().evaluator(workload, msgpack.decode(public)[0])


class SilentOverflow(Adding):
    def _context(self, workload):
        return super()._context(Workload(1.0, (Term(2.0),), workload.rows))


class SameKeyAlways(Adding):
    def generate(self, workload, holders, made={}):  # noqa: B006
        return made.setdefault(workload, super().generate(workload, holders))


class Boastful(Adding):
    precision = 1e-9


class Patched(Plain):
    capabilities = frozenset({Capability.ADD, Capability.SCALE})

    def __init__(self, security_bits=0, **methods):
        self.methods, self.security_bits = methods, security_bits

    def evaluator(self, workload, public):
        evaluator = super().evaluator(workload, public)
        evaluator.__dict__.update(self.methods)
        return evaluator


class NoReplyNoise(CKKS):
    def evaluator(self, workload, public):
        evaluator = super().evaluator(workload, public)
        evaluator._cleaned = lambda part, used, bound: part
        return evaluator


class Overclaiming(Adding):
    def __init__(self, **claims):
        super().__init__()
        self.protection = lambda workload, members: Protection(**claims)


class OverclaimingPads(Padded):
    def protection(self, workload, members):
        return Protection(colluders=1)


class OverclaimingMasks(Masking):
    def protection(self, workload, members):
        return Protection(hides_results=False, colluders=members - 1)


class OverclaimingQuorum(TwoToRead):
    security_bits, capabilities = 128, frozenset({Capability.ADD})


def leaking_add(a, b, kept=[]):  # noqa: B006
    kept.append(mmap.mmap(-1, 100_000))  # Not malloc, which could reuse what other tests freed.
    kept[-1].write(bytes(100_000))
    return a + b


BROKEN = [
    (NoEncryption(), "randomised encryption", "no encryption"),
    (KeyInEvaluator(), "no secret in the evaluator", "holds a secret key"),
    (KeyInPublicBytes(), "no secret in the evaluator", "enough to decrypt"),
    (SilentOverflow(), "overflow", "silent overflow"),
    (SameKeyAlways(), "foreign keys", "another key decrypts"),
    (Boastful(), "arithmetic", "times the declared precision"),
    (NoReplyNoise(), "clean replies", "no fresh noise"),
    (Patched(add=lambda a, b: np.add(a, b, out=a)), "operands unchanged", "used again"),
    (Patched(add=lambda a, b: a[:4096] + b[:4096]), "lengths", "were due"),
    (Patched(scale=lambda a, w: a / (1 / w)), "zeros and negatives", "ZeroDivisionError"),
    (Patched(load=lambda x, rows: np.frombuffer(x, "<f4")), "serialisation", "empty upload"),
    (Patched(add=leaking_add), "flat memory", "memory grows"),
    (Padded(lambda x: ""), "fresh masks", "two rounds"),
    (Padded(lambda x: f"{x.round} {x.sender}"), "fresh masks", "two labels"),
    (Padded(lambda x: f"{x.round} {x.label}"), "fresh masks", "two members"),
    (Masking(hides_results=True), "hidden results", "can read the total"),
    (MaskingByPosition(), "dropouts", "KeyError"),
    (Overclaiming(colluders=1), "collusion", "open an upload"),
    (
        OverclaimingPads(lambda x: f"{x.round} {x.label} {x.sender}"),
        "collusion",
        "as the sum of a team of one",
    ),
    (OverclaimingMasks(), "collusion", "with zeros from the colluders"),
    (OverclaimingQuorum(), "collusion", "fewer holders than the quorum"),
    (Overclaiming(checks_sums=True), "checked sums", "without one upload"),
]


@pytest.mark.parametrize(("scheme", "check", "words"), BROKEN, ids=[x[2] for x in BROKEN])
def test_the_kit_names_each_fault(scheme, check, words):
    with pytest.raises(ConformanceError, match=words) as failure:
        check_scheme(scheme)
    assert words in failure.value.faults[check]


def test_pairwise_masking_passes_the_kit_and_its_statement_admits_the_total(train):
    report = check_scheme(Masking())
    assert "collusion" in report.passed
    assert report.skipped == ["hidden results", "checked sums", "clean replies"]
    statement = (train(scheme=Masking()).path / "privacy.txt").read_text()
    assert "The coordinator reads each total" in " ".join(statement.split())


def test_a_shared_key_forges_the_other_members_zeros_where_a_holder_knows_its_team():
    class Fixed(OverclaimingPads):
        def key_holder(self, workload, public, secret):
            holder = super().key_holder(workload, public, secret)
            holder.unpadded = lambda words: (
                words - sum(holder.pad(holder.exchange, x, words.size) for x in range(3))
            )
            return holder

    scheme = Fixed(lambda x: f"{x.round} {x.label} {x.sender}")
    with pytest.raises(Fault, match="zeros in every other member's name"):
        secrecy.collusion(Rig(scheme, Workload(2.0, (Term(6.0),), 512)))


def test_training_checks_a_plug_in_before_it_claims_anything(train, tmp_path):
    with pytest.raises(ConformanceError, match="a pad is used twice"):
        train(scheme=Padded(lambda x: ""))
    assert not list(tmp_path.iterdir())


def test_a_schemes_own_words_reach_the_user(train, monkeypatch):
    def refuse(holder, reply):
        raise ValueError("the moon is in the wrong phase")

    monkeypatch.setattr(PlainHolder, "decrypt", refuse)
    with pytest.raises(TeamError, match="the moon is in the wrong phase"):
        train(scheme="none", updates=6)


@pytest.mark.parametrize("critic", ["sum", "linear", "quadratic", "relu"])
def test_joint_decryption_trains_exactly_as_a_single_key_does(train, critic):
    settings = {"critic": critic, "dp": "none"} | ({} if critic == "sum" else {"release_every": 2})
    settings |= {"critic_hidden": [2]} if critic == "relu" else {}
    single, joint = (train(scheme=x, **settings) for x in (Plain(), TwoToRead()))
    assert joint.summary["bytes"]["training"]["Private"] > 0
    # The relu critic's blinding is not seeded, and moves the last bits.
    assert joint.summary["score"] == pytest.approx(single.summary["score"], rel=1e-3)


def test_training_refuses_a_quorum_or_a_critic_that_the_team_cannot_meet(train):
    with pytest.raises(SchemeError, match="needs 2 holders"):
        train("toy_envs:Toy", scheme=TwoToRead(), teams=[["a"], ["b"]])
    with pytest.raises(SchemeError, match="use --critic sum or linear, or --scheme ckks"):
        train(scheme="paillier", critic="relu")
    with pytest.raises(SchemeError, match="not an instance"):
        train(scheme=object())


@pytest.mark.parametrize("critic", ["sum", "linear"])
def test_training_with_paillier_passed_as_an_object(train, critic):
    teams = [["a", "b"]]
    run = train(
        "toy_envs:Toy",
        scheme=Paillier(key_bits=2048),
        critic=critic,
        release_every=10 if critic == "sum" else 2,
        teams=teams,
    )
    assert "112-bit" in run.summary["privacy"][0]["protects"]


@given(st.lists(st.integers(-(2**19), 2**19 - 1), min_size=1, max_size=300))
def test_packed_integers_come_back(integers):
    packing = Packing(SUMS, 2048, packed=True)
    assert packing.numbers.bits == 20
    assert packing.unpack(packing.pack(integers))[: len(integers)] == integers


@pytest.mark.parametrize("bad", [np.nan, np.inf, 2.01, -1e30])
def test_values_out_of_range_are_refused(bad):
    with pytest.raises(SchemeError, match="cannot encrypt"):
        roles(SUMS)[0].encrypt(np.array([0.0, bad]), ANY)


def test_a_result_that_could_overflow_is_refused():
    key, evaluator = roles(SUMS)
    vector = hide(key, evaluator, np.full(64, 2.0))
    assert key.decrypt(
        evaluator.reply([total([vector] * 3)], ANY), (1, 64), 6, ANY
    ) == pytest.approx(6, abs=1e-3)
    with pytest.raises(SchemeError, match="could overflow"):
        evaluator.reply([total([vector] * 4)], ANY)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"ring": 2048, "primes": [30, 30]}, "insecure"),
        ({"ring": 4096, "primes": [30, 30, 17]}, "too small for the bounds"),
        ({"ring": 2048}, "no secure CKKS parameters"),
        ({"ring": 1000}, "ring must be"),
        ({"ring": 4096, "primes": [70]}, "bit sizes"),
        ({"rings": 4096}, "failed to load"),
    ],
)
def test_bad_parameters_are_refused_before_training(train, tmp_path, arguments, message):
    with pytest.raises(SchemeError, match=message):
        train(critic="quadratic", scheme_args=arguments)
    assert not list(tmp_path.iterdir())


@given(st.floats(1, 1e4), st.integers(1, 3), st.integers(0, 2), st.integers(0, 1))
def test_chosen_parameters_keep_a_margin_below_the_standards_table(bound, inputs, scalars, vectors):
    chosen = choose_parameters(Workload(1.0, (Term(bound, inputs, scalars, vectors),), 2048))
    assert sum(chosen.primes) <= {2048: 54, 4096: 109, 8192: 218, 16384: 438}[chosen.ring] - 3


def raw_slots(key, reply):
    holder, [[data]] = key.holder, msgpack.decode(reply, type=Packet).groups
    ciphertext = holder._context.load(seal.Ciphertext, data)
    return ciphertext, np.array(holder.slots(ciphertext))


def test_replies_are_rerandomised_noised_and_masked_where_unused():
    key, evaluator = roles(PRODUCTS)
    x = hide(key, evaluator, np.ones(1024))
    (a, first), (b, second) = (
        raw_slots(key, evaluator.reply([x * (x * 0.5)], ANY)) for _ in range(2)
    )
    assert a[4096] != b[4096]  # The ciphertext's second polynomial.
    assert np.std((first - second).real[:1024]) == pytest.approx(1e-4 * 2**0.5, rel=0.15)
    assert min(first.imag.std(), first.real[1024:].std()) > 1


def test_a_row_sum_shows_the_key_holder_nothing_of_the_rows():
    key, evaluator = roles(PRODUCTS)
    values = np.linspace(-1, 2, 64)
    x = hide(key, evaluator, values)
    reply = evaluator.reply([x * x], ANY, summed=True)
    assert key.decrypt(reply, (1, 1), 1e3, ANY)[0, 0] == pytest.approx((values**2).sum(), abs=0.03)
    plain = seal.Plaintext()
    key.holder._decryptor.decrypt(raw_slots(key, reply)[0], plain)
    residues = np.array([plain[n] for n in range(4096)]) / key.holder._context.data_primes[0]
    assert stats.kstest(residues, "uniform").pvalue > 1e-6
    assert raw_slots(key, reply)[1].real[:64].std() > 100


def test_an_upload_of_the_wrong_level_or_scale_is_refused():
    key, evaluator = roles(PRODUCTS)
    reply = evaluator.reply([hide(key, evaluator, np.ones(64))], ANY)
    with pytest.raises(SchemeError, match="size or level"):
        evaluator.load(reply, 64, 2.0, ANY)
    context = key.holder._context
    loud = context.save(key.holder._encryptor.encrypt_symmetric(context.encode(1.0, 2.0**40)))
    with pytest.raises(SchemeError, match="wrong scale"):
        evaluator.load(msgpack.encode(Packet(64, [[loud]])), 64, 2.0, ANY)


def test_schemes_need_no_torch():
    code = (
        "import sys, ppmarl.schemes as s; s.load_scheme('ckks'); sys.exit('torch' in sys.modules)"
    )
    assert python("-c", code).returncode == 0


def test_a_missing_extra_says_how_to_install_it(monkeypatch):
    import sys

    monkeypatch.delitem(sys.modules, "ppmarl.schemes.paillier")
    monkeypatch.setitem(sys.modules, "heu", None)
    with pytest.raises(SchemeError, match=r"pip install '\.\[paillier\]'"):
        load_scheme("paillier")


def test_the_example_plug_in_installs_passes_and_trains_beside_a_broken_one(
    tmp_path, cli, monkeypatch
):
    source, site = (
        shutil.copytree(ROOT / "examples/bfv_plugin", tmp_path / "source"),
        tmp_path / "site",
    )
    python(
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-index",
        "--no-build-isolation",
        "--target",
        site,
        source,
        check=True,
    )
    broken = site / "broken-1.dist-info"
    broken.mkdir()
    (broken / "METADATA").write_text("Name: broken\nVersion: 1\n")
    (broken / "entry_points.txt").write_text(
        "[ppmarl.schemes]\nbroken = gone:Scheme\nckks = gone:Scheme\n"
    )
    monkeypatch.syspath_prepend(site)

    listed = {x["name"]: x for x in json.loads(cli("schemes", "--json")[1])["schemes"]}
    assert listed["bfv"]["critics"] == ["sum", "linear"]
    assert listed["ckks"]["critics"] == ["sum", "linear", "quadratic", "relu"]
    assert "No module named 'gone'" in listed["broken"]["error"]
    code, _, errors = cli("train", "drone", "--scheme", "broken")
    assert (code, "use --scheme ckks" in errors) == (2, True)
    code, printed, errors = cli("schemes", "check", "bfv")
    assert (code, "no secret in the evaluator  passed" in printed) == (0, True), errors
    assert "collusion skipped: the scheme does not claim" in " ".join(printed.split())
    flags = tiny_flags(updates=2, release_every=2)
    _, printed, errors = cli(
        "train", "drone", "--scheme", "bfv", "--critic", "linear", "--json", *flags
    )
    assert json.loads(printed)["bytes"]["training"]["Upload"] > 1e6


@pytest.fixture
def threshold(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples/threshold_plugin")
    return importlib.import_module("ppmarl_threshold").Threshold()


def test_any_two_of_three_read_under_the_threshold_example_and_no_one_alone(threshold):
    rig = Rig(threshold, Workload(2.0, (Term(6.0),), 64))
    result, expected = rig.run(rig.draw(), rig.draw())
    reply = rig.reply([result])
    for pair in itertools.permutations(rig.holders, 2):
        np.testing.assert_allclose(rig.decrypt(reply, pair)[0], expected, atol=1e-4)
    for holder in rig.holders:
        with pytest.raises(SchemeError, match="fewer than a quorum"):
            holder.decrypt(reply)
        seen = np.sum(list(msgpack.decode(holder.share(reply)).values()), axis=0)
        assert np.abs(seen).mean() > 2**45


def test_the_threshold_example_trains_a_learned_critic(threshold, train):
    run = train(scheme=threshold, critic="linear", release_every=2)
    assert (run.summary["discarded_exchanges"], run.summary["updates"]) == (0, 2)
    assert (run.path / "coordinator/releases.csv").exists()
    assert "colludes with any one agent" in run.summary["privacy"][0]["against"]
    assert "The coordinator computes each reply as the protocol says." in run.summary["assumes"]
