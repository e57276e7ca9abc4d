"""BenchMARL's MAPPO experiment, with its loggers, evaluation and checkpoints off."""

import tempfile

import torch
from benchmarl.algorithms import MappoConfig
from benchmarl.environments import VmasTask
from benchmarl.experiment import Experiment, ExperimentConfig
from benchmarl.experiment.callback import Callback
from benchmarl.models import MlpConfig
from tensordict import TensorDict
from torchrl.envs.utils import ExplorationType, set_exploration_type

SETTINGS = {
    "lr": 5e-4,
    "on_policy_n_envs_per_worker": 200,
    "on_policy_collected_frames_per_batch": 20_000,
    "on_policy_n_minibatch_iters": 4,
    "on_policy_minibatch_size": 1000,
}
torch.set_num_threads(1)


class Checks(Callback):
    referee = None  # On the class, since BenchMARL pickles its callbacks.

    def on_train_end(self, training_td, group):
        def act(observations):
            seen = torch.stack(observations, dim=1)
            inputs = TensorDict({group: TensorDict(observation=seen, batch_size=seen.shape[:2])})
            inputs.batch_size = seen.shape[:1]
            with set_exploration_type(ExplorationType.DETERMINISTIC):
                return list(self.experiment.policy(inputs)[group, "action"].unbind(dim=1))

        self.referee.check(self.experiment.total_frames, act)


def train(referee, seed):
    Checks.referee, arguments = referee, dict(referee.race.env_args)
    task = VmasTask[arguments.pop("scenario").upper()].get_from_yaml()
    if not arguments.items() <= task.config.items():
        raise ValueError(f"BenchMARL's task is {task.config}, and the race's is {arguments}")
    config = ExperimentConfig.get_from_yaml()
    with tempfile.TemporaryDirectory() as folder:
        quiet = {"loggers": [], "create_json": False, "evaluation": False, "save_folder": folder}
        vars(config).update(quiet | SETTINGS)
        algorithm, model = MappoConfig.get_from_yaml(), MlpConfig.get_from_yaml()
        Experiment(task, algorithm, model, seed, config, callbacks=[Checks()]).run()
