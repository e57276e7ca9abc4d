"""Train on all that JaxMARL and VMAS register, and check random play against their own loops.

    python usecases/benchmarks/registries.py jaxmarl|vmas [NAME...]

Each task trains for one update. An illegal move makes a reward NaN, which stops the run.
Set EPISODES=4 for the slowest: storm, road_traffic and pollock.
"""

import os
import sys
import tempfile
from functools import partial

import numpy as np

import ppmarl
from ppmarl.runs.evaluation import playing
from ppmarl.runs.tasks import open_task

EPISODES = int(os.environ.get("EPISODES", 64))
TINY = {"copies": EPISODES, "eval_episodes": EPISODES, "hidden": (8,), "scheme": "none"}
TINY |= {"algo": "ppo", "updates": 1, "steps_per_update": 8}
ARGUMENTS = {"het_mass": {"mass_noise": 0}}
"""Its one draw serves a whole batch, so the standard errors would be too small."""


def jaxmarl_task(name):
    """The factory, and the returns of random play through the library's `step`."""
    import jax
    import jax.numpy as jnp
    import jaxmarl

    def legal(env, state):
        return env.get_legal_moves(state) if name == "hanabi" else env.get_avail_actions(state)

    masked = name == "hanabi" or "SMAX" in name

    def factory():
        env = jaxmarl.make(name)

        class Strict(type(env)):
            def step_env(self, key, state, actions):
                fine = jnp.stack([legal(self, state)[x][actions[x]] for x in self.agents]).all()
                seen, state, rewards, *rest = super().step_env(key, state, actions)
                paid = jax.tree.map(lambda x: jnp.where(fine, x, jnp.nan), rewards)
                return seen, state, paid, *rest

        return Strict() if masked else env

    def one_step(env, key, state):
        key, *keys = jax.random.split(key, len(env.agents) + 1)
        actions = {
            x: jax.random.categorical(k, jnp.log(1.0 * legal(env, state)[x]))
            if masked
            else env.action_space(x).sample(k)
            for x, k in zip(env.agents, keys, strict=True)
        }
        listed = name.startswith("storm")
        _, state, rewards, dones, _ = env.step(
            key, state, [*actions.values()] if listed else actions
        )
        paid = jnp.array(rewards if listed else [rewards[x] for x in env.agents])
        return state, paid.mean(), dones["__all__"]

    def returns():
        env, rng = jaxmarl.make(name), np.random.default_rng(0)
        keys = partial(rng.integers, 2**32, size=(EPISODES, 2), dtype=np.uint32)
        step, state = jax.jit(jax.vmap(partial(one_step, env))), jax.vmap(env.reset)(keys())[1]
        total, over = np.zeros(EPISODES), np.zeros(EPISODES, bool)
        while not over.all():
            state, paid, done = step(keys(), state)
            total, over = total + np.where(over, 0, paid), over | np.asarray(done, bool)
        return total

    return factory, returns


def vmas_task(name):
    import vmas

    def returns():
        env = vmas.make_env(name, EPISODES, max_steps=100, seed=0, **ARGUMENTS.get(name, {}))
        total, over = np.zeros(EPISODES), np.zeros(EPISODES, bool)
        while not over.all():
            _, rewards, done, _ = env.step(env.get_random_actions())
            paid = np.mean([x.numpy().ravel() for x in rewards], axis=0)
            total, over = total + np.where(over, 0, paid), over | done.numpy()
        return total

    return partial(vmas.make_env, name, **ARGUMENTS.get(name, {})), returns


def check(factory, returns):
    names = open_task(factory, {}).spec.names
    with tempfile.TemporaryDirectory() as out:
        run = ppmarl.train(factory, out=out, teams=[names], **TINY)
    ours = run.task.score(playing(run.policy, run.task, 0, names), EPISODES, 0)
    theirs = returns()
    error = np.hypot(ours["standard_error"], theirs.std(ddof=1) / EPISODES**0.5)
    verdict = "agrees" if abs(ours["score"] - theirs.mean()) <= 3 * error + 1e-5 else "DIFFERS"
    return f"{verdict}: {ours['score']:.4g} against {theirs.mean():.4g} ± {error:.2g}"


if __name__ == "__main__":
    library, *chosen = sys.argv[1:]
    module = __import__(library)
    if library == "vmas":
        task, registry = vmas_task, module.scenarios + module.mpe_scenarios + module.debug_scenarios
    else:
        task, registry = jaxmarl_task, module.registered_envs
    for name in chosen or registry:
        try:
            print(name, check(*task(name)), flush=True)
        except ppmarl.PpmarlError as error:
            print(name, "refused:", error, flush=True)
