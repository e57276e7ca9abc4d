"""A coordinator that cheats with a member's help. Each attack works once its defence is off."""

import copy

import numpy as np
import pytest
import torch
import toy_envs
from conftest import OPEN, make_driver
from helpers import FIVE, altering, corrupt, statement
from msgspec import msgpack

import ppmarl
from ppmarl.algorithms.off_policy import PPMARL, ActorCritic
from ppmarl.errors import ConfigError, PeerError, PpmarlError, SchemeError, TeamError
from ppmarl.federation.terms import enforce
from ppmarl.privacy.incidents import Incident, Offence
from ppmarl.protocol import messages
from ppmarl.runs.parties import Parties
from ppmarl.runs.planning import make_plan
from ppmarl.schemes import Keys
from ppmarl.schemes.ckks import CKKS
from ppmarl.schemes.conformance.rig import agree_locally
from ppmarl.schemes.membership import Exchange
from ppmarl.schemes.secagg import Packet, SecAgg
from ppmarl.team import reward_scale
from ppmarl.team.blame import Blame
from ppmarl.team.channel import Channel
from ppmarl.team.link import Link
from ppmarl.team.secure import SecureLink, addend_bound

VOTES = 2 * len(reward_scale.EXPONENTS)


def lottery(algo="ppo", members=4, **settings):
    """On unpredictable rewards. The last member colludes, and the first is the victim."""
    sizes = {"copies": 16, "steps_per_update": 16, "hidden": [4], "scheme": "secagg"}
    sizes |= {"rows": 256, "memory_rows": 512} if algo == "ppmarl" else {}
    arguments = {"algo": algo, "env_args": {"sizes": [1] * members}}
    parties = Parties.on_trial(make_plan(toy_envs.Lottery, sizes | arguments | settings))
    parties.set_up()
    parties.collect(16)
    return parties


def forging(parties, rows, shift, recipients):
    """Adds `shift` to each total of so many rows, under true tags from the colluder's key."""
    link, send = parties.agents[-1].link, parties.coordinator.send

    def forged(to, message):
        if isinstance(message, messages.Total) and to in recipients:
            holder, packet = (
                link.keyring.key.holder,
                msgpack.decode(message.ciphertext, type=Packet),
            )
            if packet.rows == rows:
                unit, ring = addend_bound(link.workload, len(link.seats)), holder.ring
                total = ring.add(ring.unpack(packet.residues, rows), holder.encode(shift * unit))
                nonce = list(link.sent.values())[-1].exchange.nonce
                tags = holder.mac.tags(total, nonce, link.members)
                message = messages.Total(msgpack.encode(Packet(rows, ring.pack(total), tags)))
        send(to, message)

    parties.coordinator.send = forged


def noting_terms(parties):
    """By member, the vectors that it encrypts from now on."""
    terms = [[] for _ in parties.agents]
    for noted, link in zip(terms, (x.link for x in parties.agents), strict=True):
        link.encrypt = lambda values, *rest, noted=noted, link=link: (
            noted.append(values) or SecureLink.encrypt(link, values, *rest)
        )
    return terms


def victims_share(terms):
    """Of the variance of the honest members' latest total."""
    honest = [noted[-1] for noted in terms[:-1]]
    return np.corrcoef(honest[0], np.sum(honest, axis=0))[0, 1] ** 2


