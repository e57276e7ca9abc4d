"""Coordinates as fleets write them, to signed degrees."""

from collections.abc import Mapping

import polars as pl

from ppmarl.envs.traces.columns import AFTER, HEMISPHERE, simplified

_LETTERS = {"latitude": "NS", "longitude": "EW"}
# In English, the Romance and the Germanic languages: the positive side's words, then the negative.
_WORDS = {
    "latitude": ("N NORTH NORTE NORD NOORD", "S SOUTH SUL SUR SUD SÜD SYD Z ZUID"),
    "longitude": ("E EAST ESTE EST L LESTE OST OOST Ö Ø", "W WEST OESTE OUEST OVEST V VEST"),
}
# O is Oeste or Ost, so only its column's name can say which.
_O_SIGNS = dict.fromkeys(["lo", "ol", "eo", "lesteoeste", "esteoeste", "estouest", "estovest"], -1)
_O_SIGNS |= dict.fromkeys(["ow", "wo", "ostwest", "oostwest"], 1)
O_ADVICE = "O is west in a column named L/O or E/O, and east in one named O/W"


def degrees(axis: str, columns: Mapping[str, str]) -> pl.Expr:
    """Null where the number cannot be read, or its hemisphere cannot."""
    text = pl.col(axis).str.replace_many([",", "−", "°"], [".", "-", ""])
    number = text.str.strip_chars(f"{_LETTERS[axis]} ").cast(pl.Float64, strict=False)
    negative = text.str.contains(_LETTERS[axis][1], literal=True)
    if role := _hemisphere_role(axis, columns):
        sign = _sign(axis, columns)
        meant = pl.col(role).is_not_null()
        if role == AFTER[axis]:
            # Both must fit, as a lone E or W after the longitude may be the direction of travel.
            meant = pl.all_horizontal(_sign(each, columns).is_not_null() for each in _WORDS)
        number = pl.when(~meant | (sign != 0)).then(number)
        negative |= meant & sign.eq_missing(-1)
    return pl.when(negative).then(-number.abs()).otherwise(number).alias(axis)


def _hemisphere_role(axis: str, columns: Mapping[str, str]) -> str | None:
    return next((role for role in (HEMISPHERE[axis], AFTER[axis]) if role in columns), None)


def _sign(axis: str, columns: Mapping[str, str]) -> pl.Expr:
    """0 for a hemisphere that reads two ways, and null for a cell that is none."""
    role, (positive, negative) = _hemisphere_role(axis, columns), _WORDS[axis]
    assert role is not None
    signs = dict.fromkeys(positive.split(), 1) | dict.fromkeys(negative.split(), -1)
    if axis == "longitude":
        signs["O"] = _O_SIGNS.get(simplified(columns[role]), 0)
    return pl.col(role).str.to_uppercase().replace_strict(signs, default=None)
