"""BenchMARL's MADDPG experiment, with its loggers, evaluation and checkpoints off."""

import tempfile

import torch
from benchmarl.algorithms import MaddpgConfig
from benchmarl.environments.pettingzoo.common import PettingZooClass
from benchmarl.experiment import Experiment, ExperimentConfig
from benchmarl.experiment.callback import Callback
from benchmarl.models import MlpConfig
from race import Simulator, betas
from tensordict import TensorDict
from torchrl.data import Bounded, Categorical, Composite, Unbounded
from torchrl.envs import EnvBase
from torchrl.envs.utils import ExplorationType, set_exploration_type

current = {}
"""The trial in progress. BenchMARL pickles its task and callbacks, so they cannot hold it."""


class BatchedEnv(EnvBase):
    def __init__(self, world, reward_scale):
        super().__init__(batch_size=[world.copies])
        self.world, self.reward_scale = world, reward_scale
        shape, copies = (world.copies, world.agents), (world.copies,)
        self.group_map = {"agents": [f"agent_{n}" for n in range(world.agents)]}

        def by_agent(**specs):
            return Composite(agents=Composite(**specs, shape=shape), shape=copies)

        self.observation_spec = by_agent(observation=Unbounded((*shape, world.width)))
        self.action_spec = by_agent(action=Bounded(-1, 1, (*shape, world.action_width)))
        self.reward_spec = by_agent(reward=Unbounded((*shape, 1)))
        flag = Categorical(2, (*copies, 1), dtype=torch.bool)
        self.done_spec = Composite(done=flag, terminated=flag, truncated=flag, shape=copies)

    def _pack(self, ended, **arrays):
        flag = torch.full((self.world.copies, 1), ended)
        agents = TensorDict(arrays, (self.world.copies, self.world.agents))
        flags = {"done": flag, "truncated": flag.clone(), "terminated": torch.zeros_like(flag)}
        return TensorDict({"agents": agents, **flags}, self.batch_size)

    def _reset(self, tensordict):
        return self._pack(False, observation=self.world.observe())

    def _step(self, tensordict):
        features, rewards, ended = self.world.step(tensordict["agents", "action"].numpy())
        return self._pack(
            ended, observation=features, reward=self.reward_scale * rewards[..., None]
        )

    def _set_seed(self, seed):
        """The simulator has its seed already."""


class Task(PettingZooClass):
    def get_env_fun(self, num_envs, continuous_actions, seed, device):
        return lambda: BatchedEnv(current["world"], self.config["reward_scale"])

    def supports_continuous_actions(self):
        return True

    def observation_spec(self, env):
        return env.full_observation_spec_unbatched.clone()

    def action_spec(self, env):
        return env.full_action_spec_unbatched

    def info_spec(self, env):
        return None

    def action_mask_spec(self, env):
        return None


class Checks(Callback):
    def on_train_step(self, batch, group):
        current["referee"].check(current["world"].for_referee(self.greedy))

    @torch.no_grad()
    def greedy(self, features):
        agents = TensorDict({"observation": features}, features.shape[:2])
        policy = self.experiment.algorithm.get_policy_for_loss("agents")
        with set_exploration_type(ExplorationType.DETERMINISTIC):
            return policy(TensorDict({"agents": agents}, len(features)))["agents", "action"].numpy()


def train(referee, settings, seed):
    copies, per_turn = settings["copies"], settings["steps_per_turn"]
    current.update(referee=referee, world=Simulator(referee, copies, seed))
    with referee.paused():
        config, algorithm = ExperimentConfig.get_from_yaml(), MaddpgConfig.get_from_yaml()
    model = MlpConfig(settings["hidden"], torch.nn.Linear, torch.nn.ReLU)
    noisy_rows = copies * settings["noise_steps"] // settings["gradient_steps"]
    with tempfile.TemporaryDirectory() as folder:
        vars(config).update(
            loggers=[], create_json=False, evaluation=False, render=False, save_folder=folder,
            max_n_frames=copies * per_turn * 10**6,
            share_policy_params=settings["share_weights"],
            gamma=settings["discount"],
            lr=settings["critic_lr"],
            adam_extra_kwargs={"betas": betas(settings)},
            polyak_tau=settings["target_rate"],
            exploration_eps_init=settings["noise"] + settings["extra_noise"],
            exploration_eps_end=settings["noise"],
            exploration_anneal_frames=noisy_rows,
            off_policy_n_envs_per_worker=copies,
            off_policy_collected_frames_per_batch=copies * per_turn,
            off_policy_n_optimizer_steps=settings["gradient_steps"] * per_turn,
            off_policy_train_batch_size=settings["batch"],
            off_policy_memory_size=settings["memory"],
            off_policy_init_random_frames=copies * settings["warm_up_steps"],
        )  # fmt: skip
        task = Task("race", {"max_cycles": referee.race.steps, **settings})
        experiment = Experiment(task, algorithm, model, seed, config, callbacks=[Checks()])
        for group in experiment.optimizers["agents"]["loss_actor"].param_groups:
            group["lr"] = settings["actor_lr"]  # Its config has one rate for both networks.
        experiment.run()
