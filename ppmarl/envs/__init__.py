"""Tasks: built-in simulators, and the adapter for any PettingZoo environment."""

from ppmarl.envs import drone

__all__ = ["drone"]
