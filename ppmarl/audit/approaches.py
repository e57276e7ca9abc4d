"""An audit's rows: how each is run and, for those of the paper's Table I, what it prints."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ppmarl.algorithms.algorithm import IN_THE_CLEAR


class Printed(NamedTuple):
    """Yuan, Chung and Fu, "PP-MARL", Table I."""

    rmse_coordinator: float
    rmse_agent: float
    gains: float
    megabytes: float
    execution_energy: float
    training_energy: float
    computation: str
    delay: float


class Approach(NamedTuple):
    mode: str
    private: str
    public: str
    settings: dict[str, Any]
    """Without `algo`, it has the task's default."""
    printed: Printed | None
    encrypted: bool = False
    """By the scheme that the audit is given."""
    discrete: bool = False
    """It needs discrete actions."""


BASELINE, PLAIN_MADDPG, ENCRYPTED_MADDPG = "DDPG", "MADDPG", "MADDPG-HE1"
CLEAR, SECAGG, OWN_REWARDS = VARIANTS = "Default-clear", "Default-secagg", "Default-own-rewards"
"""Each changes one thing in the default, and so trains for as long."""
BY_ALGORITHM = {"ppmarl": "PP-MARL-sum", "ppo": "PPO-sum"}
"""One of these is the task's default."""
RUN = "Run"
"""The one row of `audit --run`."""
_LINEAR, _RELU = ({"algo": "ppmarl", "critic": critic} for critic in ("linear", "relu"))
_SUMMED = ("central", "o, a, r, q", "encrypted share of the TD error")
APPROACHES = {
    BASELINE: Approach(
        "decentral", "o, a, r", "nothing", {"algo": "ddpg"},
        Printed(0.276, 0.044, 5.5, 0, 1, 1, "1", 1),
    ),
    PLAIN_MADDPG: Approach(
        "central", "nothing", "o, a, r", {"algo": "maddpg"},
        Printed(0, 0, 6.9, 0.34, 1, 14, "1.33", 1),
    ),
    "FedQ": Approach(
        "networked", "o, a", "r, q", {"algo": "fedq"},
        Printed(0.185, 0.041, 7.0, 0.32, 8.3, 13.3, "1.63", 2.2), discrete=True,
    ),
    "FACMAC": Approach(
        "central", "a", "o, r, q", {"algo": "facmac"},
        Printed(0.099, 0.015, 8.0, 0.19, 1, 9.28, "1.48", 1),
    ),
    "PP-MARL": Approach(
        "central", "o, a", "q, r", _LINEAR | IN_THE_CLEAR,
        Printed(0.191, 0.041, 9.4, 0.03, 1, 1.96, "1.01", 1),
    ),
    ENCRYPTED_MADDPG: Approach(
        "central", "nothing", "encrypted o, a, r", _RELU | {"dp": "none"},
        Printed(0.276, 0.052, 6.9, 3.3, 1, 128, "1.3 + 0.55h", 1), encrypted=True,
    ),
    "PP-MARL-HE1": Approach(
        "central", "o, a", "encrypted q, r; noised gradients", _RELU,
        Printed(0.276, 0.052, 9.4, 1.03, 1, 40, "1.0 + 0.16h", 1), encrypted=True,
    ),
    "PP-MARL-HE2": Approach(
        "central", "o, a", "encrypted q, r; noised gradients", _LINEAR,
        Printed(0.276, 0.044, 8.8, 0.03, 1, 2, "1.0 + 0.02h", 1), encrypted=True,
    ),
    "PP-MARL-sum": Approach(*_SUMMED, {"algo": "ppmarl"}, None, encrypted=True),
    "PPO-sum": Approach(*_SUMMED, {"algo": "ppo"}, None, encrypted=True),
    CLEAR: Approach(*_SUMMED, IN_THE_CLEAR, None),
    SECAGG: Approach(*_SUMMED, {"scheme": "secagg"}, None),
    OWN_REWARDS: Approach(*_SUMMED, {"env_args": {"rewards": "own"}}, None, encrypted=True),
}  # fmt: skip


class IdentityCritic(nn.Module):
    """MADDPG-HE1's local critic: it passes the observation and action on, padded to `q_size`."""

    def __init__(self, observation_size: int, action_size: int, q_size: int) -> None:
        super().__init__()
        self.padding = (0, q_size - observation_size - action_size)
        self.gain = nn.Parameter(torch.ones(()))  # A local critic must have a weight.

    def forward(self, observation: Tensor, action: Tensor) -> Tensor:
        return self.gain * nn.functional.pad(torch.cat([observation, action], dim=-1), self.padding)
