"""Tables of plain text: their parts, and those that every format of report has.

Stored audits are verified against these byte for byte, so a change of wording is a new format.
"""

import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ppmarl.audit.cells import RADIO_METRES, Row
from ppmarl.runs.sweep import Estimate

Column = Callable[[Row], str]
ABSENT = "n/a"


class Section(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    notes: list[str]
    lead: Sequence[str] = ()
    """Paragraphs before the table."""


def number(key: str, digits: int, unit: float = 1) -> Column:
    def show(row: Row) -> str:
        if row.get(key) is None:
            return ABSENT
        margin = (row.get(f"{key}_margin") or 0) / unit
        return Estimate(row[key] / unit, margin if round(margin, digits) else None).show(digits)

    return show


def _beside_paper(key: str, digits: int, printed: str, unit: float = 1) -> Column:
    def show(row: Row) -> str:
        ours = ABSENT if row.get(key) is None else f"{row[key] / unit:,.{digits}f}"
        return f"{ours} ({row['paper'][printed]})" if row["paper"] else ours

    return show


def _operations(row: Row) -> str:
    if "plain_operations" not in row:
        return ABSENT
    hidden = f" + {row['encrypted_operations']:.2g}h" if row["encrypted_operations"] else ""
    return f"{row['plain_operations']:.2f}{hidden}"


def by_approach(
    title: str, rows: list[Row], columns: dict[str, Column], notes: list[str]
) -> Section:
    body = [[row["approach"], *(column(row) for column in columns.values())] for row in rows]
    return Section(title, ["Approach", *columns], body, notes)


def not_run(rows: list[Row]) -> list[str]:
    return [f"{x['approach']} was not run: {x['not_run']}" for x in rows if "not_run" in x]


def describing() -> dict[str, Column]:
    return {key.title(): operator.itemgetter(key) for key in ("mode", "private", "public")}


def relative_costs() -> dict[str, Column]:
    return {
        "KB per update": number("bytes_per_update", 1, 1e3),
        "Execution energy, modelled": number("decision_joules_ratio", 0),
        "Training energy, modelled": number("training_joules_ratio", 0),
        "CPU": number("update_ms_ratio", 2),
        "Delay": number("decision_ms_ratio", 1),
    }


def against_paper(rows: list[Row]) -> Section:
    columns = {
        "RMSE, coordinator": _beside_paper("rmse_coordinator", 3, "rmse_coordinator"),
        "RMSE, agent": _beside_paper("rmse_agent", 3, "rmse_agent"),
        "Gains": _beside_paper("gains", 1, "gains"),
        "MB per update": _beside_paper("bytes_per_update", 2, "megabytes", 1e6),
        "Execution energy": _beside_paper("decision_joules_ratio", 0, "execution_energy"),
        "Training energy": _beside_paper("training_joules_ratio", 0, "training_energy"),
        "Computation": lambda x: (
            _operations(x) + (f" ({x['paper']['computation']})" if x["paper"] else "")
        ),
        "Delay": _beside_paper("decision_ms_ratio", 1, "delay"),
    }
    sent = {row["approach"]: row["bytes_per_update"] for row in rows}
    savings = [
        f"{ours} moves {abs(saved):.0%} {'fewer' if saved >= 0 else 'more'} bytes "
        f"than {other}{claim}."
        for ours, other, claim in (
            ("PP-MARL", "FACMAC", "; the paper says 84% fewer"),
            ("PP-MARL", "MADDPG", "; the paper says 91% fewer"),
            ("PP-MARL-sum", "MADDPG", ", though it encrypts"),
        )
        if sent.get(ours) and sent.get(other)
        for saved in [1 - sent[ours] / sent[other]]
    ]
    notes = [
        "The paper's figures, for its own drone task, are in brackets.",
        *savings,
        "Those savings follow from the observation's width, which the paper does not give. Without "
        "HE, an agent here moves four numbers a row: q, the next q, its reward and the TD error. "
        "The paper keeps rewards local, which works only if every agent has the same reward.",
        "The paper gives HE2 the same 0.03 MB as plaintext, so it seems to leave out ciphertext "
        "expansion. Our bytes are whole frames, and the paper does not state its batch size.",
        "The paper does not give its rewards, networks or training time, so gains compare only in "
        "their order. Our baselines share PP-MARL's networks and settings.",
        "A fellow agent's error depends on what it can observe for itself. One that sees the "
        "whole task errs little under every approach.",
        "The paper's energy constants are not given. Under ours, the radio outweighs computing.",
    ]
    return by_approach("Beside the paper", rows, columns, notes)


def differencing(results: list[Row]) -> Section:
    rows = [[x["release"], f"{x['rmse']:.4f}", f"{x['blind']:.4f}"] for x in results]
    note = (
        "The coordinator subtracts two released losses whose batches differ in one row, to find "
        "that row's squared TD error. The attack is granted a choice of rows that ppmarl does not "
        "give it."
    )
    return Section("Differencing the loss", ["Release", "RMSE", "Blind"], rows, [note])


def computation(rows: list[Row]) -> Section:
    columns = {
        "CPU ms per update": number("update_ms", 1),
        "Of which the exchange": number("exchange_ms", 1),
        "Million multiply-adds": number("training_multiply_adds", 0, 1e6),
        "Scheme operations": lambda row: f"{sum(row['scheme_calls'].values()):,}",
        "h": number("h", 0),
        "mJ per update, modelled": number("training_joules", 1, 1e-3),
        "CPU ms per decision": number("decision_ms", 2),
        "Bytes per decision": number("decision_bytes", 0),
    }
    notes = [
        "CPU is all parties', on one thread each. A decision is one action of every agent; where "
        "it sends bytes, the link's latency adds to the delay shown.",
        "h is the CPU time of one scheme operation on one row, over that of a plain multiply-add.",
        "Energy is modelled, not measured. A multiply-add takes 3.7 + 0.9 pJ (Horowitz's figures "
        "for 32-bit floats at 45 nm), and a scheme operation h times that for each row. A bit "
        f"takes 50 nJ at each end, and 100 pJ/m² over {RADIO_METRES} m (Heinzelman's first-order "
        "radio model).",
    ]
    return by_approach("Computation and energy", rows, columns, notes)


def traffic(rows: list[Row]) -> Section:
    when = {"setup": "key set-up, once", "training": "each update"}
    lines = [
        [row["approach"], when[x["phase"]], x["kind"], x["direction"], f"{x['bytes']:,.0f}"]
        for row in rows
        for x in row["traffic"]
    ]
    note = "Whole frames, counted once for each recipient. The simulator's traffic is left out."
    return Section(
        "Bytes on the wire", ["Approach", "When", "Message", "Direction", "Bytes"], lines, [note]
    )


def scaling(points: list[Row]) -> Section:
    cells = {
        (x["critic"], str(x["agents"]), f"{x['rows']:,}"): [
            f"{x['bytes'] / 1e3:,.0f}",
            f"{x['ms']:,.1f}",
        ]
        for x in points
    }
    note = (
        "One exchange on made-up values, all parties' CPU, without releases. Past four agents, "
        "quadratic takes its low-rank form. A series ends early if the scheme is slow or refuses "
        "it."
    )
    header = ["Critic", "Agents", "Rows", "KB", "CPU ms"]
    return Section("Scaling", header, [[*key, *values] for key, values in cells.items()], [note])
