"""Tables for reports, and their Markdown."""

import re
from collections.abc import Sequence
from typing import NamedTuple


class Table(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


def markdown_text(text: str) -> str:
    """On one line, and escaped so that it cannot become markup."""
    return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", " ".join(text.split()))


def markdown_table(table: Table) -> str:
    """Stored audits are verified against this byte for byte."""

    def line(cells: Sequence[str]) -> str:
        return f"| {' | '.join(map(markdown_text, cells))} |"

    rows = [line(table.header), "|---" * len(table.header) + "|", *map(line, table.rows)]
    return "\n".join([f"## {table.title}", "", *rows, ""])
