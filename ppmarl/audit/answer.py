"""A report's first screen: who learns what under the default, at what cost, and what says so."""

from ppmarl.audit.approaches import CLEAR, OWN_REWARDS
from ppmarl.audit.cells import Row
from ppmarl.audit.membership import CONTROL, DEFAULTS, PROTECTED
from ppmarl.audit.tables import ABSENT, Section, not_run
from ppmarl.audit.verdicts import Secrets, caveat, finding, known_already, questions, secrets_of

PARTIES = {
    "coordinator": "Coordinator",
    "alone": "Teammate, before any message",
    "teammate": "Teammate, with its messages",
    "collusion": "Both in collusion",
}
_TERMS = (
    "The coordinator is the server that adds up the members' uploads. A q-value is a member's "
    "estimate of its future rewards. The table is about single steps, and its teammate sees no "
    "more of a member than the task shows it."
)


def answer(document: Row) -> Section:
    rows = {row["approach"]: row for row in document["rows"] if "not_run" not in row}
    title, header, made = "Who learns what, and at what cost", ["Attacker"], _made(document)
    if (row := rows.get(document["default"])) is None:
        failed = [x for x in document["rows"] if x["approach"] == document["default"]]
        return Section(title, header, [], made, not_run(failed))
    secrets = secrets_of(document["task"], row, rows.get(OWN_REWARDS))
    body = [
        [name, *(_share(source, f"{secret}_r2_{party}") for source, secret in secrets.values())]
        for party, name in PARTIES.items()
    ]
    subject, cost = _subject(document, row), _cost(row, rows.get(CLEAR))
    if document["format"] == 2:
        lead, terms = [f"{subject} {_findings(secrets)}", cost], []
    else:
        lead, terms = [*questions(secrets), f"{subject} {cost}"], [_TERMS]
    notes = [
        "A figure is the share of another agent's secret that the best attack explained (R²). "
        "A failed attack proves nothing. It is inconclusive if it failed on its control too."
        + " Own rewards is the task with rewards=own."
        * (OWN_REWARDS in rows),
        *terms,
        *_policies(document["membership"], row),
        *made,
    ]
    return Section(title, [*header, *secrets], body, notes, lead)


def _share(row: Row, key: str) -> str:
    return caveat(row, key) or (ABSENT if row.get(key) is None else f"{row[key]:.0%}")


def _subject(document: Row, row: Row) -> str:
    named = [
        f"{x} {row['settings'][x]}" for x in ("algo", "critic", "scheme") if x in row["settings"]
    ]
    # The default, `release`, adds no noise to a plain sum.
    noise = f"dp {row['settings']['dp']}" if row["noised"] else "no differential privacy"
    settings = ", ".join([*named, noise])
    if document["run"]:
        return f"This is the run {document['run']} ({settings})."
    changed = ", ".join(sorted(document["settings"].keys() - {"env_args"}))
    caveats = f", with {changed} set" * bool(changed) + ", cut short" * bool(row["shortened"])
    return f"This is the default for {document['task']} ({settings}){caveats}."


def _findings(secrets: Secrets) -> str:
    """As format 2 put them."""
    read, told, added = (
        finding(secrets, x).words for x in ("coordinator", "teammate", "collusion")
    )
    return (
        f"The coordinator read {read}. {known_already(secrets)}Messages gave a teammate {told}. "
        f"Collusion added {added}."
    )


def _cost(row: Row, clear: Row | None) -> str:
    def costs(x: Row) -> tuple[str, str, str]:
        sent = x["bytes_per_update"] / 1e3
        return f"{x['gains']:,.2f}", f"{x['cpu_seconds']:,.1f}", f"{sent:,.0f}"

    score, seconds, sent = costs(row)
    text = (
        f"It scored {score}{'' if row['higher_is_better'] else ' (lower is better)'}, "
        f"in {seconds} CPU seconds, and sent {sent} KB an update."
    )
    if clear is None:
        return text
    score, seconds, sent = costs(clear)
    return f"{text} The same in the clear scored {score}, in {seconds} s, and sent {sent} KB."


def _policies(membership: Row | None, row: Row) -> list[str]:
    exposed = "Without DP-SGD, a policy may leak the episodes that trained it."
    lines = [exposed] * (row["settings"]["dp"] != "sgd")
    if membership and membership.get("conclusive"):
        auc = {name: f"{arm['auc']:.2f}" for name, arm in membership["arms"].items()}
        lines.append(
            f"Membership inference reached an AUC of {auc[DEFAULTS]} on the defaults for logs, "
            f"{auc[CONTROL]} on a policy made to memorise, and {auc[PROTECTED]} on that under "
            f"DP-SGD; chance gives up to {0.5 + membership['chance_margin']:.2f}."
        )
    elif membership:
        lines.append("Membership inference was inconclusive.")
    return [" ".join(lines)] if lines else []


def _made(document: Row) -> list[str]:
    def describe(made: Row) -> str:
        machine, commit = made["machine"], made["commit"] or "unknown"
        libraries = ", ".join(f"{name} {version}" for name, version in made["libraries"].items())
        return (
            f"by ppmarl {made['version']} (commit {commit[:12]}{commit[40:]}) at {made['date']}, "
            f"on {machine['system']} with {machine['cores']} cores of {machine['processor']} and "
            f"{machine['memory_gb']} GB; {libraries}."
        )

    earlier = (f"Some rows were measured {describe(x)}" for x in document["earlier_provenance"])
    return [f"Measured {describe(document['provenance'])}", *earlier]
