"""Which parties each algorithm has."""

from collections.abc import Callable
from typing import NamedTuple

from ppmarl.parties.agent import Agent, Belongings
from ppmarl.parties.baselines.ddpg import DdpgAgent
from ppmarl.parties.baselines.facmac import FacmacAgent, FacmacCoordinator
from ppmarl.parties.baselines.fedavg import FedAvgAgent, FedAvgCoordinator
from ppmarl.parties.baselines.fedq import FedQAgent
from ppmarl.parties.baselines.maddpg import MaddpgAgent, MaddpgCoordinator
from ppmarl.parties.coordinator import Coordinator
from ppmarl.parties.private_agent import PrivateAgent
from ppmarl.parties.private_coordinator import PrivateCoordinator
from ppmarl.parties.session import Session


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