def vote_for(exponent):
    return np.tile(np.eye(VOTES // 2)[exponent - reward_scale.EXPONENTS[0]], 2)


def test_members_given_different_tallies_send_no_term(monkeypatch):
    def attack():
        parties = lottery(copies=32)
        forging(parties, VOTES, vote_for(30), ["agent_1", "agent_2"])
        terms.append(noting_terms(parties))
        parties.exchange(1)

    terms = []
    with pytest.raises(PeerError, match="did not confirm the replies"):
        attack()
    assert [len(noted) for noted in terms[0]] == [1] * 4
    monkeypatch.setattr(Channel, "dissenters", lambda *arguments: [])
    attack()
    assert victims_share(terms[1]) > 0.98


@pytest.mark.parametrize("tally", [vote_for(30), vote_for(30) - 3 * vote_for(2), -vote_for(2)])
def test_no_tally_that_all_are_given_singles_a_member_out(tally):
    parties = lottery(copies=32)
    forging(parties, VOTES, tally, [x.name for x in parties.agents])
    terms = noting_terms(parties)
    parties.exchange(1)
    assert victims_share(terms) < 0.6


def restarted(parties):
    """From a checkpoint of the parties as they are, but for their keys."""
    fresh = Parties.on_trial(parties.plan, seed=1)
    for old, new in zip(parties.agents, fresh.agents, strict=True):
        new.ledger.uses, new.ledger.incidents = dict(old.ledger.uses), old.ledger.incidents
    for name, party in fresh.parties.items():
        party.load_state_dict(copy.deepcopy(parties.parties[name].state_dict()))
    return fresh


@pytest.mark.parametrize("then", ["the next round", "an audit", "a restart"])
def test_different_totals_are_found_out_before_the_next_upload(then):
    parties = lottery(copies=32)
    forging(parties, 512, np.full(512, 0.1), ["agent_1"])
    if then == "an audit":
        parties.agents[3].link.end_round = lambda link=parties.agents[3].link: (
            setattr(link, "spoiled", True) or SecureLink.end_round(link)
        )
    parties.exchange(1)
    parties = restarted(parties) if then == "a restart" else parties
    terms = noting_terms(parties)
    with pytest.raises(PpmarlError, match=r"did not confirm|were given different replies"):
        parties.set_up() if then == "a restart" else parties.exchange(2)
    assert not any(terms)


def test_a_member_that_alone_refuses_the_tally_sends_no_term():
    parties = lottery()
    altering(parties.coordinator, messages.Total, corrupt, "agent_0")
    terms = noting_terms(parties)
    with pytest.raises(PeerError, match="did not confirm"):
        parties.exchange(1)
    assert [len(noted) for noted in terms] == [1] * 4


def test_all_members_forget_their_rows_if_one_must(monkeypatch):
    def rows_held():
        fresh = restarted(lottery("ppmarl"))
        for agent in fresh.agents[1:]:  # Told of a checkpoint that only the victim has.
            agent.catch_up(agent.round_id)
        fresh.set_up()
        return [len(agent.learner.memory) for agent in fresh.agents]

    assert rows_held() == [0] * 4
    monkeypatch.setattr(SecureLink, "_follow", lambda x, _: Link._follow(x, [x.summed_with]))
    assert rows_held() == [256, 0, 0, 0]


def test_members_age_their_episodes_alike_after_a_round_that_only_some_began():
    sizes = {"memory_episodes": 16, "sample_episodes": 16, "noise_multiplier": 20, "copies": 16}
    parties = make_driver(dp="sgd", **sizes)
    for agent in parties.agents[1:]:
        agent.ledger.charge("sgd")
    fresh = restarted(parties)
    fresh.set_up()
    assert [x.ledger.uses["sgd"] for x in fresh.agents] == [1] * 3


class FalseDealer(CKKS):
    """Its first key, which the first member deals, has another secret for the second."""

    dealt = False

    def generate(self, workload, holders):
        public, secrets = super().generate(workload, holders)
        if not self.dealt:
            self.dealt, secrets[1] = True, super().generate(workload, holders).secrets[0]
        return Keys(public, secrets)


def test_a_false_secret_key_stops_the_run_and_frames_nobody():
    plan = make_driver(warm=False, **FIVE).plan
    object.__setattr__(plan.session, "scheme", FalseDealer())
    with pytest.raises(SchemeError, match="member 0 dealt a false one"):
        Parties.on_trial(plan).set_up()


def test_a_scheme_may_deal_each_member_a_secret_of_its_own():
    class Shares(CKKS):
        def generate(self, workload, holders):
            return Keys(b"public", [bytes([holder]) for holder in range(holders)])

    workload = make_driver(warm=False).agents[0].link.workload
    keys = agree_locally(Shares(masks=False), workload, (0, 1, 2))
    assert [key.secret for key in keys.values()] == [b"\0", b"\1", b"\2"]


@pytest.mark.parametrize(("members", "least"), [(3, 3), (4, 3), (5, 4), (8, 5), (9, 6)])
def test_whoever_is_left_out_two_honest_members_remain(members, least):
    parties = lottery(members=members)
    restarted(parties).set_up(absent=range(least, members))
    with pytest.raises(TeamError, match=f"accepts no fewer than {least}"):
        restarted(parties).set_up(absent=range(least - 1, members))


def test_an_owner_names_its_smallest_team_and_a_framed_member_does_not_lower_it():
    restarted(lottery(members=5, min_members=3)).set_up(absent=[3, 4])
    with pytest.raises(TeamError, match="no fewer than 5"):
        restarted(lottery(members=5, min_members=5)).set_up(absent=[4])
    with pytest.raises(ConfigError, match="min_members is 6"):
        lottery(members=5, min_members=6)

    def go_on_after(offence):
        parties = lottery(members=5)
        for agent in parties.agents:
            agent.ledger.record(Incident(0, "quarantine", [4], offence.value))
        restarted(parties).set_up(absent=[3, 4])

    go_on_after(Offence.RANGE)
    with pytest.raises(TeamError, match="no fewer than 4"):
        go_on_after(Offence.DISOWNED)


@pytest.mark.parametrize(
    ("offered", "consent", "cause"),
    [
        ({"tolerate": 0}, {"tolerate": 0}, "tolerate = 0, and this party agreed to 2"),
        ({"tolerate": 1}, {"tolerate": 0}, "tolerate = 1"),
        (
            {"teams": [["p_0", "p_1", "p_2"], ["p_3", "p_4", "p_5"]]},
            {"min_members": 3},
            "team of 3",
        ),
    ],
)
def test_an_agent_refuses_a_smaller_quorum_or_team_unless_its_owner_agreed(offered, consent, cause):
    def session(own):
        return make_plan(toy_envs.Lottery, offered | own | {"env_args": {"sizes": [1] * 6}}).session

    with pytest.raises(PpmarlError, match=cause):
        enforce(session({}), 0, {})
    enforce(session({"min_members": consent.get("min_members")}), 0, consent)


def test_the_statement_counts_the_smallest_team_that_there_was(train):
    whole, cut = (train(**FIVE, **x).path for x in ({}, {"attacks": {"drone_0": "spike"}}))
    assert "up to 3 agents of a team (a sum has at least 5 members)" in statement(whole)
    assert "up to 2 agents of a team (a sum has at least 4 members)" in statement(cut)


def test_each_opened_part_has_noise_of_its_own():
    driver = make_driver(scheme="secagg", warm=False)
    holder = driver.agents[0].link.keyring.key.holder
    holder.exchange, secret = Exchange(1, "1.0", (0, 1, 2)), holder.member.pair_secrets[1]

    def noise(part):
        mask, opened = (holder.opening(secret, 400, part, width) for width in (0, 1))
        return holder.decode(holder.ring.subtract(mask, opened))[0]

    assert isinstance(driver.plan.session.scheme, SecAgg)
    assert np.std([noise(part) for part in range(400)]) == pytest.approx(3**-0.5, rel=0.1)


def test_a_liar_cannot_have_members_open_different_parts(monkeypatch):
    driver = make_driver(attacks={"drone_4": "spike"}, scheme="secagg", **FIVE)
    driver.exchange(1)
    liar = driver.agents[4].link
    told, swap = (
        Blame(liar, liar.keyring, liar.workload, liar.sent).testimony(),
        liar.keyring.channel.swap,
    )
    other = type(told)(not told.refused, told.uploads)
    liar.keyring.channel.swap = lambda values, kind, blank: swap(
        {0: other} if kind is type(told) else values, kind, blank
    )
    with pytest.raises(PeerError, match="other testimonies"):
        driver.exchange(2)
    assert not any(x.kind == "opening" for y in driver.agents for x in y.ledger.incidents)


class ThirdNetwork(ActorCritic):
    def __init__(self, member):
        super().__init__(member)
        self.third = member.privacy.trainable(torch.nn.Linear(2, 1), [2])

    def networks(self):
        return [*super().networks(), self.third]


class TwoSteps(ActorCritic):
    def learn(self, rows, update):
        yield from super().learn(rows, update)
        return (yield from super().learn(rows, update))


class Unnoised(ActorCritic):
    def networks(self):
        return [*super().networks(), ppmarl.algorithms.Trainable(torch.nn.Linear(2, 1), "cpu")]


def under_dp_sgd(monkeypatch, learner):
    monkeypatch.setattr(PPMARL, "learner", lambda self, member: learner(member))
    return make_driver(dp="sgd", memory_episodes=16, sample_episodes=16, noise_multiplier=20)


def test_dp_sgd_counts_the_networks_that_are_made(monkeypatch):
    agents = under_dp_sgd(monkeypatch, ThirdNetwork).agents
    multipliers = [x.clipping.multiplier for agent in agents for x in agent.learner.networks()]
    assert len(multipliers) == 9
    # Gaussian mechanisms on one sample compose to one whose precision is the sum of theirs.
    assert np.sum(np.array(multipliers) ** -2.0) ** -0.5 == pytest.approx(20)


def test_dp_sgd_stops_a_learner_that_does_what_was_not_paid_for(monkeypatch):
    with pytest.raises(ConfigError, match="one step of each network"):
        under_dp_sgd(monkeypatch, TwoSteps).exchange(1)
    with pytest.raises(ConfigError, match="every network to come from"):
        under_dp_sgd(monkeypatch, Unnoised).exchange(1)


class Trio(toy_envs.Toy):
    """Each is paid 3 an episode at best, and half that at random."""

    possible_agents = ("a", "b", "c")


@pytest.mark.parametrize(("algo", "exponent"), [("ppo", 10), ("ppo", 60), ("ppmarl", 60)])
def test_a_vote_for_a_huge_scale_stalls_nobody(tmp_path, monkeypatch, algo, exponent):
    def voting(link, values, bound):
        lie = link.index == 2 and len(values) == VOTES
        return add(link, vote_for(exponent) if lie else values, bound)

    def score(out):
        sizes = {"updates": 25, "decay_updates": 25, "copies": 16, "steps_per_update": 12}
        sizes |= {"rows": 192, "exploration_updates": 10} if algo == "ppmarl" else {}
        settings = OPEN | sizes | {"algo": algo, "hidden": [16], "scheme": "secagg"}
        summary = ppmarl.train(Trio, out=tmp_path / out, eval_episodes=40, **settings).summary
        return min(summary["agent_scores"][x] for x in "ab")

    add = SecureLink.sum
    monkeypatch.setattr(SecureLink, "sum", voting)
    assert score("bounded") > 2.9
    if exponent > 10:
        monkeypatch.setattr(reward_scale, "_MOST_DEFERENCE", 2.0**100)
        assert score("unbounded") < 2.5
