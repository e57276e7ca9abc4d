"""The errors that bad input raises. The CLI prints their message and exits 2."""


class PpmarlError(Exception):
    """Bad input; the message names the cause."""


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
