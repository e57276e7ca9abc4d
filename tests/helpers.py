"""What several test files share, beside the tiny runs and fixtures of conftest.py."""

import json
import time
from pathlib import Path

import numpy as np
import torch
import toy_envs
from gymnasium import spaces
from msgspec.structs import replace
from safetensors.numpy import load_file

import ppmarl
from ppmarl.envs import drone
from ppmarl.federation.defaults import Timing
from ppmarl.protocol.wire import read_frame
from ppmarl.runs.folder import RunFolder

FIVE = {"env_args": {"drones": 5}, "network": "mlp"}
BOX = spaces.Box(-1, 1, (1,))
BRISK = Timing(deadline=2, patience=60)


def weights(agents):
    networks = [x for agent in agents for x in (agent.learner.q, agent.learner.policy)]
    return torch.cat([network.weights for network in networks])


def sent(driver, kind):
    return [
        (x.recipient, read_frame(x.sender, x.data).message) for x in driver.seen if x.kind == kind
    ]


def altering(party, kinds, change, recipient=None):
    send = party.send

    def altered(to, message):
        chosen = isinstance(message, kinds) and recipient in (None, to)
        send(to, change(message) if chosen else message)

    party.send = altered


def corrupt(reply):
    data, at = reply.ciphertext, len(reply.ciphertext) // 4
    return replace(reply, ciphertext=data[:at] + bytes(8) + data[at + 8 :])


def statement(path):
    return " ".join((path / "privacy.txt").read_text().split())


def spy(thing, method, log):
    original = getattr(thing, method)

    def recording(*arguments):
        log.append(arguments)
        return original(*arguments)

    setattr(thing, method, recording)
    return log


def write_day(path, day=18, vehicles=30, latitude=30.0):
    """A fleet that drives from 06:00 to 09:00, and one fix at (0, 0)."""
    rng, lines = np.random.default_rng(day), ["bus,time,lat,lon", f"0,2015-03-{day} 05:00,0,0"]
    for vehicle in range(vehicles):
        for minute in range(360, 540, 15):
            north, east = rng.normal(0, 0.015, 2)
            time = f"2015-03-{day} {minute // 60}:{minute % 60:02}"
            lines.append(f"{vehicle},{time},{latitude + north:.5f},{east - 97:.5f}")
    path.write_text("\n".join(lines))
    return path


def stored_arrays(path):
    return {
        f"{file.relative_to(path)}:{name}": array.tobytes()
        for file in path.glob("*/*.safetensors")
        for name, array in load_file(file).items()
    }


def write_logs(folder, steps=300, policy=None):
    """One recorder writes its steps backwards, so only the ids can align them."""
    env, rows = toy_envs.Favour(), {"a": [], "b": []}
    recorders = {
        x: ppmarl.Recorder(
            x, env.observation_space(x), env.action_space(x), seed=n, policy=policy, exploration=0
        )
        for n, x in enumerate(rows)
    }
    env.agents = []
    for step in range(steps):
        if not env.agents:
            seen, _ = env.reset(seed=step)
        actions = {x: recorders[x].act(seen[x]) for x in rows}
        following, rewards, terminated, truncated, _ = env.step(actions)
        for x, own in rows.items():
            own.append(
                (
                    10 * step,
                    seen[x],
                    actions[x],
                    rewards[x],
                    following[x],
                    terminated[x],
                    truncated[x],
                )
            )
        seen = following
    for agent, own in (("a", rows["a"]), ("b", rows["b"][::-1])):
        for row in own:
            recorders[agent].record(*row)
        recorders[agent].save(folder)
    return recorders, rows


def write_uniform_logs(
    folder, names="abc", first=0, steps=40, action=BOX, pay=lambda seen, x: seen * x
):
    rng = np.random.default_rng(first)
    for name in names:
        recorder = ppmarl.Recorder(name, BOX, action, seed=rng.integers(99))
        for step in range(first, first + steps):
            chosen = recorder.act(seen := rng.uniform(-1, 1, 1).astype(np.float32))
            recorder.record(step, seen, chosen, float(pay(seen, chosen)[0]), seen, step % 2 == 1)
        recorder.save(folder)
    return {"folder": str(folder)}


def stored_rewards(path):
    folder = RunFolder(path)
    state = folder.read_checkpoint("agent_0", folder.read_manifest().checkpoint.update, None)
    return state["learner"]["memory"]["reward"]


def read(path):
    return json.loads(Path(path).read_text())


def flat(actions):
    return np.concatenate([np.ravel(each[name]) for each in actions for name in sorted(each)])


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def assert_keeps_guarantees(summary, stored):
    def budgets(result):
        return {(x["epsilon"], x["delta"]) for x in result["privacy"] if x["epsilon"]}

    assert budgets(summary) == budgets(stored)


def wait_until(condition):
    give_up = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < give_up
        time.sleep(0.05)


def start_all(parties):
    for name in parties.jobs:
        parties.start(name)


def without_a_world(parties, source, env, arguments):
    job = parties.jobs["coordinator"]
    parties.jobs["coordinator"] = type(job)(job.func, job.args[0], source, **job.keywords)
    del parties.jobs["world"]
    for index, name in enumerate(parties.agents):
        parties.jobs[name].keywords.update(world=None, env=env, env_args=arguments(index))
    start_all(parties)


def write_drone_logs(folder, first_step_of_the_last=0):
    rng, env = np.random.default_rng(0), drone.parallel_env()
    for index, name in enumerate(env.possible_agents):
        spaces = env.observation_space(name), env.action_space(name)
        seen = rng.uniform(-1, 1, (101, *spaces[0].shape)).astype(np.float32)
        recorder = ppmarl.Recorder(name, *spaces)
        for step in range(100):
            action, reward = rng.uniform(-1, 1, 2).astype(np.float32), rng.uniform()
            row = seen[step], action, reward, seen[step + 1], False, step % 10 == 9
            recorder.record(step + first_step_of_the_last * (index == 2), *row)
        recorder.save(folder / str(index))
