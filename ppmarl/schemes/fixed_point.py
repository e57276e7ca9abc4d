"""Real numbers as integers, for exact schemes that add and scale."""

import math

import numpy as np

from ppmarl import randomness
from ppmarl.arrays import Array
from ppmarl.errors import SchemeError
from ppmarl.schemes.base import REPLY_NOISE, Workload


class FixedPoint:
    """Inputs and weights keep `fraction_bits` binary places; a scaled value has both their scales.

    `bits` is how wide a signed integer must be to hold any result of the workload.
    """

    def __init__(self, workload: Workload, most_bits: int, fraction_bits: int = 16) -> None:
        self._unit = 2.0**fraction_bits
        self._blurs = not workload.only_adds
        factors = 1 + max(term.scalars for term in workload.terms)
        largest = max(workload.result_bound, workload.input_bound, 1)
        self.bits = fraction_bits * factors + math.ceil(math.log2(largest * 1.01)) + 1
        if self.bits > most_bits:
            raise SchemeError(
                f"results as large as {largest:g} need {self.bits} bits, and {most_bits} fit"
            )

    def encode(self, values: Array) -> list[int]:
        integers: list[int] = np.rint(values * self._unit).astype(np.int64).tolist()
        return integers

    def weight(self, weight: float) -> int:
        return round(weight * self._unit)

    def decode(self, integers: list[int], scalings: int) -> Array:
        """`scalings` is how many weights the integers were multiplied by."""
        values: Array = np.array(integers, dtype=float) / self._unit ** (1 + scalings)
        return values

    def reply_noise(self, rows: int, scalings: int) -> list[int]:
        """What to encrypt afresh and add to a reply. Exact low bits would show its summands."""
        deviation = REPLY_NOISE * self._blurs * self._unit**scalings
        return self.encode(randomness.normal(rows) * deviation)
