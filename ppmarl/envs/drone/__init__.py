"""Drone coverage: drones spread out to cover targets in a 1 km square."""

from ppmarl.envs.drone.core import DroneRules, DroneSimulator
from ppmarl.envs.drone.env import DroneEnv, parallel_env
from ppmarl.envs.drone.oracle import oracle_scores

__all__ = ["DroneEnv", "DroneRules", "DroneSimulator", "oracle_scores", "parallel_env"]
