"""PP-MARL's defaults on a simulator with continuous actions, tuned on mpe2's simple_spread."""

from ppmarl.runs.presets.modes import Settings
from ppmarl.simulation.simulator import TaskSpec

CONTINUOUS: Settings = {
    "lookahead": 4,
    "critic_init_scale": 0.07,
    "local_steps": 6,
    "local_epochs": 2,
    "actor_every": 2,
    "error_gain": 2.1,
    "actor_lr": 1.4e-3,
    "critic_lr": 2.3e-3,
    "adam_betas": (0.6, 0.98),
    "target_rate": 0.9,
    "exploration": 0.55,
    "exploration_updates": 60,
    "action_penalty": 0.015,
}


def is_continuous(task: TaskSpec) -> bool:
    return all(
        field.kind == "box" for agent in task.agents for field in (*agent.observation, agent.action)
    )
