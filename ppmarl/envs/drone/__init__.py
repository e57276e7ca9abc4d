"""Drone coverage: drones spread out to cover targets in a 1 km square."""

from ppmarl.envs.drone.core import DroneBatch, DroneRules
from ppmarl.envs.drone.face import DroneEnv, parallel_env
from ppmarl.envs.drone.oracle import oracle_scores

__all__ = ["DroneBatch", "DroneEnv", "DroneRules", "oracle_scores", "parallel_env"]
