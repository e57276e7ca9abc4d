"""A coordinator that tampers, and members that lie while they are blamed."""

import json

import numpy as np
import pytest
from conftest import make_driver
from helpers import FIVE, altering, corrupt, sent, statement, weights
from msgspec.structs import replace

from ppmarl.attacks.collusion import open_upload
from ppmarl.errors import PeerError, TeamError
from ppmarl.protocol import messages
from ppmarl.runs.parties import Parties
from ppmarl.schemes.masking import MaskedHolder
from ppmarl.team import opening
from ppmarl.team.blame import Blame

MASKED = [{"scheme": "ckks"}, {"scheme": "secagg"}]
UNMASKED = [{"critic": "linear"}]


def incidents(agent, kind):
    return [x for x in agent.ledger.incidents if x.kind == kind]


def public_keys(driver):
    return {agent.link.keyring.material.public for agent in driver.agents}


@pytest.mark.parametrize("settings", MASKED + UNMASKED)
def test_an_audit_that_no_refusal_justifies_gets_no_answer(settings):
    driver = make_driver(**settings)
    driver.exchange(1)
    altering(driver.coordinator, messages.Round, lambda message: messages.Audit([]))
    with pytest.raises(PeerError, match="no member refused"):
        driver.exchange(2)
    assert not sent(driver, "Accusations")


@pytest.mark.parametrize("settings", MASKED + UNMASKED)
def test_one_members_refusal_retires_the_key_and_the_third_ends_the_run(settings):
    driver = make_driver(**FIVE, **settings)
    altering(driver.coordinator, messages.Total | messages.Reply, corrupt, "agent_3")
    before, keys = weights(driver.agents[3:4]), set()
    for round_id in (1, 2, 3):
        driver.exchange(round_id)
        keys |= public_keys(driver)
    assert len(keys) == 3
    assert weights(driver.agents[3:4]).equal(before)
    with pytest.raises(TeamError, match="3 replies were refused"):
        driver.exchange(4)
    assert not driver.coordinator.quarantined
    for agent in driver.agents:
        assert len(incidents(agent, "alarm")) == 3
        assert not incidents(agent, "opening")


def test_a_member_that_refused_never_uses_that_key_again():
    driver = make_driver()
    altering(driver.coordinator, messages.Total, corrupt, "agent_1")
    driver.exchange(1)
    driver.coordinator.teams[0].refusals, refuser = 0, driver.agents[1]
    with pytest.raises(PeerError, match="retired"):
        driver.run("training", [(x, x.run_round(2)) for x in (refuser, driver.coordinator)])


def test_an_audit_asks_once_a_vector_and_a_member_that_refused_nothing_accuses_nobody():
    driver = make_driver(critic="linear", **FIVE)
    altering(driver.coordinator, messages.Reply, corrupt, "agent_3")
    driver.exchange(1)
    link = driver.agents[1].link
    holder = link.keyring.key.holder
    crafted = [(2, "1.0", holder.encrypt(np.full(64, 30.0)))]
    altering(driver.coordinator, messages.Audit, lambda message: messages.Audit(crafted))
    driver.exchange(2)
    assert [x.accused for _, x in sent(driver, "Accusations")] == [[]] * 5
    crafted *= 2
    with pytest.raises(PeerError, match="one vector twice"):
        driver.exchange(3)


@pytest.mark.parametrize("settings", MASKED)
def test_a_coordinator_that_passes_off_one_upload_as_the_sum_opens_nothing(settings):
    driver = make_driver(**settings)
    driver.coordinator.combine = lambda team, vectors: vectors[0]
    before = weights(driver.agents)
    driver.exchange(1)
    assert weights(driver.agents).equal(before)
    driver.exchange(2)
    assert not driver.coordinator.quarantined
    assert {x.kind for agent in driver.agents for x in agent.ledger.incidents} == {
        "refusal",
        "alarm",
    }


