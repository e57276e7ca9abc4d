"""ppmarl's encrypted training. Making the keys is on the clock."""

import itertools

import torch

from ppmarl.runs.parties import Parties
from ppmarl.runs.planning import make_plan


def train(referee, settings, seed):
    race = referee.race
    settings = {"network": "mlp"} | settings
    plan = make_plan(race.env, {"env_args": race.env_args, "seed": seed, **settings})
    driver = Parties.on_trial(plan, seed)

    @torch.no_grad()
    def act(observations):
        pairs = zip(driver.agents, observations, strict=True)
        return [agent.learner.actor(torch.from_numpy(seen)).numpy() for agent, seen in pairs]

    driver.set_up()
    driver.collect(plan.warm_up_steps)
    for update in itertools.count(1):
        driver.collect(plan.session.config.run.steps_per_update)
        driver.exchange(update)
        referee.check(act)
