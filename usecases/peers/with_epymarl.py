"""EPyMARL's MAPPO on its shipped settings, from `src` of a checkout that is on the path."""

import logging
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import torch
import yaml

sys.modules["smaclite"] = Mock()  # It imports this simulator whatever the task.
import run as epymarl  # noqa: E402

LONGEST_EPISODE = {"lbforaging": 50, "rware": 500}
torch.set_num_threads(1)


def train(referee, seed):
    key, config = referee.race.env_args["id"], {"seed": seed, "device": "cpu"}
    for name in ("default", "envs/gymma", "algs/mappo"):
        config |= yaml.safe_load(
            (Path(epymarl.__file__).parent / f"config/{name}.yaml").read_text()
        )
    limit = LONGEST_EPISODE[key.partition(":")[0]]
    config["env_args"] |= {"key": key, "time_limit": limit, "seed": 1000 * seed}
    np.random.seed(seed)
    torch.manual_seed(seed)

    class Runner(epymarl.r_REGISTRY[config["runner"]]):
        def run(self, test_mode=False):
            if test_mode:  # Its policy samples in tests too, so they would add nothing.
                return None
            batch = super().run()
            mean = float(batch["reward"].sum()) / batch.batch_size / referee.race.agents
            referee.played(self.t_env, batch.batch_size, mean)
            return batch

    epymarl.r_REGISTRY[config["runner"]] = Runner
    arguments = SimpleNamespace(**config | {"use_cuda": False})
    epymarl.run_sequential(arguments, epymarl.Logger(logging.getLogger("epymarl")))
