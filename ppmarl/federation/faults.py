"""What can go wrong between machines."""

from ppmarl.errors import PpmarlError


class FederationError(PpmarlError):
    """A party is refused, refuses, or has waited too long. Trying again would not help."""


class Setback(Exception):
    """A link or a peer failed. Everyone goes back to a checkpoint, and meets again."""


def reason_for_peers(error: PpmarlError) -> str:
    """Only a refusal's text is known to be fit to send. A task's may quote a path or a password."""
    return str(error) if isinstance(error, FederationError) else "a fault of its own"
