"""A report's sections, with the notes needed to read them.

Stored audits are verified against these byte for byte, so a change of wording is a new format.
"""

import functools
import operator

from ppmarl.audit import tables
from ppmarl.audit.answer import PARTIES, answer
from ppmarl.audit.approaches import BY_ALGORITHM, ENCRYPTED_MADDPG, PLAIN_MADDPG
from ppmarl.audit.cells import Row
from ppmarl.audit.controls import SUCCESS
from ppmarl.audit.membership import STEPS
from ppmarl.audit.tables import ABSENT, Column, Section, by_approach, number
from ppmarl.audit.verdicts import NOT_MEASURED, caveat, finding, secrets_of

_CONTROLS = {
    "coordinator": "coordinator, in the clear",
    "two_time_pad": "coordinator, two-time pad",
    "teammate": "teammate, one term in the sum",
    "collusion": "collusion, no masks",
}
_COMPUTATION = (
    "Computation is a multiple of DDPG's: the plain operations, plus the encrypted ones times h, "
    "which is how many plain operations one of those costs."
)


def sections(document: Row) -> list[Section]:
    ran = [row for row in document["rows"] if "not_run" not in row]
    compared = [x for x in ran if x["paper"] or x["approach"] == BY_ALGORITHM["ppmarl"]]
    every = [
        _table_one(document),
        _rewards(ran),
        _reward_function(ran),
        _secret("q-values", "q", ran, ["The secret is an agent's own value for the row."]),
        _observations(document, ran),
        _membership(document["membership"]),
        tables.differencing(document["differencing"]),
        _against_paper(document, compared),
        _spelled(document, tables.computation(ran)),
        tables.traffic(ran),
        tables.scaling(document["scaling"]),
    ]
    return [answer(document), *(_filled(x) for x in every if x.rows or x.lead)]


def _filled(section: Section) -> Section:
    """Without the columns that apply to no row."""
    kept = [n for n, _ in enumerate(section.header) if any(x[n] != ABSENT for x in section.rows)]
    header, *rows = ([line[n] for n in kept] for line in (section.header, *section.rows))
    return section._replace(header=header, rows=rows)


def _judged(key: str, digits: int, verdict: str | None = None) -> Column:
    """`verdict` is the key that says whether the figure is conclusive, if not its own."""

    def show(row: Row) -> str:
        if (doubt := caveat(row, verdict or key)) == NOT_MEASURED:
            return NOT_MEASURED
        return number(key, digits)(row) + f" ({doubt})" * bool(doubt)

    return show


def _read(task: str, row: Row) -> str:
    if "not_run" in row:
        return ABSENT
    opened = ", but a member's key opens any upload" * bool(row["key_opens_uploads"])
    return finding(secrets_of(task, row), "coordinator").words + opened


def _table_one(document: Row) -> Section:
    rows, seeds, default = document["rows"], document["seeds"], document["default"]
    columns = {
        "RMSE, blind": number("blind_coordinator", 3),
        "RMSE, coordinator": _judged("rmse_coordinator", 3, "observation_r2_coordinator"),
        "Messages cut an agent's RMSE by": _judged(
            "rmse_messages_add", 3, "observation_r2_teammate"
        ),
        "Gains": lambda row: number("gains", 1)(row) + _shortened(document, row),
        "Steps": number("steps", 0),
        **tables.relative_costs(),
    }
    notes = [
        f"Task {document['task']}, scheme {document['scheme']}. "
        + (f"Means over {seeds} seeds, with 95% intervals." if seeds > 1 else "One seed."),
        "RMSE is the strongest attack's error on observations and actions. Compare it with the "
        "blind guess's in the same row: where they are equal, the attack learned nothing.",
        *["Lower gains are better."] * any(x.get("higher_is_better") is False for x in rows),
    ]
    if not document["run"]:
        if document["format"] == 2:
            columns |= {name: x for name, x in tables.describing().items() if name != "Mode"}
            key = "o, a, r and q are observations, actions, rewards and local values."
        else:
            columns = {
                "Sent": operator.itemgetter("public"),
                "The coordinator read": functools.partial(_read, document["task"]),
                **columns,
            }
            key = "Gains are the task's score."
        notes += [
            f"{default} is the default, and each Default row changes one thing in it. Energy, CPU "
            f"and delay are multiples of DDPG's. {key}",
            *_cut_short(rows),
            f"{ENCRYPTED_MADDPG} is not trained. Its costs and attacks come from one update of "
            "untrained MLPs, without releases; its gains are plaintext MADDPG's.",
            *["FedQ flies with 17 discrete moves; the others steer freely."]
            * (document["task"] == "drone"),
        ]
    return by_approach("Table I, measured", rows, columns, notes + tables.not_run(rows))


def _cut_short(rows: list[Row]) -> list[str]:
    note = "A quick audit cuts rows short, so compare gains only where Table I's steps are alike."
    return [note] * any(row.get("shortened") for row in rows)


def _shortened(document: Row, row: Row) -> str:
    """Where some rows trained in full, the others' gains are no match for theirs."""
    cut = {x["approach"]: x["shortened"] for x in document["rows"] if "steps" in x}
    mixed = document["format"] > 2 and len(set(cut.values())) > 1
    name = PLAIN_MADDPG if row["approach"] == ENCRYPTED_MADDPG else row["approach"]
    return " (cut short)" * (mixed and cut.get(name, False))


