"""One space as flat numbers. A layout is data, kept with each run."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from ppmarl.arrays import Array

Limits = tuple[float | None, ...]
"""One bound per number; None where there is none, as JSON has no infinity."""
Keys = tuple[str | int, ...]
LARGEST_IMAGE_SIDE = 24
"""The default network averages a picture down to this."""
_LARGEST_KEPT_SIDE = 128
_MOST_COLOURS = 4


class Field(Struct, frozen=True):
    """Numbers, an image, choices among `sizes` options, or an action that mixes such `parts`."""

    kind: Literal["box", "image", "choice", "mixed"]
    shape: tuple[int, ...]
    dtype: str
    path: Keys = ()
    low: Limits = ()
    high: Limits = ()
    sizes: tuple[int, ...] = ()
    starts: tuple[int, ...] = ()
    container: Literal["dict", "tuple"] | None = None
    parts: tuple["Field", ...] = ()
    """Of a Dict or Tuple action, whose numbers are those of its parts in a row."""
    planes: int | None = None
    """The axis of an image that holds a board's planes. Nothing of a board is averaged."""
    patch: tuple[int, ...] = ()
    """How many pixels along each axis are averaged into one as a large picture is flattened."""
    fine: tuple[int, ...] = ()
    """The numbers whose changes float32 would lose. Their last digits follow in extra columns."""

    @property
    def kept_shape(self) -> tuple[int, ...]:
        if not self.patch:
            return self.shape
        return tuple(side // step for side, step in zip(self.shape, self.patch, strict=True))

    @property
    def width(self) -> int:
        if self.kind == "mixed":
            return sum(part.width for part in self.parts)
        if self.kind == "choice":
            return sum(self.sizes)
        return math.prod(self.kept_shape) + len(self.fine)

    @property
    def mask_width(self) -> int:
        """How many options an action has, over all its choices."""
        return sum(self.sizes)

    @property
    def channel_axis(self) -> int:
        if self.planes is not None:
            return self.planes
        return 2 if self.shape[2] <= self.shape[0] else 0

    def declared(self) -> "Field":
        """The space alone, without the choices made in laying it out."""
        return replace(self, planes=None, patch=(), fine=())

    def arranged(self, *, shrink: bool) -> "Field":
        """Tell a board from a picture, whose pixels may be averaged. In doubt it is a board."""
        if self.kind != "image":
            return self
        field = self.declared()
        axis, (first, middle, last) = field.channel_axis, self.shape
        channels, sides = self.shape[axis], (middle, self.shape[2 - axis])
        pixels = self.dtype == "uint8" and self.high == (255,)
        square = sides[0] == sides[1] != channels
        coloured = channels <= _MOST_COLOURS and min(sides) > LARGEST_IMAGE_SIDE
        if not (square or coloured):
            # A board's sides are the two neighbouring axes that are nearest in length.
            planes_first = abs(math.log(first / middle)) > abs(math.log(last / middle))
            return replace(field, planes=0 if planes_first else 2)
        if not (shrink and pixels and max(sides) > _LARGEST_KEPT_SIDE):
            return field
        patch = [math.ceil(side / LARGEST_IMAGE_SIDE) for side in self.shape]
        patch[axis] = 1
        return replace(field, patch=tuple(patch))

    def bounds(self) -> tuple[Array, Array]:
        """Lowest and highest value of each flat number, infinite where unbounded."""
        if self.kind == "choice":
            return np.zeros(self.width), np.ones(self.width)
        if self.kind == "mixed":
            low, high = np.concatenate([part.bounds() for part in self.parts], axis=1)
            return low, high
        free = (None,) * len(self.fine)
        lows = [-math.inf if limit is None else limit for limit in (*self.low, *free)]
        highs = [math.inf if limit is None else limit for limit in (*self.high, *free)]
        return np.full(self.width, lows, float), np.full(self.width, highs, float)

    def flatten(self, values: Sequence[Any] | Array) -> Array:
        """[n] values -> [n, width]; choices become one-hot."""
        if self.parts:
            return np.hstack([x.flatten([each[x.path[0]] for each in values]) for x in self.parts])
        stacked = np.asarray(values)
        if stacked.shape[1:] != self.shape:
            self._check_shape(stacked.shape[1:])
        if self.patch:
            return self._shrunk(as_bytes(stacked).reshape(-1, *self.shape))
        stacked = stacked.reshape(len(stacked), -1)
        if self.fine:
            exact = stacked[:, self.fine].astype(float)
            return np.hstack([stacked, exact - coarse(exact)])
        if self.kind != "choice":
            return stacked
        picks = stacked - self.starts
        if ((picks < 0) | (picks >= self.sizes) | (picks % 1 != 0)).any():
            raise ValueError("a discrete value lies outside its space")
        one_hot = np.zeros((len(values), self.width), np.uint8)
        offsets = np.cumsum((0, *self.sizes[:-1]))
        np.put_along_axis(one_hot, picks.astype(int) + offsets, 1, axis=1)
        return one_hot

    def _check_shape(self, shape: tuple[int, ...]) -> None:
        """Axes of length 1 and a flat vector do no harm. Axes in another order do."""
        got, due = ([side for side in each if side != 1] for each in (shape, self.shape))
        if math.prod(got) != math.prod(due) or (got != due and min(len(got), len(due)) > 1):
            raise ValueError(f"expected shape {self.shape}, got {shape}")

    def _shrunk(self, images: Array) -> Array:
        for axis, (cells, step) in enumerate(zip(self.kept_shape, self.patch, strict=True), 1):
            if step > 1:
                whole = images[(slice(None),) * axis + (slice(cells * step),)]
                split = (*whole.shape[:axis], cells, step, *whole.shape[axis + 1 :])
                images = whole.reshape(split).sum(axis=axis + 1, dtype=np.uint32)
        means: Array = np.rint(images / math.prod(self.patch)).astype(np.uint8)
        return means.reshape(len(images), -1)

    def numbers(self, action: Any) -> Array:
        """One member of an action space -> the numbers that `shaped` takes."""
        if self.parts:
            return np.concatenate([part.numbers(action[part.path[0]]) for part in self.parts])
        return np.array(action, dtype=np.float32).ravel()

    def shaped(self, actions: Array) -> Any:
        """[n, numbers] -> one member of the action space, each of whose arrays has n rows."""
        if self.parts:
            return self._contained([part.shaped(x) for part, x in self._by_part(actions)])
        if self.kind == "box":
            whole = np.issubdtype(self.dtype, np.integer)
            actions = np.clip(np.rint(actions) if whole else actions, *self.bounds())
        return actions.astype(self.dtype).reshape(len(actions), *self.shape)

    def unflatten(self, actions: Array) -> list[Any]:
        """[n, numbers] -> n members of the action space."""
        if self.parts:
            columns = [part.unflatten(x) for part, x in self._by_part(actions)]
            return [self._contained(row) for row in zip(*columns, strict=True)]
        shaped = self.shaped(actions)
        if self.kind == "choice" and not self.shape:
            return list(shaped.tolist())
        return [shaped[row, ...] for row in range(len(shaped))]

    def _by_part(self, actions: Array) -> list[tuple["Field", Array]]:
        edges = np.cumsum([math.prod(part.shape) for part in self.parts[:-1]], dtype=int)
        return list(zip(self.parts, np.split(actions, edges, axis=1), strict=True))

    def _contained(self, values: Sequence[Any]) -> Any:
        if self.container == "tuple":
            return tuple(values)
        return {part.path[0]: value for part, value in zip(self.parts, values, strict=True)}


def coarse(values: Array) -> Array:
    """What a fine number's extra column leaves out: the number, rounded to 16 bits."""
    fractions, exponents = np.frexp(values)
    rounded: Array = np.ldexp(np.rint(fractions * 2**16), exponents - 16)
    return rounded


def as_bytes(values: Array) -> Array:
    if values.dtype == np.uint8:
        return values
    with np.errstate(invalid="ignore"):
        cast = values.astype(np.uint8)
    if (lost := cast != values).any():
        raise ValueError(f"the space says uint8, which cannot hold {values[lost][0]:g}")
    return cast
