"""The baseline to beat: a short rule that each drone follows from its own observation."""

import numpy as np

from ppmarl.arrays import Array
from ppmarl.envs.drone.core import DISCRETE_MOVES
from ppmarl.envs.drone.rules import DroneRules

_CIRCLING = np.exp(1j * np.radians(60))
_TIE = 0.01  # Metres. Rounding must not decide between two drones on one spot.


def scripted_actions(rules: DroneRules, observations: Array) -> Array:
    """[copies, width] -> one drone's actions.

    It flies to the nearest target in sight that no drone in sight is nearer to; failing that, to
    the nearest that none in sight covers; failing that, it circles towards the centre. It takes a
    user who moves to be one step further on.
    """
    layout, rows = rules.layout, np.arange(len(observations))

    def points(columns: slice) -> Array:
        return (observations[:, columns] * np.float32(rules.side)).view(np.complex64)

    targets, peers = points(layout.targets), points(layout.peers)
    if rules.moving:
        targets += points(layout.velocities)
    if rules.hides:
        targets[observations[:, layout.targets_seen] == 0] = np.nan
        peers[observations[:, layout.peers_seen] == 0] = np.nan
    own = np.abs(targets)
    rival = np.fmin.reduce(np.abs(peers.T[..., None] - targets), axis=0, initial=np.inf)
    inward = rules.side * (0.5 + 0.5j) - points(layout.place)[:, 0]
    velocity = np.exp(1j * np.angle(inward)) * _CIRCLING
    for eligible in (np.isfinite(own) & (rival > rules.coverage_radius), own <= rival + _TIE):
        nearest = targets[rows, np.where(eligible, own, np.inf).argmin(axis=1)]
        velocity = np.where(eligible.any(axis=1), nearest / rules.speed, velocity)
    velocity /= np.maximum(np.abs(velocity), 1)
    if rules.discrete:
        moves: Array = np.abs(velocity[:, None] - DISCRETE_MOVES).argmin(axis=1, keepdims=True)
        return moves
    return np.stack([velocity.real, velocity.imag], axis=1)
