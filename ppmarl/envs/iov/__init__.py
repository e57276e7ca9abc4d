"""IoV edge controllers: base stations share a city's control requests, to keep delay low."""

from ppmarl.envs.iov.city import City, open_city
from ppmarl.envs.iov.core import IovSimulator
from ppmarl.envs.iov.env import IovEnv, parallel_env
from ppmarl.envs.iov.network import Network
from ppmarl.envs.iov.rules import IovRules

__all__ = ["City", "IovEnv", "IovRules", "IovSimulator", "Network", "open_city", "parallel_env"]
