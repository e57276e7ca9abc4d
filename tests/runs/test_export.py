"""An exported policy that was scored on sampled actions samples them too."""

import numpy as np
import onnxruntime
import pytest
import toy_envs
from gymnasium import spaces
from scipy import stats

import ppmarl
from ppmarl.runs.folder import RunFolder

ROWS = 4000


class Dial(toy_envs.Toy):
    def action_space(self, agent):
        return spaces.Tuple([spaces.Box(-1, 1, (1,)), spaces.Discrete(3, start=1)])

    def pay(self, agent, action):
        return 0.0


@pytest.mark.parametrize(("env", "recurrent"), [(toy_envs.Masked, True), (Dial, False)])
def test_models_draw_as_the_policy_does_and_apart_from_each_other(tmp_path, env, recurrent):
    settings = {"updates": 1, "copies": 4, "hidden": [4], "eval_episodes": 2, "algo": "ippo"}
    folder = RunFolder(ppmarl.train(env, out=tmp_path, recurrent=recurrent, **settings).path)
    for party in ("agent_0", "agent_1"):
        stored = folder.read_policy(party)
        biases = [x for name, x in stored["weights"].items() if name.endswith("bias")]
        biases[-1] += np.linspace(-1, 1, len(biases[-1]), dtype=np.float32)
        folder.write_policy(party, stored | {"sampled": True})
    policy, drawn = ppmarl.load_policy(tmp_path), {}
    policy.reset(0)
    onnxruntime.set_seed(1)
    for name, file in ppmarl.export(tmp_path).items():
        actor, session = policy.actor(name), onnxruntime.InferenceSession(file)
        rows = np.ones((ROWS, actor.spec.observation_width), np.float32)
        rows[:, -2] = 0
        given = {"observation": rows, "state": np.zeros((ROWS, actor.state_size), np.float32)}
        given = {x.name: given[x.name] for x in session.get_inputs()}
        first, second = (session.run(["action"], given)[0] for _ in range(2))
        expected, drawn[name] = policy.act({name: rows})[name], first[:, -1]
        np.testing.assert_allclose(first[:, :-1], expected[:, :-1], atol=1e-5)
        (ours, counts), (theirs, due) = (
            np.unique(x[:, -1], return_counts=True) for x in (first, expected)
        )
        assert len(ours) > 1 and 2 not in ours and list(ours) == list(theirs)
        assert stats.chi2_contingency([counts, due]).pvalue > 1e-4 > stats.chisquare(due).pvalue
        assert (first != second).any()
    assert stats.chi2_contingency(stats.contingency.crosstab(*drawn.values()).count).pvalue > 1e-4
