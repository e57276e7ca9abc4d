"""Five CityLearn homes on one connection. Each pays its own bill, and a fifth of the peak's."""

import copy
import functools

import gymnasium
import numpy as np
from citylearn.citylearn import CityLearnEnv
from citylearn.data import DataSet
from citylearn.reward_function import RewardFunction
from gymnasium import spaces

DATA_SET = "citylearn_challenge_2022_phase_1"
SEEN = ("hour", "non_shiftable_load", "solar_generation", "electrical_storage_soc")
HOURS, DAYS = 48, 364
LIMIT_KW = 5.0
PEAK_PRICE = 1.0  # Dollars for each kWh that the street draws above the limit.


class Bills(RewardFunction):
    def calculate(self, observations):
        drawn = np.array([home["net_electricity_consumption"] for home in observations])
        tariff = np.array([home["electricity_pricing"] for home in observations])
        peak = PEAK_PRICE * max(drawn.sum() - LIMIT_KW, 0)
        return (-tariff * drawn.clip(0) - peak / len(drawn)).tolist()


@functools.cache
def load_city():
    schema = DataSet.get_schema(DATA_SET)
    for name, observation in schema["observations"].items():
        observation["active"] = name in SEEN
    city = CityLearnEnv(schema, episode_time_steps=HOURS + 1)
    city.reward_function = Bills(city.get_metadata())
    return city


class Street(gymnasium.Env):
    """CityLearn's `reset` takes no seed, and every arm must be scored on the same days."""

    def __init__(self):
        self.city = copy.deepcopy(load_city())  # Far quicker than loading it again.
        self.observation_space, self.action_space = (
            spaces.Tuple(spaces.Box(home.low, home.high) for home in homes)
            for homes in (self.city.observation_space, self.city.action_space)
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        start = 24 * int(self.np_random.integers(DAYS - HOURS // 24))
        self.city.episode_time_steps = [[start, start + HOURS]]
        return self.city.reset(), {}

    def step(self, actions):
        observations, bills, over, _ = self.city.step([list(own) for own in actions])
        return observations, bills, False, over, {}
