"""What the privacy statement says of a scheme, from what the scheme itself declares."""

from collections.abc import Sequence
from typing import NamedTuple

from ppmarl.protocol.session import Session
from ppmarl.schemes.base import Workload
from ppmarl.team.signal import bounds_influence


class Claims(NamedTuple):
    against: str
    """Whom a single upload is hidden from."""
    assumes: list[str]
    gaps: list[str]


def scheme_claims(session: Session, workloads: Sequence[Workload], fewest: int) -> Claims:
    """There is a workload for each team, and none had fewer members than `fewest`.

    Where the teams differ, the weakest claim counts.
    """
    scheme, sizes = session.scheme, [min(len(team), fewest) for team in session.teams]
    declared = list(map(scheme.protection, workloads, sizes))
    colluders = min(x.colluders for x in declared)
    checked = all(x.checks_sums for x in declared)
    against, assumes, gaps = "the coordinator", [], []
    if not checked:
        assumes.append("The coordinator computes each reply as the protocol says.")
    if colluders:
        agents = "any one agent" if colluders == 1 else f"up to {colluders} agents of a team"
        against += f", even if it colludes with {agents}"
        against += f" (a sum has at least {min(sizes)} members)"
        gaps.append(
            "A coordinator that colludes with agents learns what they do, and so the total of the "
            "other agents' terms." + " With their help it can also forge replies." * checked
        )
    else:
        assumes.append("The coordinator colludes with no agent.")
    if not all(x.hides_results for x in declared):
        gaps.insert(0, "The coordinator reads each total, and any other result that it computes.")
    assumes += [
        "The links between agents are authenticated.",
        f"The {scheme.name} scheme is as secure as it declares.",
    ]
    return Claims(against, assumes, gaps)


def on_liars(session: Session, sums_rewards: bool) -> str:
    bounded = sums_rewards and all(bounds_influence(session, team) for team in session.teams)
    return (
        "Only totals are checked for range, so an agent can lie unnoticed, even past its bound. "
        + (
            "Each member limits the others' weight in its learning by the size of its own term, "
            "which bounds that harm and does not remove it. "
            if bounded
            else "Such lies can ruin training. "
        )
        + "After a total out of range, an audit may show teammates each other's values of that "
        "round, under noise."
    )
