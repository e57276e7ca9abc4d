"""What can be checked of `device` without a GPU: no update makes a tensor on torch's default.

With that default set to `meta`, such a tensor raises as soon as it meets the run's own.
"""

import pytest
import torch
from conftest import TINY
from toy_simulators import Cues

from ppmarl.runs.algorithms import BUILT_IN, settings_for
from ppmarl.runs.parties import Parties
from ppmarl.runs.planning import make_plan

DISCRETE = {"env_args": {"discrete": True}}
RUNS = [
    *(("drone", algo, DISCRETE | {"network": x}) for algo in BUILT_IN for x in ("mlp", "sets")),
    ("drone", "ppmarl", {"network": "pairwise", "critic": "quadratic"}),
    ("drone", "ppmarl", {"network": "sets", "env_args": {"observation_range": 300}}),
    ("drone", "ppmarl", {"dp": "sgd", "sample_episodes": 8, "memory_episodes": 16}),
    ("drone", "ppo", {"recurrent": True}),
    ("iov", "ppmarl", {}),
    (Cues, "ppo", {}),
]


def make_parties(env, algo, given):
    small = {key: x for key, x in TINY.items() if env == "drone" or key != "network"}
    parties = Parties.on_trial(make_plan(env, settings_for(algo, small, BUILT_IN) | given))
    parties.set_up()
    return parties


def train_by_default_on_meta(parties):
    with torch.device("meta"):
        parties.collect(parties.plan.warm_up_steps)
        parties.advance()
        parties.advance()


@pytest.mark.parametrize(("env", "algo", "given"), RUNS)
def test_an_update_keeps_to_the_runs_device(env, algo, given):
    parties = make_parties(env, algo, given)
    train_by_default_on_meta(parties)
    assert {x.learner.policy.weights.device.type for x in parties.agents} == {"cpu"}


def test_a_stray_tensor_would_be_noticed():
    class Stray(torch.nn.Linear):
        def forward(self, features):
            return super().forward(features) + torch.zeros(self.out_features)

    with pytest.raises(RuntimeError, match="meta"):
        train_by_default_on_meta(make_parties("drone", "ppo", {"actor_module": Stray}))
