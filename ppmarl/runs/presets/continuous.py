"""PP-MARL's defaults on a simulator with continuous actions, tuned on mpe2's simple_spread."""

from ppmarl.envs.batch import TaskSpec
from ppmarl.runs.presets.modes import Settings

CONTINUOUS: Settings = {
    "critic_init_scale": 0.3,
    "actor_every": 2,
    "error_gain": 1.8,
    "discount": 0.88,
    "adam_betas": (0.6, 0.98),
    "target_rate": 0.6,
    "exploration_updates": 60,
    "action_penalty": 0.02,
}


def is_continuous(task: TaskSpec) -> bool:
    return all(
        field.kind == "box" for agent in task.agents for field in (*agent.observation, agent.action)
    )
