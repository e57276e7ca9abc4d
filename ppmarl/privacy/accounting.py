"""What repeated uses of a mechanism cost. The accountants are slow to import, so they wait."""

import bisect
import functools
import math
import warnings
from decimal import ROUND_CEILING, Context
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from ppmarl.errors import ConfigError

NoiseKind = Literal["gaussian", "laplace"]
LEAST_SAMPLED_MULTIPLIER = 0.4
"""Below this, the accountant for sampled Gaussians needs minutes and gigabytes."""
_MOST_MULTIPLIER = 1e6
_CALIBRATION_SLACK = 1.003
_STRIDE = math.log(2)


class Mechanism(Struct, frozen=True):
    noise: NoiseKind
    multiplier: float
    """Laplace scale over L1 sensitivity, or standard deviation over L2 sensitivity."""
    sampling_rate: float = 1.0
    """Each unit's independent chance of taking part in one use."""


@functools.cache
def spent(mechanism: Mechanism, uses: int, delta: float) -> tuple[float, float]:
    """(ε, δ) after `uses` uses. δ is zero where pure differential privacy is as good."""
    if uses == 0:
        return 0.0, 0.0
    if mechanism.noise == "laplace":
        pure = uses / mechanism.multiplier
        composed = _laplace_epsilon(mechanism.multiplier, uses, delta) if uses > 1 else pure
        return (composed, delta) if composed < 0.99 * pure else (pure, 0.0)
    if mechanism.sampling_rate == 1:
        from dp_accounting.gaussian_mechanism import get_epsilon_gaussian

        return float(get_epsilon_gaussian(mechanism.multiplier / math.sqrt(uses), delta)), delta
    from opacus.accountants import PRVAccountant

    accountant = PRVAccountant()
    accountant.history = [(mechanism.multiplier, mechanism.sampling_rate, uses)]
    with warnings.catch_warnings(action="ignore"):  # About the orders that size its grid.
        return max(float(accountant.get_epsilon(delta)), 0.0), delta


def _laplace_epsilon(multiplier: float, uses: int, delta: float) -> float:
    from dp_accounting.pld.privacy_loss_distribution import from_laplace_mechanism

    if multiplier < 0.1:
        return math.inf
    single = from_laplace_mechanism(multiplier, value_discretization_interval=0.005 / multiplier)
    return float(single.self_compose(uses).get_epsilon_for_delta(delta))


def calibrate(mechanism: Mechanism, uses: int, epsilon: float, delta: float) -> Mechanism:
    """The mechanism with the least noise for which `uses` uses stay within (ε, δ)."""
    from scipy.optimize import brentq

    fitting = []

    def excess(log_multiplier: float) -> float:
        """In logarithms it is nearly a line, so a few calls of a slow accountant find its root."""
        trial = replace(mechanism, multiplier=math.exp(log_multiplier))
        if (cost := spent(trial, uses, delta)[0]) <= epsilon:
            fitting.append(trial.multiplier)
        return math.log(min(max(cost / epsilon, 1e-9), 1e9))

    least = math.log(LEAST_SAMPLED_MULTIPLIER if mechanism.sampling_rate < 1 else 1e-3)
    low = high = math.log(max(math.sqrt(uses) * mechanism.sampling_rate / epsilon, 1.0))
    while excess(high) > 0:
        low, high = high, high + _STRIDE
        if high > math.log(_MOST_MULTIPLIER):
            raise ConfigError(f"no amount of noise gives epsilon {epsilon:g} over {uses} uses")
    while excess(low) <= 0 and low > least:
        low, high = max(low - _STRIDE, least), low
    if excess(low) > 0:
        brentq(excess, low, high, xtol=math.log(_CALIBRATION_SLACK))
    # Rounded up, so that machines whose arithmetic differs in its last bits agree on it.
    rounded = float(Context(prec=4, rounding=ROUND_CEILING).create_decimal(min(fitting)))
    pure = math.nextafter(uses / epsilon, math.inf) if mechanism.noise == "laplace" else math.inf
    return replace(mechanism, multiplier=min(rounded, pure))


def affordable_uses(mechanism: Mechanism, most: int, epsilon: float, delta: float) -> int:
    """How many uses, up to `most`, stay within (ε, δ)."""

    def too_many(uses: int) -> bool:
        return spent(mechanism, uses, delta)[0] > epsilon * (1 + 1e-12)

    return bisect.bisect_left(range(1, most + 1), True, key=too_many)
