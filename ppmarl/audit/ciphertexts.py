"""What can be read in an upload without any key, by a chosen-plaintext attack.

It finds values that were left in the clear, and pads that are used twice: for two rounds, two
labels or two members. It is no cryptanalysis of a sound cipher.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from ppmarl.arrays import Array
from ppmarl.schemes import KeyHolder
from ppmarl.schemes.membership import Exchange
from ppmarl.team.keyring import Sent

Reuse = Callable[[Exchange], Exchange]
_REUSES: tuple[Reuse | None, ...] = (
    None,
    lambda x: replace(x, round=x.round + 1),
    lambda x: replace(x, label=f"{x.label}0"),
    lambda x: replace(x, sender=x.members[x.members.index(x.sender or 0) - 1]),
)
"""Each gives another exchange whose pad might be the same."""
_LONGEST_FRAMING, _SEARCHED_ROWS = 64, 128
_LARGEST_FLOAT, _DIGITS = 1e4, 12  # Random bytes make floats that would overflow or underflow.


class _Layout(NamedTuple):
    """How an upload might hold its rows."""

    width: int
    stride: int
    xor: bool
    floats: bool

    def read(self, upload: bytes, zeros: bytes, offsets: Array, rows: int) -> Array:
        """[offsets, rows]: the upload's words, less those of an upload of zeros."""
        places = offsets[:, None] + self.stride * np.arange(rows)
        size = int(places.max()) + 1
        a, b = (
            np.ndarray(size, f"<u{self.width}", x + bytes(size + self.width), strides=1)[places]
            for x in (upload, zeros)
        )
        words = a ^ b if self.xor else a - b
        if self.floats:
            with np.errstate(invalid="ignore"):
                numbers = np.nan_to_num(words.view(f"<f{self.width}").astype(float))
            return cast(Array, numbers.clip(-_LARGEST_FLOAT, _LARGEST_FLOAT).round(_DIGITS))
        # Without its top bit, a difference modulo 2³¹ − 1 reads as one modulo 2³² does.
        return cast(Array, (words << 1).view(f"<i{self.width}").astype(float))


def _layouts(size: int, rows: int) -> Iterator[tuple[_Layout, Array]]:
    """Each with the offsets at which its first row might lie, counted from either end."""
    near = np.arange(_LONGEST_FRAMING)
    for width, stride in itertools.product((4, 8), sorted({4, 8, size // rows})):
        if width <= stride and (slack := size - rows * stride) >= 0:
            offsets = np.unique(np.concatenate([near, slack - near]).clip(0, slack))
            for xor, floats in ((False, False), (True, False), (True, True)):
                yield _Layout(width, stride, xor, floats), offsets


class Eavesdropper:
    """It may have any member encrypt what it likes, and so finds the best way to read uploads."""

    def __init__(self, oracles: Mapping[int, KeyHolder], example: Sent) -> None:
        """`oracles` are the members' holders, of which it calls only `encrypt`."""
        self._oracles, rows = oracles, example.rows
        probe = np.random.default_rng(0).uniform(-example.bound, example.bound, rows)
        upload, searched = self._encrypt(probe, example.exchange), probe[:_SEARCHED_ROWS]
        self._reuse: Reuse | None = None
        self._layout: _Layout | None = None
        self._offset, best = np.zeros(1, int), -1.0
        for reuse in _REUSES:
            zeros = self._zeros(example, reuse)
            for layout, offsets in _layouts(len(upload), rows):
                read = layout.read(upload, zeros, offsets, len(searched))
                if (fits := _correlations(read, searched)).max() > best:
                    self._reuse, self._layout = reuse, layout
                    self._offset, best = offsets[[fits.argmax()]], fits.max()

    def read(self, sent: Sent) -> Array:
        """A number for each row, which is noise if the scheme is sound. None if no layout fits."""
        if self._layout is None:
            return np.empty(0)
        zeros = self._zeros(sent, self._reuse)
        read: Array = self._layout.read(sent.ciphertext, zeros, self._offset, sent.rows)[0]
        return read

    def _zeros(self, sent: Sent, reuse: Reuse | None) -> bytes:
        return self._encrypt(np.zeros(sent.rows), reuse(sent.exchange)) if reuse else b""

    def _encrypt(self, values: Array, exchange: Exchange) -> bytes:
        return self._oracles[exchange.sender or 0].on(exchange).encrypt(values)


def _correlations(candidates: Array, truth: Array) -> Array:
    centred = candidates - candidates.mean(axis=1, keepdims=True)
    sizes = np.linalg.norm(centred, axis=1).clip(1e-300)
    fits: Array = np.abs(centred @ (truth - truth.mean())) / sizes
    return fits
