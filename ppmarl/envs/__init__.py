"""Tasks: built-in simulators, and the adapter for any PettingZoo environment."""

from ppmarl.envs import drone, gridworld, iov

__all__ = ["drone", "gridworld", "iov"]
