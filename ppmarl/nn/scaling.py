"""Input scaling that follows what an agent observes, for the whole of training."""

from collections.abc import Sequence

import numpy as np

from ppmarl.arrays import Array, State
from ppmarl.simulation.spaces import Field

OUTLIER = 10.0
"""In standard deviations."""
_MOST_ROWS, _MOST_NUMBERS = 512, 1 << 20


class RunningMoments:
    """Of each Box feature; an image has one mean and variance, so filters see it alike everywhere.

    A feature that has not varied yet, and a choice, keeps the scale of its declared bounds.
    """

    def __init__(self, fields: Sequence[Field]) -> None:
        low, high = np.concatenate([field.bounds() for field in fields], axis=1)
        bounded = np.isfinite(low) & np.isfinite(high) & (high > low)
        low, high = np.where(bounded, low, -1), np.where(bounded, high, 1)
        self._middle, self._reach = (low + high) / 2, (high - low) / 2
        widths = [field.width for field in fields]
        self._measured = np.repeat([field.kind != "choice" for field in fields], widths)
        ends = np.cumsum(widths)
        self._images = [
            slice(end - field.width, end)
            for field, end in zip(fields, ends, strict=True)
            if field.kind == "image"
        ]
        self.count, self.mean, self.variance = 0.0, self._middle, np.zeros(len(low))

    @property
    def _varies(self) -> Array:
        varies: Array = self.variance > np.square(1e-6 * self.mean) + 1e-60
        return varies

    def add(self, observations: Array) -> None:
        """[rows, width or more]. A spread of the rows stands for them all."""
        width = len(self.mean)
        most = max(min(_MOST_ROWS, _MOST_NUMBERS // width), 2)
        places = np.linspace(0, len(observations) - 1, min(len(observations), most)).astype(int)
        if not len(values := observations[places, :width].astype(float)):
            return
        # One wild reading must not flatten a feature. A lasting change still widens it quickly.
        reach = np.where(self._varies, OUTLIER * np.sqrt(self.variance), np.inf)
        offsets = (values - self.mean).clip(-reach, reach)
        shift, spread = offsets.mean(axis=0), offsets.var(axis=0)
        for image in self._images:
            spread[image] = spread[image].mean() + shift[image].var()
            shift[image] = shift[image].mean()
        self.count += len(observations)
        share = len(observations) / self.count
        self.mean = self.mean + share * shift
        self.variance = (1 - share) * (self.variance + share * shift**2) + share * spread

    def shift_and_scale(self) -> tuple[Array, Array]:
        least = np.maximum(self._reach, 1e-6 * np.abs(self.mean))  # Or rounding would look large.
        spread = np.where(self._measured & self._varies, np.sqrt(self.variance), least)
        return np.where(self._measured, self.mean, self._middle), 1 / spread

    def state_dict(self) -> State:
        return {"count": self.count, "mean": self.mean, "variance": self.variance}

    def load_state_dict(self, state: State) -> None:
        self.count, self.mean, self.variance = state["count"], state["mean"], state["variance"]
