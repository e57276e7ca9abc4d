"""PP-MARL's defaults on a simulator with continuous actions, tuned on mpe2's simple_spread."""

from ppmarl.envs.batch import TaskSpec
from ppmarl.runs.presets.modes import Settings

CONTINUOUS: Settings = {
    "critic_init_scale": 0.16,
    "actor_every": 2,
    "error_gain": 2.1,
    "actor_lr": 1.5e-3,
    "critic_lr": 3e-3,
    "adam_betas": (0.6, 0.98),
    "target_rate": 0.75,
    "exploration": 0.5,
    "exploration_updates": 40,
    "action_penalty": 0.015,
}


def is_continuous(task: TaskSpec) -> bool:
    return all(
        field.kind == "box" for agent in task.agents for field in (*agent.observation, agent.action)
    )
