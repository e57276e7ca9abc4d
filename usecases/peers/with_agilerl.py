"""AgileRL's MADDPG and replay buffer, in a bare loop with no population or logging."""

import itertools

import numpy as np
import torch
from agilerl.algorithms import MADDPG
from agilerl.components.data import MultiAgentTransition, transition_to_tensordict
from agilerl.components.replay_buffer import ReplayBuffer
from agilerl.modules.dummy import DummyEvolvable
from gymnasium.spaces import Box
from race import Simulator, betas
from torch import nn

from ppmarl.nn.networks import mlp


class Actor(nn.Module):
    def __init__(self, inputs, hidden, outputs):
        super().__init__()
        self.layers = mlp(inputs, hidden, outputs)

    def forward(self, features):
        return self.layers(features).tanh()

    def rescale_output_action(self, action):
        return action


class Critic(nn.Module):
    def __init__(self, inputs, hidden):
        super().__init__()
        self.layers = mlp(inputs, hidden, 1)

    def forward(self, features, actions):
        return self.layers(torch.cat([*features.values(), actions], dim=1))


def make_maddpg(world, names, settings):
    hidden, networks = settings["hidden"], range(1 if settings["share_weights"] else len(names))
    joint = world.agents * (world.width + world.action_width)
    return MADDPG(
        [Box(-np.inf, np.inf, (world.width,))] * len(names),
        [Box(-1, 1, (world.action_width,))] * len(names),
        names,
        O_U_noise=False,
        vect_noise_dim=world.copies,
        batch_size=settings["batch"],
        lr_actor=settings["actor_lr"],
        lr_critic=settings["critic_lr"],
        gamma=settings["discount"],
        tau=settings["target_rate"],
        actor_networks=[
            DummyEvolvable("cpu", Actor(world.width, hidden, world.action_width)) for _ in networks
        ],
        critic_networks=[DummyEvolvable("cpu", Critic(joint, hidden)) for _ in networks],
    )


def train(referee, settings, seed):
    torch.manual_seed(seed)
    world = Simulator(referee, settings["copies"], seed)
    # Agents whose names differ only after an underscore share their networks.
    names = [f"agent{'_' * settings['share_weights']}{n}" for n in range(world.agents)]
    maddpg, memory = make_maddpg(world, names, settings), ReplayBuffer(settings["memory"])

    for wrapper in (maddpg.actor_optimizers, maddpg.critic_optimizers):
        for optimiser in wrapper.optimizer.values():  # AgileRL has no argument for these.
            for group in optimiser.param_groups:
                group["betas"] = betas(settings)

    def by_name(array):
        return dict(zip(names, array.swapaxes(0, 1), strict=True))

    def act(features, noise):
        for level in maddpg.expl_noise.values():
            level.fill_(noise)
        actions = maddpg.get_action(by_name(features))[0]
        return np.stack([actions[name] for name in names], axis=1)

    @torch.no_grad()
    def greedy(features):
        seen = by_name(torch.from_numpy(features))
        return np.stack([maddpg.actors[maddpg.get_network_id(x)](seen[x]) for x in names], axis=1)

    learnt = 0
    for turn in itertools.count():
        features = world.observe()
        left = max(1 - learnt / settings["noise_steps"], 0)
        actions = act(features, settings["noise"] + settings["extra_noise"] * left)
        following, rewards, _ = world.step(actions)
        columns = {
            "obs": features, "action": actions, "next_obs": following,
            "reward": rewards * settings["reward_scale"], "done": np.zeros_like(rewards),
        }  # fmt: skip
        rows = MultiAgentTransition(**{key: by_name(x) for key, x in columns.items()})
        rows = transition_to_tensordict(rows)
        rows.batch_size = torch.Size([world.copies])
        memory.add(rows)
        if turn >= settings["warm_up_steps"]:
            for _ in range(settings["gradient_steps"]):
                maddpg.learn(memory.sample(settings["batch"]))
                learnt += 1
                referee.check(world.for_referee(greedy))
