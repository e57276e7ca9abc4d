"""Nine turbines with nine owners, on FLORIS's wake model. Each is paid for its own power."""

import numpy as np
from floris import FlorisModel
from gymnasium import spaces

from ppmarl.simulation import BatchedEnv

SIDE, SPACING = 3, 5 * 126.0  # Five rotor diameters of the NREL 5 MW turbine.
MOST_YAW, DIRECTIONS, SPEEDS = 25.0, (258.0, 282.0), (7.0, 10.0)
TURBULENCE = 0.06


def draw_winds(count, rng):
    """[count, direction and speed]."""
    return np.column_stack([rng.uniform(*DIRECTIONS, count), rng.uniform(*SPEEDS, count)])


def model_in(winds, yaws, model=None):
    """`yaws` is [winds, turbines], in degrees."""
    model = model or FlorisModel("defaults")
    east, north = np.divmod(np.arange(SIDE**2), SIDE)
    model.set(
        layout_x=east * SPACING,
        layout_y=north * SPACING,
        wind_directions=winds[:, 0],
        wind_speeds=winds[:, 1],
        turbulence_intensities=np.full(len(winds), TURBULENCE),
        yaw_angles=np.asarray(yaws, float),
    )
    return model


def megawatts(model):
    """[winds, turbines]."""
    model.run()
    return model.get_turbine_powers() / 1e6


class Farm(BatchedEnv):
    """An episode is one steady wind, which every owner measures before it sets its yaw."""

    copies_wanted = 512

    def __init__(self):
        self.possible_agents = [f"turbine_{n}" for n in range(SIDE**2)]
        self.model = FlorisModel("defaults")

    def observation_space(self, agent):
        return spaces.Box(*np.float32([DIRECTIONS, SPEEDS]).T)

    def action_space(self, agent):
        return spaces.Box(-MOST_YAW, MOST_YAW, (1,))

    def reset(self, copies, rng):
        self.rng = rng
        return self.restart(np.ones(copies, bool))

    def restart(self, ended):
        self.winds = draw_winds(len(ended), self.rng)
        return dict.fromkeys(self.possible_agents, self.winds)

    def step(self, actions):
        yaws = np.hstack([actions[agent] for agent in self.possible_agents])
        power = megawatts(model_in(self.winds, yaws, self.model))
        over = np.ones(len(yaws), bool)
        seen = dict.fromkeys(self.possible_agents, self.winds)
        return seen, dict(zip(self.possible_agents, power.T, strict=True)), over, ~over
