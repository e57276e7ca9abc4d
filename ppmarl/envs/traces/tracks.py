"""Each vehicle's place in a square at even steps, in straight lines between its fixes."""

import polars as pl

from ppmarl.envs.traces.fixes import DAY
from ppmarl.envs.traces.rules import Centre
from ppmarl.envs.traces.square import on_map
from ppmarl.errors import TaskError

_MINUTE = DAY // 1440
_LONGEST_GAP, _LINGERING = 20 * _MINUTE, 5 * _MINUTE
_MOST_ROWS = 1 << 25
_AXES = ("east", "north")


def tracks(fixes: pl.DataFrame, centre: Centre, side: float, seconds: float) -> pl.DataFrame:
    """`step`, `day`, a `vehicle` number, and `east` and `north` from 0 to 1, in the order of steps.

    A vehicle with no further fix for twenty minutes stays where it was for five, and is then gone.
    """
    clock, step, length = pl.col("clock"), pl.col("step"), round(seconds * _MINUTE / 60)

    def following(name: str, otherwise: pl.Expr) -> pl.Expr:
        joined = (clock.shift(-1) - clock <= _LONGEST_GAP) & (pl.col("vehicle").diff(-1) == 0)
        return pl.when(joined).then(pl.col(name).shift(-1)).otherwise(otherwise).alias(f"to_{name}")

    def nears_the_square(axis: str) -> pl.Expr:
        ends = axis, f"to_{axis}"
        return (pl.min_horizontal(ends) < 1) & (pl.max_horizontal(ends) >= 0)

    legs = (
        on_map(fixes, centre, side)
        .with_columns(pl.col("vehicle").cast(pl.String).rank("dense").cast(pl.Int64))
        .sort("vehicle", "clock", *_AXES)
        .with_columns(
            following("clock", clock + _LINGERING), *(following(x, pl.col(x)) for x in _AXES)
        )
        .filter(*map(nears_the_square, _AXES))
        .with_columns(first=-(-clock // length), end=-(-pl.col("to_clock") // length))
        .filter(pl.col("first") < pl.col("end"))
        .collect()
    )
    if (count := (legs["end"] - legs["first"]).sum()) > _MOST_ROWS:
        raise TaskError(
            f"the trace gives {count:,} positions at steps of {seconds:g} s, and the limit is "
            f"{_MOST_ROWS:,}; use fewer days' files, a smaller side or a larger step_seconds"
        )
    progress = (step * length - clock) / (pl.col("to_clock") - clock)
    return (
        legs.lazy()
        .select("vehicle", "clock", *_AXES, "^to_.*$", step=pl.int_ranges("first", "end"))
        .explode("step")
        .select(
            "step",
            "vehicle",
            *(pl.col(x) + progress * (pl.col(f"to_{x}") - pl.col(x)) for x in _AXES),
            day=step * length // DAY,
        )
        .filter(pl.all_horizontal(pl.col(_AXES).is_between(0, 1, closed="left")))
        .sort("step", "vehicle")
        .collect()
    )
