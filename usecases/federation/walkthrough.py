"""Follows docs/federation.md, with the commands on that page. Each party has its own folder."""

import json
import re
import shlex
import shutil
from pathlib import Path

HERE = Path(__file__).parent
PAGE = (HERE.parents[1] / "docs/federation.md").read_text().replace("\\\n", "")
COMMANDS = re.findall(r"^ppmarl (.*?)(?: +#.*)?$", PAGE, re.MULTILINE)
SERVERS, AGENTS = ("coordinator", "world"), ("agent_0", "agent_1", "agent_2", "agent_3")


def documented(role, ending):
    """The page's one command of this kind."""
    [found] = {x for x in COMMANDS if x.startswith(role) and x.endswith(ending)}
    return found


class Walkthrough:
    """`run(folder, words)` gives a command's output, and `train(commands)` runs several at once.

    `changes` replace the page's addresses, and anything else that must differ here.
    """

    def __init__(self, root, run, train, changes):
        self.root, self._run, self._train, self.changes = root, run, train, changes
        for party in (*SERVERS, *AGENTS, "authority"):
            (root / party).mkdir()
            shutil.copy(HERE / "feeder.py", root / party)

    def words(self, command):
        for old, new in self.changes.items():
            command = command.replace(old, new)
        return shlex.split(command)

    def run(self, party, command):
        return json.loads(self._run(self.root / party, [*self.words(command), "--json"]))

    def enrol(self, newcomers, everyone):
        for party in newcomers:
            asking = documented("provision me --request agent_0", "").replace("agent_0", party)
            made = self.run(party, asking)["request"]
            shutil.copy(self.root / party / made, self.root / "authority")
        signed = self.run("authority", documented("provision ca", f"{newcomers[-1]}.csr"))
        for party in everyone:
            shutil.copy(self.root / "authority/ca/roster.json", self.root / party / "me")
            assert self.run(party, documented("roster", ""))["fingerprint"] == signed["fingerprint"]

    def train(self, commands, out):
        self._train({self.root / party: self.words(x) for party, x in commands.items()})
        asking = documented("status", "").replace("run", out)
        return {party: self.run(party, asking) for party in commands}

    def follow(self):
        """Gives every party's status after each of the three trainings, and the agents' results."""
        founders = (*SERVERS, *AGENTS[:3])

        def commands(ending):
            return {party: documented(party.partition("_")[0], ending) for party in founders}

        self.enrol(founders, founders)
        first = self.train(commands("--out run --updates 20"), "run")
        longer = self.train(commands("--out run --updates 40"), "run")
        self.enrol(AGENTS[3:], (*SERVERS, *AGENTS))
        wider = {x: documented(x, "--env-arg sites=4") for x in SERVERS}
        wider |= dict.fromkeys(AGENTS[:3], documented("agent", "--out run2 --from run"))
        wider = self.train(wider | {AGENTS[3]: documented("agent", "--out run2")}, "run2")
        results = {
            agent: {x: self.run(agent, documented(x, "")) for x in ("export", "evaluate")}
            for agent in AGENTS
        }
        return first, longer, wider, results