@pytest.mark.parametrize(("arguments", "opened"), [({}, False), ({"masks": False}, True)])
def test_a_colluding_coordinator_opens_an_upload_only_without_masks(arguments, opened):
    driver = make_driver(scheme_args=arguments, rows=400)
    victim, colluder, terms = driver.agents[0].link, driver.agents[2].link, []
    encrypt = victim.encrypt
    victim.encrypt = lambda values, *rest: terms.append(values) or encrypt(values, *rest)
    driver.exchange(1)
    exchange, rows, _, upload = list(victim.sent.values())[-1]
    read = open_upload(colluder, upload, rows, exchange)
    assert np.allclose(read, terms[-1], atol=1e-3) == opened
    assert (abs(np.corrcoef(read, terms[-1])[0, 1]) > 0.3) == opened


@pytest.mark.parametrize(("scheme", "rows"), [("ckks", 2048), ("secagg", 1)])
def test_an_opening_shows_one_part_and_only_under_noise(scheme, rows, monkeypatch):
    reads, read = [], opening._Part.read

    def noted(part, sender, *rest):
        reads.append((sender, part.bound, read(part, sender, *rest)))
        return reads[-1][-1]

    monkeypatch.setattr(opening._Part, "read", noted)
    sizes = {"rows": 4096, "memory_rows": 4096, "copies": 512, "local_steps": 1}
    driver = make_driver(attacks={"drone_4": "spike"}, scheme=scheme, **FIVE, **sizes)
    driver.exchange(1)
    driver.exchange(2)
    assert driver.coordinator.quarantined == {"drone_4": 2}
    assert {len(values) for *_, values in reads} == {rows}
    if rows > 1:
        _, bound, values = next(x for x in reads if x[0] == 0)
        assert values.std() == pytest.approx(bound / 12**0.5, rel=0.1)


def test_false_tags_name_their_sender_and_open_nothing():
    driver = make_driver(attacks={"drone_1": "garbage"}, **FIVE)
    driver.exchange(1)
    driver.exchange(2)
    assert "false tags" in incidents(driver.agents[0], "quarantine")[0].detail
    assert not any(incidents(agent, "opening") for agent in driver.agents)


