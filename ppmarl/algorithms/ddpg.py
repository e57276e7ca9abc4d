"""DDPG: each agent learns from its own reward. It reveals nothing, as it sends nothing."""

from ppmarl.algorithms.agent import Agent, Belongings
from ppmarl.algorithms.local import Batch
from ppmarl.arrays import Array
from ppmarl.protocol.party import Script
from ppmarl.protocol.session import Session


class DdpgAgent(Agent):
    def __init__(self, session: Session, index: int, belongings: Belongings) -> None:
        super().__init__(session, index, belongings)
        self.critic = self.make_critic(1)

    def add_up(self, values: Array, bound: float) -> Script[Array]:
        yield from ()
        return values

    def train(self, batch: Batch) -> Script[None]:
        yield from ()
        with self.learning:
            self.critic.learn_alone(batch, self.round_id)
