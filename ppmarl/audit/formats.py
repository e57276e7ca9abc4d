"""The audit as JSON, CSV, Markdown, LaTeX and HTML. Names from outside stay text in each."""

import json
import re

from ppmarl.audit import format_1, report
from ppmarl.audit.cells import Row
from ppmarl.audit.tables import Section
from ppmarl.pages import page_template
from ppmarl.runs.metrics import csv_text
from ppmarl.tables import Table, markdown_table, markdown_text

REPORTS = ("audit.json", "audit.csv", "audit.md", "audit.tex", "audit.html")
_LATEX = {
    **{character: "\\" + character for character in "#$%&_{}"},
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}",
    "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}",
    "±": r"$\pm$", "²": "$^2$", "\n": " ",
}  # fmt: skip


def sections(document: Row) -> list[Section]:
    return format_1.sections(document) if document["format"] == 1 else report.sections(document)


def render(document: Row, plots: dict[str, str]) -> dict[str, str]:
    """File name -> text. `plots` maps a caption to a PNG in base 64."""
    tables = sections(document)
    page = page_template("ppmarl.audit", f"report-{min(document['format'], 2)}.html")
    texts = (
        json.dumps(document, indent=2) + "\n",
        _csv(document),
        "\n".join(map(_markdown, tables)),
        "\n".join(map(_latex, tables)),
        page.render(task=document["task"], sections=tables, plots=plots),
    )
    return dict(zip(REPORTS, texts, strict=True))


def _csv(document: Row) -> str:
    rows = [{"task": document["task"], "scheme": document["scheme"], **x} for x in document["rows"]]
    keys = dict.fromkeys(key for row in rows for key in row)
    simple = [key for key in keys if not any(isinstance(row.get(key), dict | list) for row in rows)]

    def inert(cell: object) -> object:
        """A spreadsheet would run text that starts like a formula."""
        return (
            f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[=+\-@]|[\t\r]", cell) else cell
        )

    return csv_text([simple, *([inert(row.get(key)) for key in simple] for row in rows)])


def _markdown(section: Section) -> str:
    table = markdown_table(Table(section.title, section.header, section.rows))
    lead = "".join(f"{markdown_text(paragraph)}\n\n" for paragraph in section.lead)
    table = table.replace("\n\n", f"\n\n{lead}", 1)
    return "\n".join([table, *(f"- {markdown_text(note)}" for note in section.notes), ""])


def _latex(section: Section) -> str:
    """Needs the graphicx package."""

    def text(cell: str) -> str:
        return cell.translate(str.maketrans(_LATEX))

    def line(cells: list[str]) -> str:
        return " & ".join(map(text, cells)) + r" \\"

    return "\n".join(
        [
            rf"\begin{{table*}}\caption{{{text(section.title)}}}\footnotesize",
            *(text(paragraph) + r"\par" for paragraph in section.lead),
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{'l' * len(section.header)}}}\hline",
            line(section.header) + r" \hline",
            *map(line, section.rows),
            r"\hline\end{tabular}}\par\smallskip",
            *(text(note) + r"\par" for note in section.notes),
            r"\end{table*}",
            "",
        ]
    )
