"""The errors that bad input raises. The CLI prints their message and exits 2."""

from typing import Any


class PpmarlError(Exception):
    """Bad input; the message names the cause."""

    def __reduce__(self) -> tuple[Any, ...]:
        """Skips a subclass's constructor, so that any error survives the trip from a worker."""
        return type(self).__new__, (type(self), *self.args), vars(self)


class ConfigError(PpmarlError, ValueError):
    """A setting is unknown, mistyped or at odds with another."""


class TaskError(PpmarlError):
    """An environment or log is unsupported, or gave something unusable."""


class SchemeError(PpmarlError):
    """An encryption scheme cannot take a value, a ciphertext or a workload."""


class BudgetError(PpmarlError):
    """A charge would take a ledger past its privacy budget."""


class RobustnessError(PpmarlError, ValueError):
    """A robust rule cannot take these vectors or votes, or cannot withstand so many liars."""


class RunFolderError(PpmarlError):
    """A run folder is missing, damaged, in use or in the way."""


class PeerError(PpmarlError):
    """A party sent a message that must not be used."""

    def __init__(self, sender: str, fault: str) -> None:
        super().__init__(f"message from {sender}: {fault}")
        self.sender = sender


class DivergenceError(PpmarlError):
    """An agent's networks hold or give numbers that are not finite."""

    def __init__(self, agent: str, update: int) -> None:
        super().__init__(
            f"{agent}'s networks diverged in update {update}, and the last checkpoint is from "
            "before that; lower actor_lr and critic_lr, or check your own modules for NaN"
        )


class TeamError(PpmarlError):
    """A team cannot go on safely."""
