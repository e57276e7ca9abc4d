"""JaxMARL's IPPO, unchanged, from `baselines/IPPO` of a checkout that is on the path."""

import itertools
from pathlib import Path

import ippo_ff_mpe
import jax
from omegaconf import OmegaConf

SETTINGS = {"NUM_ENVS": 64, "LR": 2e-3, "GAMMA": 0.9}


def train(referee, seed):
    shipped = OmegaConf.load(Path(ippo_ff_mpe.__file__).parent / "config/ippo_ff_mpe.yaml")
    config, updates = OmegaConf.to_container(shipped) | SETTINGS, itertools.count(1)
    steps = config["NUM_ENVS"] * config["NUM_STEPS"]

    def log(metric):
        # Until every copy has ended an episode, its log averages in returns of zero.
        if (update := next(updates)) > 1:
            ended = round(float(metric["returned_episode"]) * steps)
            mean = float(metric["returned_episode_returns"]) / referee.race.agents
            referee.played(update * steps, ended, mean)

    ippo_ff_mpe.wandb.log = log
    jax.block_until_ready(jax.jit(ippo_ff_mpe.make_train(config))(jax.random.PRNGKey(seed)))
