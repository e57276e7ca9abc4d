"""Real parties with a coordinator that tampers with 1,000 replies, then leaves 10,000 alone."""

import itertools

import numpy as np
import torch
from msgspec import msgpack

from ppmarl.runs.parties import Parties
from ppmarl.runs.planning import make_plan
from ppmarl.schemes.guarded import total

SMALL = {
    "rows": 64,
    "copies": 16,
    "memory_rows": 400,
    "hidden": [8],
    "network": "mlp",
    "local_steps": 2,
    "local_epochs": 1,
}
KINDS = ("dropped", "repeated", "replayed", "shifted", "scaled", "negated")


def ready(scheme):
    parties = Parties.on_trial(make_plan("drone", SMALL | {"scheme": scheme}))
    parties.set_up()
    parties.collect(10)
    return parties


def weights(parties):
    return torch.cat([x.weights for agent in parties.agents for x in agent.learner.networks()])


def forged(kind, vectors, reply, earlier, holder, rng):
    """`holder` only lends its arithmetic, which is public."""
    ciphertexts = {"dropped": vectors[1:], "repeated": [*vectors[1:], vectors[1]]}
    if kind in ciphertexts:
        return reply([total(ciphertexts[kind])])
    if kind == "replayed":
        return earlier
    rows, *packed = msgpack.decode(reply([total(vectors)]))[:3]
    ring = holder.ring
    residues, tags = (ring.unpack(x, len(x) // ring.width) for x in packed)
    if kind == "shifted":
        shift = np.zeros(max(rows, holder.part_rows))
        shift[rng.integers(rows)] = 10 ** rng.uniform(-3, 0)
        residues[:, : len(shift)] = ring.add(residues[:, : len(shift)], holder.encode(shift))
    else:
        change = ring.add if kind == "scaled" else lambda x, _: ring.subtract(0 * x, x)
        residues, tags = change(residues, residues), change(tags, tags)
    return msgpack.encode([rows, ring.pack(residues), ring.pack(tags)])


def tampered(scheme, count=1000):
    """Before each, an honest round under the same key. Ledgers are wiped, or three would end it."""
    parties, rng, learned, rounds = ready(scheme), np.random.default_rng(0), 0, itertools.count(1)
    coordinator, replies = parties.coordinator, []
    tell = coordinator.tell
    coordinator.tell = lambda team, message: replies.append(message) or tell(team, message)
    for kind in itertools.islice(itertools.cycle(KINDS), count):
        parties.exchange(next(rounds))
        team, before, earlier = coordinator.teams[0], weights(parties), replies[-1].ciphertext
        holder, reply = parties.agents[0].link.keyring.key.holder, team.reply
        coordinator.combine = lambda team, vectors: vectors
        team.reply = lambda x: forged(kind, x[0], reply, earlier, holder, rng)  # noqa: B023
        parties.exchange(next(rounds))
        del coordinator.combine
        learned += not weights(parties).equal(before)
        for agent in parties.agents:
            agent.ledger.incidents.clear()
    return learned, coordinator.discarded


def honest(scheme, count=10_000):
    """Sums of 2,048 rows, half of them at the very bound."""
    parties, rng = ready(scheme), np.random.default_rng(0)

    def one_sum(agent, round_id):
        agent.round_id = round_id
        yield from agent.link.begin_round()
        values = np.concatenate([rng.uniform(-1, 1, 1024), np.resize([1.0, -1.0], 1024)])
        yield from agent.link.sum(values, 1.0)
        yield from agent.link.end_round()

    for round_id in range(1, count + 1):
        scripts = [(agent, one_sum(agent, round_id)) for agent in parties.agents]
        scripts.append((parties.coordinator, parties.coordinator.run_round(round_id)))
        parties.run("training", scripts)
    return parties.coordinator.discarded


if __name__ == "__main__":
    for scheme in ("ckks", "secagg"):
        learned, refused = tampered(scheme)
        print(f"{scheme}: of 1,000 tampered replies, {refused} refused and {learned} learned from")
        print(f"{scheme}: of 10,000 honest replies, {honest(scheme)} refused", flush=True)
