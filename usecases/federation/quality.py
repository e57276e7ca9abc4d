"""The gain that drones estimate from their logs, beside the score that the simulator gives."""

import tempfile
from pathlib import Path

import numpy as np

import ppmarl
from ppmarl.runs.folder import RunFolder
from ppmarl.runs.status import log_gains
from ppmarl.simulation.logs import read_logs, write_log

EPISODES, UPDATES = 1500, (1, 5, 20, 80)
SETTINGS = {
    "discount": 0.3, "target_rate": 1, "decay_updates": 80, "optimiser": "soap",
    "adam_betas": (0.5, 0.9), "critic_init_scale": 0.2, "actor_lr": 0.01, "critic_lr": 0.015,
    "actor_every": 2, "eval_episodes": 1000, "scheme": "none", "dp": "none",
}  # fmt: skip


def log_random_flights(folder):
    env, step = ppmarl.envs.drone.parallel_env(), 0
    recorders = {
        x: ppmarl.Recorder(x, env.observation_space(x), env.action_space(x), seed=n)
        for n, x in enumerate(env.possible_agents)
    }
    for episode in range(EPISODES):
        seen, _ = env.reset(seed=episode)
        while env.agents:
            actions = {x: recorders[x].act(seen[x]) for x in env.agents}
            following, rewards, ended, cut, _ = env.step(actions)
            for x, action in actions.items():
                recorders[x].record(
                    step, seen[x], action, rewards[x], following[x], ended[x], cut[x]
                )
            seen, step = following, step + 1
    for recorder in recorders.values():
        recorder.save(folder)


def shuffle_actions(source, folder):
    """The control: these actions caused nothing, so no policy can gain from them."""
    folder.mkdir()
    for n, (agent, log) in enumerate(read_logs(source).items()):
        shuffled = np.random.default_rng(n).permutation(log.action)
        write_log(folder / f"{n}.safetensors", agent, log._replace(action=shuffled))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as root:
        real, shuffled = Path(root, "real"), Path(root, "shuffled")
        log_random_flights(real)
        shuffle_actions(real, shuffled)
        for logs in (real, shuffled):
            out = logs.with_suffix(".run")
            for updates in UPDATES:
                given = {"env_args": {"folder": logs}, "updates": updates}
                ppmarl.train("logs", out=out, resume=True, **SETTINGS, **given)
                score = ppmarl.evaluate(out, env="drone")["score"]
                print(logs.name, updates, f"{score:.2f}", log_gains(RunFolder(out)), flush=True)
