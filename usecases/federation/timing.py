"""A federation against one process: score, time and bytes; also on slow links, and with 16."""

import asyncio
import tempfile
import threading
from pathlib import Path

import ppmarl
from ppmarl.federation.rehearsal import free_addresses, rehearsal

CASES = {
    "3 agents": ({}, None),
    "3 agents, through a counting relay": ({}, 0.0),
    "3 agents, 50 ms more a round trip": ({}, 0.025),
    "16 agents, 20 updates": ({"env_args": {"drones": 16}, "updates": 20}, None),
}


class Relay:
    """Forwards TCP to `target`, late by `delay` each way, and counts the bytes."""

    def __init__(self, target, delay):
        self.target, self.delay, self.bytes = target.split(":"), delay, 0
        [self.address] = free_addresses(1)
        threading.Thread(target=asyncio.run, args=(self.serve(),), daemon=True).start()

    async def serve(self):
        server = await asyncio.start_server(self.join, *self.address.split(":"))
        await server.serve_forever()

    async def join(self, reader, writer):
        try:
            far_reader, far_writer = await asyncio.open_connection(*self.target)
            await asyncio.gather(self.carry(reader, far_writer), self.carry(far_reader, writer))
        except OSError:
            writer.close()

    async def carry(self, reader, writer):
        later = asyncio.get_running_loop().call_later
        while data := await reader.read(1 << 20):
            self.bytes += len(data)
            later(self.delay, writer.write, data)
        later(self.delay, writer.close)


def federate(out, settings, delay):
    with rehearsal("drone", out, settings) as parties:
        relays = (
            {} if delay is None else {x: Relay(at, delay) for x, at in parties.addresses.items()}
        )
        for name in parties.agents:
            parties.jobs[name].keywords.update({x: relay.address for x, relay in relays.items()})
        for name in parties.jobs:
            parties.start(name)
        return parties.finish(), relays.get("coordinator")


if __name__ == "__main__":
    print("| Case | Share of the oracle | ms an update | In one process | Ratio |")
    print("|---|---|---|---|---|")
    notes = []
    for case, (settings, delay) in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            one = ppmarl.train("drone", out=Path(folder, "one"), **settings).summary
            many, relay = federate(Path(folder, "many"), settings, delay)
        ms, alone = (x["wall_seconds"] / x["updates"] * 1e3 for x in (many, one))
        share = many["score"] / many["oracle"]
        print(f"| {case} | {share:.1%} | {ms:.0f} | {alone:.0f} | {ms / alone:.2f} |", flush=True)
        if delay == 0:
            counts = [sum(sum(x.values()) for x in run["bytes"].values()) for run in (one, many)]
            notes.append(
                f"Bytes in a run: {counts[0]:,} by the meter in one process, {counts[1]:,} by the "
                f"coordinator's, and {relay.bytes:,} on its socket, with TLS and HTTP/2."
            )
    print("", *notes, sep="\n")
