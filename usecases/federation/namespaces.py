"""Follows docs/federation.md with each party in a network namespace, on slow and lossy links.

It needs Linux, iproute2 and root. Each namespace has one TUN device, and this script carries the
packets between them, so it needs no netem in the kernel.
"""

import argparse
import asyncio
import fcntl
import os
import random
import struct
import subprocess
import sys
import tempfile
import threading
from collections import Counter
from contextlib import ExitStack
from ipaddress import IPv4Address
from pathlib import Path

from walkthrough import AGENTS, SERVERS, Walkthrough

HOSTS = {party: f"192.0.2.{n}" for n, party in enumerate((*SERVERS, *AGENTS), 1)}
TUNSETIFF, BARE_PACKETS = 0x400454CA, 0x1001  # From linux/if_tun.h: IFF_TUN | IFF_NO_PI.
PPMARL = [sys.executable, "-m", "ppmarl"]


def namespace(party):
    return f"ppmarl-{os.getpid()}-{party}"


def ip(*words):
    subprocess.run(["ip", *words], check=True)


def make_host(party, stack):
    """Gives the far end of its only link."""
    name, device = namespace(party), f"ppmarl{os.getpid()}"
    ip("netns", "add", name)
    stack.callback(ip, "netns", "delete", name)
    end = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(end, TUNSETIFF, struct.pack("16sH22x", device.encode(), BARE_PACKETS))
    ip("link", "set", device, "netns", name)
    ip("-n", name, "address", "add", f"{HOSTS[party]}/24", "dev", device)
    ip("-n", name, "link", "set", device, "up")
    return end


def carry_packets(ends, delay, loss, tally, stack):
    loop, rng = asyncio.new_event_loop(), random.Random(0)

    def forward(end):
        packet = os.read(end, 1 << 16)
        if packet[0] >> 4 == 4 and (target := ends.get(str(IPv4Address(packet[16:20])))):
            lost = rng.random() < loss
            tally["lost" if lost else "carried"] += 1
            if not lost:
                loop.call_later(delay, os.write, target, packet)

    for end in ends.values():
        loop.add_reader(end, forward, end)
    (thread := threading.Thread(target=loop.run_forever)).start()
    stack.callback(thread.join)
    stack.callback(loop.call_soon_threadsafe, loop.stop)


def run(folder, words):
    return subprocess.run([*PPMARL, *words], cwd=folder, check=True, stdout=subprocess.PIPE).stdout


def train(commands):
    unproxied = {key: x for key, x in os.environ.items() if not key.lower().endswith("_proxy")}
    with ExitStack() as stack:
        parties = []
        for folder, words in commands.items():
            inside = ["ip", "netns", "exec", namespace(folder.name), *PPMARL, *words]
            parties.append(subprocess.Popen(inside, cwd=folder, env=unproxied))
            stack.callback(parties[-1].kill)
        assert not any(party.wait() for party in parties)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--delay", type=float, default=0.025, help="seconds, each way")
    parser.add_argument("--loss", type=float, default=0.02, help="the share of packets")
    given, tally = parser.parse_args(), Counter()
    with tempfile.TemporaryDirectory() as root, ExitStack() as stack:
        (passphrase := Path(root, "passphrase")).write_text(os.urandom(16).hex())
        os.environ["PPMARL_PASSPHRASE_FILE"] = str(passphrase)
        ends = {address: make_host(party, stack) for party, address in HOSTS.items()}
        carry_packets(ends, given.delay, given.loss, tally, stack)
        hosts = {"hub.example": HOSTS["coordinator"], "sim.example": HOSTS["world"]}
        *trainings, results = Walkthrough(Path(root), run, train, hosts).follow()
        for statuses in trainings:
            assert all(x["state"] == "finished" for x in statuses.values())
            print({key: statuses["world"][key] for key in ("algo", "update", "epoch", "score")})
        for agent, result in results.items():
            scores = {key: result["evaluate"][key] for key in ("score", "random_score")}
            print(agent, result["export"], scores)
        print("packets:", dict(tally))
