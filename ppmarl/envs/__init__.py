"""Tasks: built-in simulators, and the adapter for any PettingZoo environment."""

from ppmarl.envs import drone, iov

__all__ = ["drone", "iov"]
