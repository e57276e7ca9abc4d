"""Own values, floors, `no_loss` and settlement, on a favour whose worth is known."""

import json

import numpy as np
import pytest
import torch
import toy_envs

import ppmarl
from ppmarl.algorithms.effects import Trust
from ppmarl.errors import ConfigError
from ppmarl.runs.folder import RunFolder
from ppmarl.runs.parties import Parties
from ppmarl.runs.planning import make_plan
from ppmarl.runs.status import standings
from ppmarl.team.influence import mirrors

SMALL = {"copies": 32, "steps_per_update": 4, "hidden": [8], "eval_episodes": 50}
SMALL |= {"updates": 36, "decay_updates": 36, "actor_lr": 0.02, "critic_lr": 0.02}
SMALL |= {"scheme": "secagg"}
REPLAY = {"algo": "ppmarl", "rows": 256, "memory_rows": 512, "local_steps": 2, "actor_every": 1}


class Trade(toy_envs.Toy):
    """Action 1 is a favour. "a"'s costs it 1 and pays "b" 3; "b"'s costs it 2 and pays "a" 1.5.

    Alone, neither helps. The best total has "a" lose 1. If both help, they gain 0.5 and 1.
    """

    steps, cents = 1, 1.0

    def step(self, actions):
        self.given = {name: float(x) for name, x in actions.items()}
        return super().step(actions)

    def pay(self, agent, action):
        a, b = self.given["a"], self.given["b"]
        return (1.5 * b - a) * self.cents if agent == "a" else 3 * a - 2 * b


def train(out, **settings):
    return ppmarl.train(Trade, out=out, **SMALL | settings)


@pytest.mark.parametrize("learner", [{}, REPLAY])
def test_the_best_total_ruins_a_member_and_a_settlement_makes_it_whole(tmp_path, learner):
    run = train(tmp_path, currency="EUR", **learner)
    assert run.summary["agent_scores"] == {"a": -1, "b": 3}
    a, b = standings(RunFolder(tmp_path)).values()
    assert a["gain"] < -0.5 and b["gain"] > 1.5
    assert a["team_gain"] == b["team_gain"] == pytest.approx(a["gain"] + b["gain"], abs=1e-4)
    assert a["settlement"] + b["settlement"] == pytest.approx(0, abs=1e-4)
    assert a["gain"] + a["settlement"] == pytest.approx(b["gain"] + b["settlement"], abs=1e-4)
    shared = "".join((tmp_path / x).read_text() for x in ("summary.json", "run.json"))
    assert '"floor"' not in shared and "understating one pays" in shared


class Barter(Trade):
    """A favour costs "a" up to 2 and pays "b" 3, or costs "b" up to 3 and pays "a" 0.75.

    Each sees its cost. Under the best total "a" always helps, and loses 0.81.
    """

    def show(self, agent):
        self.__dict__.setdefault("costs", {})[agent] = cost = self.rng.random(1, np.float32)
        return cost

    def pay(self, agent, action):
        a, b = (self.given[x] * self.costs[x].item() for x in "ab")
        if agent == "a":
            return (0.75 * self.given["b"] - 2 * a) * self.cents
        return 3 * self.given["a"] - 3 * b


@pytest.mark.parametrize("cents", [1, 100])
def test_under_no_loss_nobody_ends_under_its_floor_in_any_units(tmp_path, cents):
    settings = SMALL | {"updates": 60, "decay_updates": 60, "copies": 64, "eval_episodes": 400}
    run = ppmarl.train(
        Barter, out=tmp_path, objective="no_loss", env_args={"cents": cents}, **settings
    )
    a, b = run.summary["agent_scores"].values()
    assert min(a / cents, b) > -0.15 and a / cents + b > 0.4


def test_policies_from_an_earlier_run_stand_still_while_their_floor_is_measured(tmp_path):
    def weights(run):
        return [x.network.layers[0].weight.detach() for x in run.policy.actors.values()]

    first = train(tmp_path / "1", updates=2)
    second = train(tmp_path / "2", updates=1, objective="no_loss", start_from=first.path)
    assert all(map(np.array_equal, weights(first), weights(second)))


def parties(env=toy_envs.Lottery, **settings):
    sizes = {"copies": 64, "steps_per_update": 8, "hidden": [4], "scheme": "secagg"}
    made = Parties.on_trial(make_plan(env, sizes | settings))
    made.set_up()
    made.collect(8)
    return made


