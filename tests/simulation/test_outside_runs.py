"""Whole runs on outside simulators."""

import json
import os
import re
import signal
from functools import partial

import numpy as np
import pytest
import torch
from conftest import OPEN, ROOT, python, tiny_flags
from gymnasium import spaces
from toy_simulators import Cues, Dial, one_a_process, replacing

import ppmarl
from ppmarl.errors import TaskError

LEARN = OPEN | {"algo": "ppmarl", "rows": 256, "hidden": (32,), "discount": 0, "updates": 60}


def test_a_mixed_action_learns_both_its_parts(train):
    def show(env):
        env.cue = getattr(env, "next_cue", 0)
        env.next_cue = env.rng.integers(2)
        return np.array([0, env.next_cue], np.float32)

    def pay(env):
        action = env.actions["a"]
        return {"a": float(action["pick"] == env.cue) - abs(action["push"][0] - 2 * env.cue - 1)}

    action = spaces.Dict(pick=spaces.Discrete(2), push=spaces.Box(0, 4, (1,)))
    env = partial(Dial, names="a", action=action, show=show, edit=replacing(1, pay))
    policy = train(env, **LEARN | {"updates": 150, "decay_updates": 150}).policy
    for cue in (0, 1):
        chosen = policy({"a": [0, cue]})["a"]
        assert (chosen["pick"], chosen["push"][0]) == (cue, pytest.approx(2 * cue + 1, abs=0.4))


def test_a_batched_simulator_learns_and_resumes_on_new_episodes(train, tmp_path):
    firsts = []

    class Noting(Cues):
        def step(self, actions):
            if len(self.cue) == 64:
                firsts.append(self.cue.tobytes())
            return super().step(actions)

    settings = LEARN | {"copies": 64, "teams": [["a", "b"]], "out": tmp_path}
    assert train(Noting, **settings).summary["score"] == 2.5
    first = firsts[0]
    firsts.clear()
    train(Noting, **settings | {"updates": 61, "resume": True})
    assert first not in firsts


def test_the_manuals_batched_simulator_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    [code] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/simulators.md").read_text(), re.S)
    names = {}
    exec(code.replace("100_000", "30_000"), names)
    assert names["run"].summary["score"] > -8  # Standing still scores 20 √(2/π), about −16.


def test_workers_train_the_same_weights(train):
    here, apart = (train(Dial, workers=n, **OPEN).policy.actors["a"] for n in (1, 2))
    torch.testing.assert_close(apart.state_dict(), here.state_dict(), rtol=0, atol=0)


def test_a_dead_worker_leaves_a_checkpoint_that_resumes(train, tmp_path):
    fuse = tmp_path / "fuse"

    def edit(env, results):
        if fuse.exists():
            os.kill(os.getpid(), signal.SIGKILL)
        return results

    env = partial(Dial, edit=edit)
    settings = OPEN | {"out": tmp_path / "run", "checkpoint_every": 1, "updates": 5}
    with pytest.raises(TaskError, match=r"worker 0 .* died"):
        train(env, workers=2, progress=lambda x: x.update == 3 and fuse.touch(), **settings)
    fuse.unlink()
    updates = []
    train(env, resume=True, workers=1, progress=lambda x: updates.append(x.update), **settings)
    assert updates == [4, 5]


def test_a_shared_simulator_scores_right_in_the_middle_of_training(train):
    summary = train(one_a_process("shares"), copies=2, eval_every=1).summary
    assert summary["score"] == summary["best"]["score"] == 5


def test_nothing_that_a_simulator_prints_reaches_the_json(tmp_path):
    flags = "--updates=1", "--workers=2", "--json", f"--out={tmp_path}", *tiny_flags(**OPEN)
    done = python("-m", "ppmarl", "train", "toy_simulators:loud", *flags)
    assert json.loads(done.stdout)["score"] == 5
    assert "from C" in done.stderr


def test_the_statement_owns_up_to_narrow_seeds(train):
    class Narrow(Dial):
        def start(self, seed):
            super().start(np.int32(seed or 0))

    def warned(env):
        return any("seeds of only 31 bits" in gap for gap in train(env).summary["not_covered"])

    assert (warned(Narrow), warned(Dial)) == (True, False)


def test_own_networks_get_every_pixel_and_recorders_take_either_policy(train, tmp_path):
    space = spaces.Box(0, 255, (130, 130, 1), np.uint8)
    picture = space.sample()
    env = partial(Dial, seen=space, show=lambda _: picture)
    small = train(env, **OPEN).policy
    whole = train(env, actor_module=torch.nn.Linear, **OPEN).policy
    assert [x.actor("a").spec.feature_width for x in (small, whole)] == [21 * 21, 130 * 130]
    for policy in (small, whole):
        recorder = ppmarl.Recorder("a", space, spaces.Discrete(2), policy=policy, exploration=0)
        assert recorder.act(picture) == policy({"a": picture})["a"]


def test_logs_take_dict_actions(train, tmp_path):
    seen, action = spaces.Box(0, 1, (1,)), spaces.Dict(a=spaces.Discrete(3), b=spaces.Box(0, 1))
    recorder = ppmarl.Recorder("a", seen, action, seed=0)
    for step in range(300):
        chosen = recorder.act([0.5])
        recorder.record(step, [0.5], chosen, float(chosen["a"] == 2), [0.5], terminated=True)
    recorder.save(tmp_path / "logs")
    run = train("logs", env_args={"folder": str(tmp_path / "logs")}, **LEARN)
    assert run.policy({"a": [0.5]})["a"]["a"] == 2
