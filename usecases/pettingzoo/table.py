"""Encrypted PP-MARL against plaintext MADDPG and random play, all on the default settings."""

from pathlib import Path

import numpy as np

import ppmarl
from ppmarl.runs.sweep import run_folder, sweep

PURSUIT = {
    "x_size": 6, "y_size": 6, "n_pursuers": 3, "n_evaders": 4,
    "obs_range": 3, "surround": False, "max_cycles": 25,
}  # fmt: skip
COOPERATIVE = {
    "spread_continuous": ("mpe2.simple_spread_v4:parallel_env", {"continuous_actions": True}),
    "spread_discrete": ("mpe2.simple_spread_v4:parallel_env", {}),
    "speaker_listener": ("mpe2.simple_speaker_listener_v4:parallel_env", {}),
    "pursuit": ("pettingzoo.sisl.pursuit_v6:parallel_env", PURSUIT),
}
ADVERSARY = "mpe2.simple_adversary_v3:parallel_env"
SEEDS = dict.fromkeys(COOPERATIVE, range(2)) | {"pursuit": range(1)}
EPISODES, OUT = 200, Path("runs/pettingzoo")


def against_random(key, env, random_agents):
    folder = run_folder(OUT, key)
    return ppmarl.evaluate(folder, env=env, episodes=EPISODES, random_agents=random_agents)


def listed(scores):
    return ", ".join(f"{score:.1f}" for score in scores)


if __name__ == "__main__":
    runs = {
        (name, algo, seed): (
            env,
            {"algo": algo, "seed": seed, "env_args": arguments, "eval_episodes": EPISODES},
        )
        for name, (env, arguments) in COOPERATIVE.items()
        for seed in SEEDS[name]
        for algo in ("ppmarl", "maddpg")
    }
    done = sweep(runs | {("adversary", 0): (ADVERSARY, {})}, OUT)
    print("| Task | Random | PP-MARL, encrypted | MADDPG, plaintext | Share of MADDPG's gain |")
    print("|---|---|---|---|---|")
    for name, (env, _) in COOPERATIVE.items():
        everyone = done[name, "ppmarl", 0]["agent_scores"]
        floor = against_random((name, "ppmarl", 0), env, everyone)["score"]
        ours, theirs = (
            [done[name, x, seed]["score"] for seed in SEEDS[name]] for x in ("ppmarl", "maddpg")
        )
        share = (np.mean(ours) - floor) / (np.mean(theirs) - floor)
        print(f"| {name} | {floor:.1f} | {listed(ours)} | {listed(theirs)} | {share:.0%} |")

    teams = done["adversary", 0]["teams"]
    floor = against_random(("adversary", 0), ADVERSARY, [name for team in teams for name in team])
    print("\n| Team, against random play | Random | PP-MARL, encrypted |\n|---|---|---|")
    for team, rivals in (teams, teams[::-1]):
        trained = against_random(("adversary", 0), ADVERSARY, rivals)
        scores = (result["agent_scores"][team[0]] for result in (floor, trained))
        print(f"| {', '.join(team)} | {' | '.join(f'{score:.1f}' for score in scores)} |")
