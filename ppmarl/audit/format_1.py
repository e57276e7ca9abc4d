"""The report as 0.2.0 wrote it, against which its audits are verified."""

from ppmarl.audit import tables
from ppmarl.audit.cells import Row
from ppmarl.audit.tables import Section, by_approach, describing, not_run, number, relative_costs


def sections(document: Row) -> list[Section]:
    rows = document["rows"]
    ran = [row for row in rows if "not_run" not in row]
    return [
        _main(document),
        tables.against_paper(ran),
        _attacks(ran),
        tables.differencing(document["differencing"]),
        tables.computation(ran),
        tables.traffic(ran),
        tables.scaling(document["scaling"]),
    ]


def _main(document: Row) -> Section:
    columns = {
        **describing(),
        "RMSE, coordinator": number("rmse_coordinator", 3),
        "RMSE, agent": number("rmse_agent", 3),
        "Gains": number("gains", 1),
        **relative_costs(),
    }
    seeds, drone = document["seeds"], document["task"] == "drone"
    truth = "positions and movements, in km" if drone else "scaled observations and actions"
    notes = [
        f"Task {document['task']}, scheme {document['scheme']}. "
        + (f"Means over {seeds} seeds, with 95% intervals." if seeds > 1 else "One seed.")
        + (" A quick audit trains for less time, which can lower the gains." * document["quick"]),
        f"RMSE is the strongest attack's error on held-out {truth}: higher protects more. "
        "Energy, CPU and delay are multiples of DDPG's. o, a, r and q are observations, actions, "
        "rewards and local values.",
        "MADDPG-HE1 is not trained. Its costs and attacks come from two updates of an untrained "
        "model, without releases; its gains are plaintext MADDPG's.",
        *(["FedQ flies with 17 discrete moves; the others steer freely."] * drone),
        *(["Gains are the mean delay in ms, so lower is better."] * (document["task"] == "iov")),
        *not_run(document["rows"]),
    ]
    return by_approach("Table I, measured", document["rows"], columns, notes)


def _attacks(rows: list[Row]) -> Section:
    columns = {
        "Blind": number("blind_coordinator", 3),
        "Coordinator": number("rmse_coordinator", 3),
        "Its strongest attack": lambda row: ", ".join(row["strongest_attacks"]["coordinator"]),
        "Coordinator given the key": number("rmse_keyed_coordinator", 3),
        "Blind, on the others": number("blind_agent", 3),
        "Agent": number("rmse_agent", 3),
        "Agent, from messages alone": number("rmse_messages", 3),
        "R² of others' q, from own q": number("r2_own_q", 2),
        "R², with the reply too": number("r2_own_q_and_reply", 2),
    }
    notes = [
        "Each attack learns from one party's view of known episodes, and is scored on others. It "
        "is the best of ridge regression, nearest neighbours and a neural network. The blind "
        "guess is the mean. The attacker is told which row each slot holds.",
        "Without a key, the coordinator's view is the bytes of the uploads. That an attack fails "
        "on them shows that nothing was left in the clear; it is no test of the scheme's "
        "security.",
    ]
    return by_approach("Inference attacks", rows, columns, notes)
