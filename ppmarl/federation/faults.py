"""What can go wrong between machines."""

from ppmarl.errors import PpmarlError


class FederationError(PpmarlError):
    """A party is refused, refuses, or has waited too long. Trying again would not help."""


class Setback(Exception):
    """A link or a peer failed. Everyone goes back to a checkpoint, and meets again."""
