"""The default study with one thing changed at a time: other attacks, defences and step sizes."""

from ppmarl.robust import ATTACKS
from ppmarl.studies.gossip import GossipStudy

DEFENCES = [
    {"radius": 0.5},
    {"radius": 0.005},
    {"radius": 0.0005},
    {"radius": "adaptive"},
    {"radius": "adaptive", "graph": "ring"},
    {"link_loss": 0.3},
    {"defence": "trimmed_mean"},
]
ISOLATED = [
    {"critic_rate": 0.01},
    {"critic_rate": 0.1},
    {"critic_rate": 0.2},
    {"critic_rate": 0.3},
    {"actor_rate": 0.3},
    {"actor_rate": 3},
    {"episodes": 12_800},
    {"episodes": 12_800, "critic_rate": 0.1},
]


def returns(condition, **settings):
    """[seeds, agents]"""
    return GossipStudy(**settings).run_condition(condition).returns


def row(label, *numbers):
    if isinstance(label, dict):
        label = ", ".join(f"`{key}={value}`" for key, value in label.items())
    print("|", " | ".join([label, *(f"{x.mean():.1f}" for x in numbers)]), "|", flush=True)


if __name__ == "__main__":
    print("| Isolated, with | Honest return |\n|---|---|")
    for change in ISOLATED:
        row(change, returns("isolated", **change)[:, 1:])
    print("\n| Change | Honest return, attacked | All agents', with no attacker |\n|---|---|---|")
    for change in DEFENCES:
        row(
            change,
            returns("defended", **change)[:, 1:],
            returns("defended_without_attack", **change),
        )
    print("\n| Attack | Plain gossip | ClippedGossip |\n|---|---|---|")
    for name in ATTACKS:
        row(f"`{name}`", *(returns(x, attack=name)[:, 1:] for x in ("attacked", "defended")))
