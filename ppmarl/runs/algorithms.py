"""Which parties each algorithm has."""

from collections.abc import Callable
from typing import NamedTuple

from ppmarl.algorithms.agent import Agent, Belongings
from ppmarl.algorithms.ddpg import DdpgAgent
from ppmarl.algorithms.facmac import FacmacAgent, FacmacCoordinator
from ppmarl.algorithms.fedavg import FedAvgAgent, FedAvgCoordinator
from ppmarl.algorithms.fedq import FedQAgent
from ppmarl.algorithms.maddpg import MaddpgAgent, MaddpgCoordinator
from ppmarl.protocol.session import Session
from ppmarl.team.coordinator import Coordinator
from ppmarl.team.critic_coordinator import PrivateCoordinator
from ppmarl.team.exchange import PrivateAgent


class Roles(NamedTuple):
    agent: Callable[[Session, int, Belongings], Agent]
    coordinator: Callable[[Session], Coordinator] | None


ALGORITHMS = {
    "ppmarl": Roles(PrivateAgent, PrivateCoordinator),
    "ddpg": Roles(DdpgAgent, None),
    "maddpg": Roles(MaddpgAgent, MaddpgCoordinator),
    "facmac": Roles(FacmacAgent, FacmacCoordinator),
    "fedq": Roles(FedQAgent, None),
    "fedavg": Roles(FedAvgAgent, FedAvgCoordinator),
}
