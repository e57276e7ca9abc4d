"""The score to aim at: drones that see everything and fly straight to agreed targets."""

import itertools

import numpy as np

from ppmarl.arrays import Array
from ppmarl.envs.drone.core import fly, target_gaps
from ppmarl.envs.drone.rules import DroneRules

_MOST_TO_ENUMERATE = 5
_PAPERS = DroneRules()


def has_oracle(rules: DroneRules) -> bool:
    """Flying straight is no standard where users move or energy counts."""
    return not (rules.moving or rules.battery or rules.price)


def oracle_scores(drones: Array, targets: Array, rules: DroneRules = _PAPERS) -> Array:
    """Each copy's score under its best assignment: [drones, copies], [targets, copies] -> [copies].

    Up to five drones and targets, every assignment is flown. Past that it flies the one whose
    drones arrive soonest in total, which ignores targets that a drone covers in passing.
    """
    spare = max(len(drones) - len(targets), 0)
    choices = len(targets) + spare
    if choices <= _MOST_TO_ENUMERATE:
        assignments = [
            np.broadcast_to(np.array(order)[:, None], drones.shape)
            for order in itertools.permutations(range(choices), len(drones))
        ]
    else:
        assignments = [_soonest_assignment(rules, drones, targets)]
    best: Array = np.max([_flown(rules, drones, targets, order) for order in assignments], axis=0)
    return best


def _flown(rules: DroneRules, drones: Array, targets: Array, assignment: Array) -> Array:
    """A drone whose assignment names no target stays where it is."""
    named = np.take_along_axis(targets, np.minimum(assignment, len(targets) - 1), axis=0)
    goals = np.where(assignment < len(targets), named, drones)
    score = np.zeros(drones.shape[1])
    for _ in range(rules.episode_steps):
        drones = fly(rules, drones, (goals - drones) / rules.speed)
        score += (target_gaps(drones, targets) <= rules.coverage_radius).sum(axis=0)
    return score


def _soonest_assignment(rules: DroneRules, drones: Array, targets: Array) -> Array:
    from scipy.optimize import linear_sum_assignment

    to_fly = np.abs(drones[:, None] - targets) - rules.coverage_radius
    arrival = np.maximum(np.ceil(to_fly / rules.speed), 1)
    assignment = np.full(drones.shape, len(targets))
    for copy in range(drones.shape[1]):
        assigned, goals = linear_sum_assignment(arrival[..., copy])
        assignment[assigned, copy] = goals
    return assignment
