"""One MADDPG update at batch 1,024 on simple_spread, in ppmarl and in AgileRL, taking turns.

Run it where both are installed: pip install torch==2.13.0 agilerl==2.58.0 peft mpe2 .
"""

import itertools

import torch
from agilerl.algorithms import MADDPG
from mpe2 import simple_spread_v4
from tensordict import TensorDict

from ppmarl.bench.timing import median_ms
from ppmarl.bench.training import warm_driver

ROWS, ARGUMENTS = 1024, {"continuous_actions": True}
torch.set_num_threads(1)

env = simple_spread_v4.parallel_env(**ARGUMENTS)
agents = env.possible_agents
# Layers of 64 units, as ours are. AgileRL needs both an encoder and a head.
layer = {"hidden_size": [64], "layer_norm": False}
theirs = MADDPG(
    [env.observation_space(agent) for agent in agents],
    [env.action_space(agent) for agent in agents],
    agents,
    batch_size=ROWS,
    net_config={"latent_dim": 64, "encoder_config": layer, "head_config": layer},
)
widths = {"obs": 18, "action": 5, "reward": 1, "next_obs": 18}
columns = {key: {agent: torch.rand(ROWS, n) for agent in agents} for key, n in widths.items()}
batch = TensorDict(columns | {"done": dict.fromkeys(agents, torch.zeros(ROWS, 1))}, [ROWS])

ours = warm_driver(
    "mpe2.simple_spread_v4:parallel_env",
    env_args=ARGUMENTS,
    algo="maddpg",
    rows=ROWS,
    local_steps=1,
)
rounds = itertools.count(1)
rivals = {"ppmarl": lambda: ours.exchange(next(rounds)), "AgileRL": lambda: theirs.learn(batch)}
for name, ms in median_ms(rivals, 101).items():
    print(f"{name}: {ms:.1f} ms")
