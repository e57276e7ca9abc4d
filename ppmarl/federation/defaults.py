"""Where servers listen and how long parties wait, unless told otherwise."""

from dataclasses import dataclass

from ppmarl.errors import ConfigError

COORDINATOR_ADDRESS, WORLD_ADDRESS = "127.0.0.1:7410", "127.0.0.1:7411"


@dataclass(frozen=True)
class Timing:
    deadline: float = 30.0
    """Seconds before a peer that answers no ping is lost, and before the rest go on without it."""
    patience: float = 900.0
    """Seconds without progress before giving up. A live peer may be silent for a third of it."""

    def __post_init__(self) -> None:
        if not 0.5 <= self.deadline <= self.patience / 3 <= 1e6:
            raise ConfigError(
                "need a deadline of at least 0.5 s, and a patience of three deadlines or more "
                f"(a month at most); got {self.deadline:g} and {self.patience:g}"
            )

    @property
    def silence(self) -> float:
        return self.patience / 3


@dataclass(frozen=True)
class Endpoints:
    """Where a party answers its operator, as HOST:PORT. By default, nowhere."""

    health: str | None = None
    metrics: str | None = None
