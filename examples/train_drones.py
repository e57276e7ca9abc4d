"""Train three drones under encryption, then fly one episode with the saved policy."""

import ppmarl

run = ppmarl.train(ppmarl.envs.drone.parallel_env, seed=0)
score, script = run.summary["score"], run.summary["baselines"]["script"]
print(
    f"Score {score:.1f}; the script's is {script:.1f}, and the oracle's {run.summary['oracle']:.1f}"
)
print(run.statement.text())

policy = ppmarl.load_policy(run.path)
env = ppmarl.envs.drone.parallel_env()
observations, _ = env.reset(seed=1)
while env.agents:
    observations, _, _, _, infos = env.step(policy(observations))
    print("Targets covered:", infos["drone_0"]["covered"])
