"""An invented city, for use without a trace. Nothing in it was measured."""

import numpy as np

from ppmarl.arrays import Array

FLEET = 500.0
_SLOTS, _CELLS = 96, 24
# A district's place and width, as shares of the square's side, and then its vehicles at all hours,
# through the working day, in the morning rush and in the evening rush.
_DISTRICTS = (
    (0.62 + 0.60j, 0.13, (0.04, 0.22, 0.26, 0.10)),  # Offices.
    (0.25 + 0.30j, 0.15, (0.03, 0.08, 0.12, 0.04)),  # Homes.
    (0.70 + 0.22j, 0.11, (0.01, 0.08, 0.00, 0.28)),  # Shops.
    (0.50 + 0.50j, 0.40, (0.04, 0.10, 0.04, 0.04)),  # Everywhere else.
)


def usual_day() -> Array:
    """Expected vehicles, on no particular scale: [slots, rows, columns]."""
    hours = (np.arange(_SLOTS) + 0.5) * 24 / _SLOTS
    rhythms = np.array(
        [
            np.ones(_SLOTS),
            (np.tanh(hours - 6) - np.tanh((hours - 21) / 1.5)) / 2,
            np.exp(-((hours - 8) ** 2) / 2),
            np.exp(-((hours - 17.5) ** 2) / 3),
        ]
    )
    ticks = (np.arange(_CELLS) + 0.5) / _CELLS
    cells = ticks + 1j * ticks[:, None]
    day = np.zeros((_SLOTS, _CELLS, _CELLS))
    for place, width, vehicles in _DISTRICTS:
        spread = np.exp(-((np.abs(cells - place) / width) ** 2) / 2)
        day += (vehicles @ rhythms)[:, None, None] * spread / spread.sum()
    return day