@pytest.mark.parametrize("settings", MASKED)
def test_a_liar_cannot_hide_its_excess_in_a_false_opening(settings):
    driver = make_driver(**FIVE, **settings)
    holder = driver.agents[0].link.keyring.key.holder
    excess = holder.encode(np.resize([40.0] + [0.0] * 99, holder.part_rows))

    def masked(residues):  # As if its mask with member 1 were larger by the excess.
        repeated = np.tile(excess, residues.shape[1] // holder.part_rows)
        return holder.ring.add(MaskedHolder.masked(holder, residues), repeated)

    def false_opening(secret, *place):
        true = MaskedHolder.opening(holder, secret, *place)
        return holder.ring.add(true, excess) if secret == holder.member.pair_secrets[1] else true

    holder.masked, holder.opening = masked, false_opening
    driver.exchange(1)
    driver.exchange(2)
    assert driver.coordinator.quarantined == {"drone_0": 2}
    assert "false opening" in incidents(driver.agents[2], "quarantine")[0].detail


@pytest.mark.parametrize("settings", MASKED + UNMASKED)
def test_two_liars_of_five_frame_nobody_open_nothing_and_are_put_out(settings, monkeypatch):
    driver, testimony, vote = make_driver(**FIVE, **settings), Blame.testimony, Blame._vote

    def lying(blame):
        return blame._link.index < 2

    def false_alarm(blame):
        return replace(testimony(blame), refused=lying(blame))

    def slander(blame, accused):
        false = dict.fromkeys((2, 3, 4), opening.Offence.RANGE)
        return vote(blame, false if lying(blame) else accused)

    monkeypatch.setattr(Blame, "testimony", false_alarm)
    monkeypatch.setattr(Blame, "_vote", slander)
    for agent in driver.agents[:2]:
        altering(agent, messages.Checked, lambda message: messages.Checked(False))
    for round_id in range(1, 6):
        driver.exchange(round_id)
    assert driver.coordinator.quarantined == {"drone_0": 5, "drone_1": 5}
    assert not any(incidents(agent, "opening") for agent in driver.agents)


def test_a_coordinator_that_shows_false_uploads_opens_nothing():
    driver = make_driver(attacks={"drone_0": "huge"}, **FIVE)
    driver.exchange(1)
    altering(driver.coordinator, messages.Audit, lambda audit: messages.Audit(audit.vectors[:1]))
    driver.exchange(2)
    assert not driver.coordinator.quarantined
    assert not any(incidents(agent, "opening") for agent in driver.agents)


def test_the_coordinator_cannot_put_out_whom_it_likes():
    driver = make_driver(attacks={"drone_0": "huge"}, **FIVE)
    driver.exchange(1)
    altering(driver.coordinator, messages.Quarantine, lambda message: messages.Quarantine([3]))
    with pytest.raises(PeerError, match="others than the members did"):
        driver.exchange(2)


def test_members_who_were_given_different_keys_send_nothing():
    driver = make_driver(warm=False)
    fresh = Parties.on_trial(driver.plan)
    swap = fresh.agents[0].send

    def two_faced(to, message):
        if isinstance(message, messages.Greeting) and to == "agent_2":
            message = messages.Greeting(bytes(range(1, 33)))
        swap(to, message)

    fresh.agents[0].send = two_faced
    with pytest.raises(PeerError, match="other members or keys"):
        fresh.set_up()


def test_an_opening_that_names_nobody_ends_the_run_for_good(train, tmp_path, monkeypatch):
    out, settings = tmp_path / "run", FIVE | {"attacks": {"drone_0": "huge"}}
    with monkeypatch.context() as patch, pytest.raises(TeamError, match="named nobody"):
        patch.setattr(opening, "beyond_noise", lambda *arguments: False)
        train(out=out, **settings)
    assert "In round 1, an audit showed the members 64 of the rows of one sum" in statement(out)
    with pytest.raises(TeamError, match="named nobody"):
        train(out=out, resume=True, **settings)


def test_a_quarantine_after_the_last_checkpoint_outlasts_a_crash(train, tmp_path):
    def crash(progress):
        if progress.update == 2:
            raise KeyboardInterrupt

    out, settings = tmp_path / "run", FIVE | {"attacks": {"drone_0": "spike"}, "updates": 4}
    with pytest.raises(KeyboardInterrupt):
        train(out=out, progress=crash, **settings)
    summary = train(out=out, resume=True, **settings).summary
    assert (summary["quarantined"], summary["discarded_exchanges"]) == ({"drone_0": 2}, 0)
    assert "In round 1, drone_0 sent values out of range. It was put out." in statement(out)
    for agent in range(1, 5):
        ledger = json.loads((out / f"agent_{agent}/ledger.json").read_text())
        assert [x["kind"] for x in ledger["incidents"]] == [
            "refusal",
            "alarm",
            "opening",
            "quarantine",
        ]


def test_a_member_past_its_own_bound_goes_unnoticed_and_the_statement_says_so(train):
    driver = make_driver(**FIVE)
    link = driver.agents[0].link

    def too_large(values, bound, exchange):
        yield from ()
        link.keyring.key.holder.exchange = exchange
        return link.keyring.key.holder.encrypt(3.5 * bound * np.resize([1, -1], len(values)))

    link.encrypt = too_large
    driver.exchange(1)
    assert not driver.coordinator.discarded
    assert all(agent.losses["team_weight"] < 1e-4 for agent in driver.agents)
    assert "an agent can lie unnoticed, even past its bound" in statement(train().path)


@pytest.mark.parametrize(
    ("settings", "said", "unsaid"),
    [
        ({}, "even if it colludes with any one agent", "colludes with no agent"),
        (FIVE | {"scheme": "secagg"}, "colludes with up to 3 agents", "computes each reply as"),
        ({"critic": "linear"}, "colludes with no agent", "even if it colludes"),
        ({"scheme_args": {"masks": False}}, "computes each reply as", "even if it colludes"),
    ],
)
def test_the_statement_claims_what_the_scheme_declares(train, settings, said, unsaid):
    text = statement(train(**settings).path)
    assert (said in text, unsaid in text) == (True, False)
