"""The paper's Theorem 2: where linear critics end up under a fixed policy.

The gridworld has 36^4 states, so this uses an MDP small enough to solve exactly.
"""

import itertools

import numpy as np

from ppmarl.studies.gossip import GossipStudy
from ppmarl.studies.gossip.learner import ActorCritics

AGENTS, STATES, FEATURES = 4, 8, 3
DISCOUNT, TRACE_DECAY, EXPLORATION = 0.7, 0.6, 0.4
JOINT_ACTIONS = np.array(list(itertools.product((0, 1), repeat=AGENTS)))

_rng = np.random.default_rng(2)
PHI = _rng.normal(size=(STATES, FEATURES)).astype(np.float32)
THETA = _rng.normal(scale=2, size=(AGENTS, FEATURES, 2))
# A walk on a ring, which all agents' actions steer: where it goes depends much on the policy.
_NEXT = (np.arange(STATES)[:, None] + JOINT_ACTIONS.sum(axis=1) - AGENTS // 2) % STATES
TRANSITIONS = np.eye(STATES)[_NEXT]
REWARDS = _rng.normal(size=(AGENTS, STATES, 1)) + _rng.normal(size=(AGENTS, STATES, 16))


def joint(policies):
    """[agents, states, actions] -> [states, joint actions]."""
    return np.prod([own[:, JOINT_ACTIONS[:, i]] for i, own in enumerate(policies)], axis=0)


def fixed_point(rewards):
    """Emphatic TD(λ)'s, for rewards [states, joint actions]."""
    odds = np.exp(PHI @ THETA)
    target = odds / odds.sum(axis=-1, keepdims=True)
    behaviour = (1 - EXPLORATION) * target + EXPLORATION / 2
    p, p_behaviour = (np.einsum("sa,sat->st", joint(x), TRANSITIONS) for x in (target, behaviour))
    visits, eye = np.linalg.matrix_power(p_behaviour, 1000)[0], np.eye(STATES)
    follow_on = np.linalg.solve(eye - DISCOUNT * p.T, visits)
    emphasis = TRACE_DECAY * visits + (1 - TRACE_DECAY) * follow_on
    left = PHI.T * emphasis @ np.linalg.inv(eye - DISCOUNT * TRACE_DECAY * p)
    return np.linalg.solve(
        left @ (eye - DISCOUNT * p) @ PHI, left @ (joint(target) * rewards).sum(1)
    )


def learn(condition, steps, copies=256, **settings):
    """Every agent's final weights, [agents, features]."""
    study = GossipStudy(
        **settings, copies=copies, local_actors=False, actor_rate=0, ratio_cap=1e9,
        critic_rate=0.2, critic_slowing=steps / 40,
        discount=DISCOUNT, trace_decay=TRACE_DECAY, exploration=EXPLORATION,
    )  # fmt: skip
    rng = np.random.default_rng(1)
    # The theorem takes the importance ratios to be right, so only the critics are attacked.
    channels = study.channels(condition)._replace(ratios=study.channels("cooperative").ratios)
    agents = ActorCritics(study.settings, FEATURES, 2, [rng], channels)
    agents.actor.weights[0] = THETA.reshape(AGENTS, -1)
    states, active = rng.integers(STATES, size=copies), np.ones((1, 1, copies), bool)
    for step in range(steps):
        agents.anneal(step / steps)
        sample = agents.act(PHI[states][None, None], rng.random((1, AGENTS, copies)), explore=True)
        action = np.ravel_multi_index(tuple(sample.actions[0]), (2,) * AGENTS)
        rewards = REWARDS[None, :, states, action]
        below = TRANSITIONS[states, action, :-1].cumsum(axis=1) <= rng.random((copies, 1))
        states = below.sum(axis=1)
        agents.learn(sample, rewards, PHI[states][None, None], active, ~active)
    return agents.critic.weights[0]


def distances(weights):
    """The worst honest agent's from the team's, the honest three's and the attacker's points."""
    points = map(fixed_point, (REWARDS.mean(axis=0), REWARDS[1:].mean(axis=0), REWARDS[0]))
    return [np.linalg.norm(weights[1:] - point, axis=1).max() for point in points]


if __name__ == "__main__":
    print("| Graph | Condition | Team's | Honest agents' | Attacker's |\n|---|---|---|---|---|")
    for graph, condition in itertools.product(
        ("complete", "ring"), ("cooperative", "attacked", "defended")
    ):
        cells = " | ".join(
            f"{x:.3f}" for x in distances(learn(condition, 2000, graph=graph, radius="adaptive"))
        )
        print(f"| {graph} | {condition} | {cells} |")
