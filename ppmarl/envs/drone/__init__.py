"""Drone coverage: drones spread out to cover targets in a square."""

from ppmarl.envs.drone.core import DroneSimulator
from ppmarl.envs.drone.env import DroneEnv, parallel_env
from ppmarl.envs.drone.oracle import oracle_scores
from ppmarl.envs.drone.rules import DroneRules

__all__ = ["DroneEnv", "DroneRules", "DroneSimulator", "oracle_scores", "parallel_env"]
