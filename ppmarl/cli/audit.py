"""`ppmarl canaries`."""

from dataclasses import asdict
from typing import Annotated

import typer
from typer import Option

from ppmarl.cli.output import JsonFlag, print_json, print_table


def canaries(
    dp: Annotated[str, Option(metavar="sgd|reward", help="The mode to audit.")] = "sgd",
    mechanism: Annotated[str | None, Option(metavar="gaussian|laplace")] = None,
    epsilon: Annotated[float | None, Option(help="The budget to test; 4 by default.")] = None,
    delta: float | None = None,
    trials: Annotated[int | None, Option(help="More trials can show a higher bound.")] = None,
    confidence: float = 0.95,
    as_json: JsonFlag = False,
) -> None:
    """Plant canaries and bound epsilon from below. Exits 1 if the bound passes the claim."""
    from ppmarl.audit.canaries import audit_privacy

    settings = {"mechanism": mechanism, "epsilon": epsilon, "delta": delta}
    audit = audit_privacy(dp, trials=trials, confidence=confidence, **settings)
    if as_json:
        print_json(asdict(audit) | {"consistent": audit.consistent})
    else:
        bound = f"{audit.epsilon_lower_bound:.3f}, at {confidence:.0%} confidence"
        print_table(
            None,
            [
                ("Claimed", f"epsilon {audit.claimed_epsilon:.3f}, delta {audit.delta:g}"),
                ("Lower bound on epsilon", f"{bound}, from {audit.trials:,} trials"),
                ("Verdict", "no fault found" if audit.consistent else "the claim is violated"),
            ],
        )
    raise typer.Exit(0 if audit.consistent else 1)