def test_a_member_learns_from_its_raw_reward_and_its_teammate_from_the_covered_one():
    team, errors = parties(reward_range=(-9, 9), discount=0.0), {}

    def exchange(agent):
        rows = agent.learner._rollout.rows
        agent.round_id, zeros = 1, np.zeros((len(rows.reward), 1))
        yield from agent.link.begin_round()
        errors[agent.index] = rows, (yield from agent.signal.exchange(rows, zeros, zeros, 0.9))
        yield from agent.link.end_round()

    coordinator = team.coordinator
    team.run(
        "training",
        [*((x, exchange(x)) for x in team.agents), (coordinator, coordinator.run_round(1))],
    )
    (rows, mine), (_, theirs) = errors[0], errors[1]
    factor = team.agents[0].signal.scale.factor
    assert rows.cover.std() > 0.8
    np.testing.assert_allclose(mine.own, -factor * (rows.reward - rows.cover), atol=1e-9)
    np.testing.assert_allclose(theirs.rest, -factor * rows.reward, atol=1e-4)


def test_nobody_settles_unless_all_name_one_currency():
    def settling(currencies):
        team = parties(env_args={"sizes": [1] * 3})
        for agent, currency in zip(team.agents, currencies, strict=True):
            own = make_plan(team.plan.task, team.plan.manifest.config | {"currency": currency})
            agent.link.session = own.session
        fresh = [(x, x.set_up()) for x in (*team.agents, team.coordinator)]
        team.run("setup", fresh)
        return {agent.link.settles for agent in team.agents}

    assert settling(["EUR"] * 3) == {True}
    assert settling(["EUR", "EUR", "USD"]) == settling(["EUR", None, "EUR"]) == {False}


@pytest.mark.parametrize(("effect", "least", "most"), [(0.0, 0, 0.15), (1.0, 0.9, 1.1)])
def test_the_rest_is_heeded_as_far_as_the_model_predicts_it(effect, least, most):
    trust = Trust()
    for _ in range(10):
        predicted, luck = torch.randn(2, 2048, 1)
        heeded, _ = trust.blend(effect * predicted + luck, predicted)
    assert least <= heeded.std() / (effect * predicted + luck).std() < most


def test_only_a_rest_that_negates_a_members_cover_is_taken_for_a_lie():
    reward, cover, others = np.random.default_rng(0).normal(size=(3, 2048))
    assert mirrors(others - 0.5 * (reward + cover), cover)
    assert not mirrors(others - 3 * reward, cover)  # Its gain may truly be the others' loss.


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"shared_reward": True}, "these are shared"),
        ({"critic": "linear"}, "the sum critic"),
        ({"dp": "sgd", "reward_range": (0, 1), "episode_steps": 1}, "another dp than sgd"),
        ({"algo": "ippo"}, "cannot use objective"),
    ],
)
def test_no_loss_is_refused_where_it_cannot_hold(settings, cause):
    with pytest.raises(ConfigError, match=cause):
        make_plan(Trade, {"objective": "no_loss"} | settings)


def test_a_comparison_names_the_loser_and_offers_both_remedies(cli):
    flags = [f"--set={key}={json.dumps(x)}" for key, x in (SMALL | {"updates": 14}).items()]
    command = ["compare", f"{__name__}:Trade", "--seeds=2", "--workers=1", "--out=c", *flags]
    result = json.loads(cli(*command, "--json")[1])
    assert result["settlement"] == pytest.approx({"a": 2, "b": -2}, abs=0.1)
    worst = [result["arms"][arm]["worst_off"] for arm in ("private", "alone")]
    assert worst == pytest.approx([-1, 0], abs=0.1)
    assert result["arms"]["no_loss"]["score"] is not None
    assert "Worse off: a in 2 of 2 seeds." in cli(*command)[1]


@pytest.mark.parametrize("dp", [{}, {"dp": "sgd", "epsilon": 4}])
def test_under_dp_sgd_no_test_of_the_whole_sample_weighs_the_rest(tmp_path, monkeypatch, dp):
    asked = []
    monkeypatch.setattr("ppmarl.team.signal.mirrors", lambda *x: asked.append(x))
    small = {"updates": 2, "copies": 16, "hidden": [4], "eval_episodes": 2, "scheme": "secagg"}
    ppmarl.train("drone", out=tmp_path, env_args={"rewards": "own"}, network="mlp", **small | dp)
    assert bool(asked) != bool(dp)