def _against_paper(document: Row, rows: list[Row]) -> Section:
    section = tables.against_paper(rows)
    for row, line in zip(rows, section.rows, strict=True):
        line[section.header.index("Gains")] += _shortened(document, row)
    notes = [_COMPUTATION] * (document["format"] > 2)
    return section._replace(notes=[*section.notes, *notes, *_cut_short(rows)])


def _spelled(document: Row, section: Section) -> Section:
    names = {"h": "Slowdown of an encrypted operation, h"} if document["format"] > 2 else {}
    return section._replace(header=[names.get(x, x) for x in section.header])


def _secret(title: str, secret: str, rows: list[Row], notes: list[str]) -> Section:
    columns = {name: _judged(f"{secret}_r2_{party}", 2) for party, name in PARTIES.items()}
    columns |= {
        f"Control: {x}": number(f"{secret}_control_{key}", 2) for key, x in _CONTROLS.items()
    }
    return by_approach(f"Attacks on {title}, as R²", rows, columns, notes)


def _rewards(rows: list[Row]) -> Section:
    notes = [
        "R² is the share of a blind guess's squared error that the attack removes, for the agent "
        "who is read best. The secret is the reward as the task paid it, before any decoy or "
        "noise, and summed over the row's steps under lookahead. Where all are paid alike, a "
        "teammate knows it from the start.",
        "An attack is the best of ridge regression, nearest neighbours and a neural network. It "
        "learns from the truth of some episodes, is scored on others, and is told which row each "
        "slot holds. The coordinator may have members encrypt what it chooses. In collusion, it "
        "has every secret of one teammate.",
        "A control runs the same attack on the same networks with a protection taken away, and "
        f"with an upload that holds nothing but the secret. Unless it passes {SUCCESS}, the "
        "attack's failure is inconclusive. A party that is sent nothing needs no control.",
    ]
    return _secret("rewards", "reward", rows, notes)


def _reward_function(rows: list[Row]) -> Section:
    columns = {
        "From the sums": number("reward_function_sums", 2),
        "Control: from behaviour alone": number("reward_function_behaviour", 2),
        "Control: told the rewards": number("reward_function_told", 2),
    }
    notes = [
        "A teammate watches the first member's observations and actions, and regresses on them the "
        "sums that it receives at the start of a run, less its own term. A figure is the "
        "correlation of its guess with that member's rewards, on other episodes. Cover and noise "
        "hide single rewards, and average out here.",
        "From behaviour alone, it gets no message, and guesses from how the member's trained steps "
        "differ from its first ones. Told the rewards, it shows how well this regression can do.",
    ]
    measured = [row for row in rows if "reward_function_told" in row]
    return by_approach("Attacks on a reward function, as correlation", measured, columns, notes)


def _observations(document: Row, rows: list[Row]) -> Section:
    def judged(view: str, party: str) -> Column:
        return _judged(f"rmse_{view}", 3, f"observation_r2_{party}")

    columns = {
        "Blind, on the others": number("blind_agent", 3),
        PARTIES["alone"]: number("rmse_alone", 3),
        PARTIES["teammate"]: judged("agent", "teammate"),
        "From its messages alone": judged("messages", "teammate"),
        "From uploads opened with its key": judged("keyed_coordinator", "collusion"),
        PARTIES["collusion"]: judged("collusion", "collusion"),
        "Control: R² from pooled experience": number("observation_control", 2),
    }
    drone = document["task"] == "drone"
    truth = "positions and movements, in km" if drone else "scaled observations and actions"
    notes = [
        f"The secret is the others' {truth}. A teammate that sees the whole task errs little "
        "before any message. The controls on rewards count here too, as the messages are the same."
    ]
    return by_approach("Attacks on observations, as RMSE", rows, columns, notes)


def _membership(found: Row | None) -> Section:
    title, header = "Membership inference", ["Policy", "Epsilon", "AUC"]
    if not found or "not_run" in found:
        return Section(title, header, [], [], [f"Not run: {found['not_run']}"] if found else [])
    rows = [
        [
            name,
            f"{arm['spent'][0]:.2f}" if arm["spent"] else "none",
            f"{arm['auc']:.2f}" + " (inconclusive)" * (not found["conclusive"]),
        ]
        for name, arm in found["arms"].items()
    ]
    notes = [
        f"PP-MARL trains for {found['updates']} updates on logs of {found['episodes']} episodes "
        f"of random play, {STEPS} steps each. The attacker has the policies, and tells those "
        "episodes from as many others by how closely the policies repeat their actions.",
        "AUC is the area under the ROC curve, with the scores read whichever way does better. "
        f"Chance stays under {0.5 + found['chance_margin']:.2f} nineteen times in twenty, and the "
        f"control must pass {SUCCESS}. Having so few episodes favours the attack. They are too "
        "few to learn the task from, so this says nothing of DP-SGD's cost. DP-SGD bounds what "
        "an attack can gain, but not to nothing.",
    ]
    return Section(title, header, rows, notes)
