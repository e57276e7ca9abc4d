"""Each drone logs its own flights; the team then trains on the logs, with no simulator."""

import tempfile

import ppmarl

env = ppmarl.envs.drone.parallel_env(targets=1)  # Stands in for the field.
recorders = {
    agent: ppmarl.Recorder(agent, env.observation_space(agent), env.action_space(agent))
    for agent in env.possible_agents
}
step_id = 0
for episode in range(1500):
    seen, _ = env.reset(seed=episode)
    while env.agents:
        actions = {agent: recorders[agent].act(seen[agent]) for agent in env.agents}
        following, rewards, terminated, truncated, _ = env.step(actions)
        for agent, action in actions.items():
            outcome = (rewards[agent], following[agent], terminated[agent], truncated[agent])
            recorders[agent].record(step_id, seen[agent], action, *outcome)
        seen, step_id = following, step_id + 1

with tempfile.TemporaryDirectory() as folder:
    for recorder in recorders.values():
        recorder.save(folder)
    # With no simulator to correct the critics, a short horizon keeps their errors from growing.
    settings = {"discount": 0.3, "target_rate": 1, "updates": 80, "decay_updates": 80}
    # Random play seldom comes near the target, so the steps must be bold.
    settings |= {"optimiser": "soap", "adam_betas": (0.5, 0.9), "critic_init_scale": 0.2}
    settings |= {"actor_lr": 0.01, "critic_lr": 0.015, "actor_every": 2}
    run = ppmarl.train("logs", env_args={"folder": folder}, **settings)
print("Score:", ppmarl.evaluate(run.path, env="drone", env_args={"targets": 1})["score"])
