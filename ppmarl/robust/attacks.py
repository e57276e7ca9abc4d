"""What a liar sends in place of its vector. It knows the honest vectors, and its allies agree.

The vectors are changes: zero stands for the model that the receiver already has.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ppmarl.arrays import Array
from ppmarl.errors import RobustnessError
from ppmarl.robust.checks import as_numbers, check_count, check_options, check_positive, options_of

Attack = Callable[[Array, Array, int, np.random.Generator], Array]
"""(honest [h, d], own [d], liars, rng) -> [d]. Leading axes, alike on both, are a batch."""


class _View(NamedTuple):
    honest: Array
    own: Array
    liars: int
    rng: np.random.Generator


def _sign_flip(view: _View, scale: float = 10) -> Array:
    """At scale 1, a minority only slows a mean down."""
    return -scale * view.own


def _gaussian(view: _View, scale: float = 200) -> Array:
    """Blanchard et al., 2017."""
    return view.rng.normal(0, scale, view.own.shape)


def _little_is_enough(view: _View, scale: float = 1.5) -> Array:
    """A shift that hides in the honest spread (Baruch et al., 2019)."""
    shifted: Array = view.honest.mean(axis=-2) - scale * view.honest.std(axis=-2)
    return shifted


def _inner_product(view: _View, scale: float = 10) -> Array:
    """Turn the mean against the honest one (Xie et al., 2020)."""
    opposed: Array = -scale * view.honest.mean(axis=-2)
    return opposed


def _mimic(view: _View) -> Array:
    """Copy the honest row that is furthest out on their main axis (Karimireddy et al., 2022)."""
    centred = view.honest - view.honest.mean(axis=-2, keepdims=True)
    main_axis = np.linalg.eigh(np.nan_to_num(centred @ centred.mT)).eigenvectors[..., -1]
    furthest = np.abs(main_axis).argmax(axis=-1)
    return np.take_along_axis(view.honest, furthest[..., None, None], axis=-2)[..., 0, :]


def _dissensus(view: _View, scale: float = 1) -> Array:
    """Cancel the honest pull on the receiver, or past scale 1 reverse it (He et al., 2022)."""
    cancelling: Array = -scale * view.honest.sum(axis=-2) / view.liars
    return cancelling


def _nan(view: _View) -> Array:
    return np.full(view.own.shape, np.nan)


def _huge(view: _View, scale: float = 1e30) -> Array:
    """Finite in 32 bits, where its square is not."""
    return np.full(view.own.shape, scale)


def _greedy(view: _View) -> Array:
    """The truth. The harm is in what the caller must add: this liar never adopts an average."""
    return view.own.copy()


_TABLE: dict[str, Callable[..., Array]] = {
    "sign_flip": _sign_flip,
    "gaussian": _gaussian,
    "little_is_enough": _little_is_enough,
    "inner_product": _inner_product,
    "mimic": _mimic,
    "dissensus": _dissensus,
    "nan": _nan,
    "huge": _huge,
    "greedy": _greedy,
}
ATTACKS = tuple(_TABLE)
"""The built-in attacks, by name."""


def attack(name: str, **options: float) -> Attack:
    """An attack by name. Those with a strength take it as `scale`."""
    if name not in _TABLE:
        raise RobustnessError(f"unknown attack {name!r}; choose from {', '.join(ATTACKS)}")
    check_options(name, options, options_of(_TABLE[name]))
    for option, value in options.items():
        check_positive(option, value)

    def lie(honest: Array, own: Array, liars: int, rng: np.random.Generator) -> Array:
        honest, own = as_numbers("honest vectors", honest), as_numbers("liar's values", own)
        if honest.ndim < 2 or not honest.size or own.shape != honest[..., 0, :].shape:
            raise RobustnessError(
                f"{name} needs honest vectors of shape [h, d] and the liar's own of shape [d], "
                f"got {honest.shape} and {own.shape}"
            )
        check_count("liars", liars, 1)
        return _TABLE[name](_View(honest, own, liars, rng), **options)

    return lie
