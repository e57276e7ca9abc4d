"""Stray quotation marks in a CSV file, which would join rows into one cell without a word."""

import re

import polars as pl

TIME_PATTERN = r"\d:\d\d|\d{9}"
_LINE = pl.col("line")


def without_stray_quotes(lines: pl.LazyFrame, separator: str, width: int) -> bytes | None:
    """The text with no quotes on the lines that misuse them, or None if it is valid CSV already.

    `lines` has each line in a column `line`, and `width` is the number of cells in a row.
    """
    mark = re.escape(separator)
    cell = f'(?:"(?:[^"]|"")*"|[^"{mark}\n]*)'
    valid = _LINE.str.contains(rf"\A{cell}(?:{mark}{cell})*\r?\z")  # RFC 4180's grammar of a row.
    lines = lines.drop_nulls()
    if lines.select(valid.all()).collect(engine="streaming").item():
        return None
    table = lines.collect()
    # A quoted cell may span lines, but two lines that are each a whole row are no such cell.
    quotes = _LINE.str.count_matches('"', literal=True)
    wide = _LINE.str.count_matches(separator, literal=True) >= width - 1
    records = table.group_by(((quotes.cum_sum() - quotes) % 2 == 0).cum_sum().alias("record")).agg(
        _LINE.str.join("\n"), rows=(wide & _LINE.str.contains(TIME_PATTERN)).sum()
    )
    if records.select((valid & (pl.col("rows") <= 1)).all()).item():
        return None
    mended = pl.when(valid).then(_LINE).otherwise(_LINE.str.replace_all('"', "", literal=True))
    text: bytes = table.select(mended.str.join("\n").cast(pl.Binary)).item()
    return text
