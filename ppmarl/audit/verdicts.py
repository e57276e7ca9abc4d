"""What the attacks' figures amount to, in words, and what a reader can do about it."""

from typing import NamedTuple

from ppmarl.audit.cells import Row

NOT_MEASURED = "not measured"
_NOTICEABLE, _SUBSTANTIAL = 0.02, 0.1
"""As R². The best of several attacks on pure noise stays below the first."""
_BEYOND = {"teammate": "alone", "collusion": "teammate"}

Secrets = dict[str, tuple[Row, str]]
"""By heading: the row, and the start of its keys."""


class Finding(NamedTuple):
    words: str
    most: float = 0.0
    doubt: str | None = None
    """Why a failure says nothing."""


def secrets_of(task: str, row: Row, own_rewards: Row | None = None) -> Secrets:
    return {
        "Rewards": (row, "reward"),
        **({"Own rewards": (own_rewards, "reward")} if own_rewards else {}),
        "q-values": (row, "q"),
        "Positions" if task == "drone" else "Observations": (row, "observation"),
    }


def caveat(row: Row, key: str) -> str | None:
    """If the figure under `key` is no evidence of privacy."""
    if key.rpartition("_")[2] in row.get("not_measured", ()):
        return NOT_MEASURED
    return "inconclusive" if key in row.get("inconclusive", ()) else None


def _listed(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def finding(secrets: Secrets, party: str) -> Finding:
    """What the party read, beyond what a part of its view gave."""
    gains, doubt = {}, None
    for name, (row, secret) in secrets.items():
        if reason := row.get("not_measured", {}).get(party):
            return Finding(NOT_MEASURED, doubt=f"Not measured: {reason}.")
        if row.get(key := f"{secret}_r2_{party}") is not None:
            gains[name.lower()] = row[key] - (row.get(f"{secret}_r2_{_BEYOND.get(party)}") or 0)
            if caveat(row, key):
                doubt = "Unknown: the attacks failed, but they failed on their controls too."
    found = _listed([f"{x:.0%} of {name}" for name, x in gains.items() if x >= _NOTICEABLE])
    words = found or "nothing measurable" + ", though not conclusively" * bool(doubt)
    return Finding(words, max(gains.values(), default=0), doubt)


def known_already(secrets: Secrets) -> str:
    known = [
        x.lower() for x, (row, key) in secrets.items() if (row.get(f"{key}_r2_alone") or 0) > 0.5
    ]
    return f"A teammate could already tell most of the others' {_listed(known)}. " * bool(known)


def _verdict(found: Finding, verb: str, remedy: str) -> str:
    if found.most >= _SUBSTANTIAL:
        return f"Yes: {verb} {found.words}. {remedy}"
    if found.most >= _NOTICEABLE:
        return f"A little: {verb} {found.words}."
    return found.doubt or f"Not in these attacks: {verb} {found.words}."


def questions(secrets: Secrets) -> list[str]:
    """Each with its answer, and with a remedy if that is yes."""
    row, own = (secrets.get(x, secrets["Rewards"])[0] for x in ("Rewards", "Own rewards"))
    coordinator, teammate, collusion = (finding(secrets, x) for x in ("coordinator", *_BEYOND))
    defaults = "train with the default algorithm, scheme and critic"
    apart = f"Unless you trust them not to collude, {defaults}, in a team of three or more."
    together = _verdict(collusion, "collusion added", apart)
    if row["key_opens_uploads"]:
        together = f"Yes: one member's key opens another's upload. {apart}"
    return [
        "Can the coordinator read a member's data? "
        + _verdict(coordinator, "it read", f"Unless you trust it with that, {defaults}."),
        "Do the messages tell a teammate about a member? "
        + _verdict(
            teammate,
            "they gave it",
            "A larger team dilutes that, and --dp reward bounds what it learns of any one reward.",
        )
        + f" {known_already(secrets)}".rstrip(),
        f"Can the coordinator and a teammate read more together? {together}",
        f"Can a teammate who watches a member work out what it is paid for? {_watching(row, own)}",
    ]


def _watching(row: Row, own: Row) -> str:
    alike = "All are paid alike, so each knows already." * row["settings"]["shared_reward"]
    sums, behaviour = (own.get(f"reward_function_{x}") for x in ("sums", "behaviour"))
    if behaviour is None:
        return alike or "Not measured: the member had no teammate, or no reward that varied."
    most = max(sums or 0, behaviour) ** 2
    verdict = "Yes" if most > 0.5 else "In part" if most >= _SUBSTANTIAL else "Not in this attack"
    if most < _SUBSTANTIAL and own["reward_function_told"] ** 2 <= 0.5:
        return f"{alike} Unknown: the attack failed, even when told the true rewards.".strip()
    return (
        (f"{alike} With rewards of their own, {verdict.lower()}" if alike else verdict)
        + f": its guess at the member's rewards had a correlation of {behaviour:.2f} from "
        + (
            "behaviour alone. "
            if sums is None
            else f"behaviour alone, and {sums:.2f} from the sums. "
        )
        + "No encryption prevents this. If that is a secret, keep the member's observations and "
        "actions from its teammates."
    )
