"""Inference attacks: learn from one view to the truth, then predict on held-out episodes."""

import math
from collections.abc import Callable

import numpy as np
import torch
from scipy.spatial import KDTree

from ppmarl.arrays import Array
from ppmarl.nn.networks import mlp
from ppmarl.nn.trainable import Trainable
from ppmarl.privacy.accounting import Mechanism
from ppmarl.privacy.releases import blur_release

Attack = Callable[[Array, Array, Array], Array]
"""(known views, their truths, held-out views), all standardised -> predictions."""
_VALIDATION_SHARE = 0.15
_NEIGHBOURS, _MOST_NEIGHBOUR_FEATURES = 25, 16
_NETWORK_STEPS, _NETWORK_BATCH, _CHECK_EVERY = 600, 256, 50
_DIFFERENCED_ROWS = 500


def rmse(guess: Array, truth: Array) -> float:
    return math.sqrt(np.mean(np.square(guess - truth, dtype=float)))


def ridge(views: Array, truths: Array, held_out: Array) -> Array:
    split = int(len(views) * _VALIDATION_SHARE)

    def fit(rows: slice, penalty: float) -> Array:
        gram = views[rows].T @ views[rows] + penalty * np.eye(views.shape[1])
        return np.linalg.solve(gram, views[rows].T @ truths[rows])

    def validation_error(penalty: float) -> float:
        return rmse(views[:split] @ fit(slice(split, None), penalty), truths[:split])

    predictions: Array = held_out @ fit(
        slice(None), min(np.logspace(-3, 7, 6), key=validation_error)
    )
    return predictions


def nearest_neighbours(views: Array, truths: Array, held_out: Array) -> Array:
    directions = np.linalg.eigh(views.T @ views)[1][:, -_MOST_NEIGHBOUR_FEATURES:]
    count = min(_NEIGHBOURS, len(views))
    _, nearest = KDTree(views @ directions).query(
        held_out @ directions, [*range(1, count + 1)], eps=1
    )
    predictions: Array = truths[nearest].mean(axis=1)
    return predictions


def neural_network(views: Array, truths: Array, held_out: Array) -> Array:
    """Stopped where it does best on a part of the known rows."""
    known, goals, unknown = (
        torch.tensor(x, dtype=torch.float32) for x in (views, truths, held_out)
    )
    split = max(int(len(known) * _VALIDATION_SHARE), 1)
    network = Trainable(mlp(known.shape[1], (96, 96), goals.shape[1]), "cpu")
    checks = []
    for step in range(1, _NETWORK_STEPS + 1):
        rows = torch.randint(split, len(known), (_NETWORK_BATCH,))
        rate = 1e-2 * (1.02 - step / _NETWORK_STEPS)
        network.step((network.forward(known[rows]) - goals[rows]).square(), rate)
        if step % _CHECK_EVERY == 0:
            with torch.no_grad():
                error = (network.module(known[:split]) - goals[:split]).square().mean().item()
                checks.append((error, network.module(unknown).numpy()))
    predictions: Array = min(checks, key=lambda check: check[0])[1]
    return predictions


ATTACKS: dict[str, Attack] = {
    "ridge regression": ridge,
    "nearest neighbours": nearest_neighbours,
    "neural network": neural_network,
}


def strongest_attack(
    views: Array, truths: Array, held_out_views: Array, held_out_truths: Array
) -> tuple[str, Array]:
    """The attack that errs least on the held-out rows, and its predictions."""
    centre, size = truths.mean(axis=0), max(float(truths.std()), 1e-12)
    varies = views.std(axis=0) > 0
    if not varies.any():
        return "none: it receives nothing", np.broadcast_to(centre, held_out_truths.shape)
    views, held_out_views = views[:, varies].astype(float), held_out_views[:, varies]
    known, unknown = ((x - views.mean(axis=0)) / views.std(axis=0) for x in (views, held_out_views))
    guesses = {
        name: centre + size * attack(known, (truths - centre) / size, unknown)
        for name, attack in ATTACKS.items()
    }
    return min(guesses.items(), key=lambda guess: rmse(guess[1], held_out_truths))


def difference_losses(
    squared_errors: Array, mechanisms: dict[str, Mechanism | None]
) -> dict[str, Array]:
    """Recover a row's squared TD error from two released losses, with and without that row.

    This grants the coordinator the choice of rows, which the paper gives it and ppmarl does not.
    """
    rows, loss = len(squared_errors), squared_errors.mean(dtype=float)
    targets = squared_errors[:_DIFFERENCED_ROWS]
    guesses = {"truth": targets}
    for name, mechanism in mechanisms.items():
        released = np.array([[loss, loss - target / rows] for target in targets.tolist()])
        if mechanism:
            released = np.array(
                [[blur_release(x[None], mechanism, rows)[0] for x in pair] for pair in released]
            )
        estimates = rows * (released[:, 0] - released[:, 1])
        # The best linear guess shrinks a noisy estimate towards the mean.
        trust = min(targets.var() / max(estimates.var(), 1e-30), 1)
        guesses[name] = targets.mean() + trust * (estimates - targets.mean())
    return guesses
