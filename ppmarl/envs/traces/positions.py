"""Coordinates as fleets write them, to signed degrees."""

from collections.abc import Collection

import polars as pl

from ppmarl.envs.traces.columns import AFTER, HEMISPHERE

_SIGNS = {
    "latitude": {"N": 1, "NORTH": 1, "S": -1, "SOUTH": -1},
    "longitude": {"E": 1, "EAST": 1, "W": -1, "WEST": -1},
}


def degrees(axis: str, roles: Collection[str]) -> pl.Expr:
    """Null where the number cannot be read, or its hemisphere cannot."""
    text = pl.col(axis).str.replace_many([",", "−", "°"], [".", "-", ""])
    letters = "".join(word for word in _SIGNS[axis] if len(word) == 1)
    number = text.str.strip_chars(f"{letters} ").cast(pl.Float64, strict=False)
    negative = text.str.contains(letters[1], literal=True)
    if HEMISPHERE[axis] in roles:
        sign = _sign(axis, HEMISPHERE[axis])
        number = pl.when(sign.is_not_null() | pl.col(HEMISPHERE[axis]).is_null()).then(number)
        negative |= sign.eq_missing(-1)
    elif AFTER[axis] in roles:
        # Both must fit, as a lone E or W after the longitude may be the direction of travel.
        paired = pl.all_horizontal(_sign(each, AFTER[each]).is_not_null() for each in _SIGNS)
        negative |= paired & _sign(axis, AFTER[axis]).eq_missing(-1)
    return pl.when(negative).then(-number.abs()).otherwise(number).alias(axis)


def _sign(axis: str, role: str) -> pl.Expr:
    return pl.col(role).str.to_uppercase().replace_strict(_SIGNS[axis], default=None)
