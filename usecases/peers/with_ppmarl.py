"""ppmarl on its defaults. Every party is on the clock, and so is making the keys."""

import torch

from ppmarl.bench.training import warm_driver

torch.set_num_threads(1)


def make_parties(race, seed, **settings):
    given = {"env_args": race.env_args, "shared_reward": race.shared_reward, "steps": race.steps}
    return warm_driver(race.env, seed=seed, **given | settings)


def train(referee, seed):
    parties = make_parties(referee.race, seed)
    world = parties.world

    def act(observations):
        return [x.learner.actor(seen) for x, seen in zip(parties.agents, observations, strict=True)]

    while True:
        before = world.episodes
        parties.advance()
        if referee.race.greedy:
            referee.check(world.steps, act)
        else:
            referee.played(world.steps, world.episodes - before, world.latest_score or 0)
