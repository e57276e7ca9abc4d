"""Inference attacks: learn from one view to the truth, then predict on held-out episodes."""

import math
from collections.abc import Callable, Sequence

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
_HOPELESS_AFTER = 200
_EXACT = 1e-5  # An error, as a share of the variance, that no other attack need better.
_DIFFERENCED_ROWS = 500


def rmse(guess: Array, truth: Array) -> float:
    return math.sqrt(np.mean(np.square(guess - truth, dtype=float)))


def _errors(guess: Array, truth: Array) -> Array:
    errors: Array = np.square(guess - truth).mean(axis=-2)
    return errors


def _best_by_column(guesses: Sequence[Array], errors: Sequence[Array]) -> Array:
    best: Array = np.take_along_axis(np.array(guesses), np.argmin(errors, axis=0)[None, None], 0)[0]
    return best


def ridge(views: Array, truths: Array, held_out: Array) -> Array:
    split = max(int(len(views) * _VALIDATION_SHARE), 1)

    def fit(rows: slice) -> list[Array]:
        gram, products = views[rows].T @ views[rows], views[rows].T @ truths[rows]
        penalties = np.logspace(-3, 7, 6)
        return [np.linalg.solve(gram + x * np.eye(len(gram)), products) for x in penalties]

    errors = [_errors(views[:split] @ x, truths[:split]) for x in fit(slice(split, None))]
    return _best_by_column([held_out @ x for x in fit(slice(None))], errors)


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
    guesses, errors, blind = [], [], truths[:split].var(axis=0) - 1e-9
    for step in range(1, _NETWORK_STEPS + 1):
        rows = torch.randint(split, len(known), (_NETWORK_BATCH,))
        rate = 1e-2 * (1.02 - step / _NETWORK_STEPS)
        network.step((network.forward(known[rows]) - goals[rows]).square(), rate)
        if step % _CHECK_EVERY == 0:
            with torch.no_grad():
                errors.append(_errors(network.module(known[:split]).numpy(), truths[:split]))
                guesses.append(network.module(unknown).numpy())
            if step >= _HOPELESS_AFTER and (np.min(errors, axis=0) > 0.98 * blind).all():
                break
    return _best_by_column(guesses, errors)


ATTACKS: dict[str, Attack] = {
    "ridge regression": ridge,
    "nearest neighbours": nearest_neighbours,
    "neural network": neural_network,
}


def strongest_attack(
    views: Array, truths: Array, held_out_views: Array, held_out_truths: Array
) -> tuple[str, Array]:
    """The attack that errs least on the held-out rows, and the best predictions of each column."""
    centre, size = truths.mean(axis=0, dtype=float), truths.std(axis=0, dtype=float).clip(1e-12)
    blind = np.broadcast_to(centre, held_out_truths.shape)
    varies = np.ptp(views, axis=0) > 0
    if not varies.any():
        return "none: it receives nothing", blind
    views, held_out_views = views[:, varies].astype(float), held_out_views[:, varies]
    known, unknown = ((x - views.mean(axis=0)) / views.std(axis=0) for x in (views, held_out_views))
    guesses = {}
    for name, attack in ATTACKS.items():
        guesses[name] = centre + size * attack(known, (truths - centre) / size, unknown)
        if (_errors(guesses[name], held_out_truths) <= _EXACT * size**2).all():
            break
    strongest = min(guesses, key=lambda name: rmse(guesses[name], held_out_truths))
    return strongest, best_guess([blind, *guesses.values()], held_out_truths)


def best_guess(guesses: Sequence[Array], truths: Array) -> Array:
    """An attacker may ignore any part of its view, so it does as well as the best of these."""
    return _best_by_column(guesses, [_errors(guess, truths) for guess in guesses])


def r_squared(guess: Array, blind: Array, truth: Array) -> float | None:
    """The share of a blind guess's squared error that `guess` removes, if the truth varies."""
    if not truth.size or not np.ptp(truth, axis=0).any():
        return None
    return max(1 - (rmse(guess, truth) / rmse(blind, truth)) ** 2, 0.0)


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
