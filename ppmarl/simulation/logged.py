"""The task of training from agents' own logs."""

import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ppmarl.errors import TaskError
from ppmarl.simulation.logs import episode_starts, read_logs
from ppmarl.simulation.simulator import TaskSpec
from ppmarl.simulation.spaces import AgentSpec
from ppmarl.simulation.task import Task

LOGS = "logs"


class LoggedTask(Task):
    def __init__(self, arguments: Mapping[str, Any]) -> None:
        if list(arguments) != ["folder"]:
            raise TaskError("training on logs takes one argument: --env-arg folder=DIR")
        logs = read_logs(Path(str(arguments["folder"])))
        columns = list(logs.values())
        agents = tuple(agent.arranged(shrink=False) for agent in logs)
        super().__init__(TaskSpec(LOGS, agents, len(columns[0].step_id)), arguments)
        self.logs, self.logged_episodes = columns, len(episode_starts(columns))

    @property
    def checksum(self) -> int:
        return zlib.crc32(str([log.checksum for log in self.logs]).encode())

    def follow(self, agents: Sequence[AgentSpec]) -> None:
        """Logs hold whole pictures, and no fine numbers."""
        super().follow([x for x in agents if not any(y.patch or y.fine for y in x.observation)])
