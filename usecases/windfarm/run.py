"""Alone, private and pooled beside FLORIS's yaw optimiser, on winds that training did not see."""

from pathlib import Path

import numpy as np
from farm import MOST_YAW, SIDE, draw_winds, megawatts, model_in
from floris.optimization.yaw_optimization.yaw_optimizer_sr import YawOptimizationSR
from matplotlib.figure import Figure

import ppmarl

OUT, SEEDS, STEPS = Path("runs/windfarm"), 3, 40_000
WINDS = draw_winds(300, np.random.default_rng(0))


def yaws_of(folder):
    policy = ppmarl.load_policy(folder)
    each = [policy(dict.fromkeys(policy.actors, wind.astype(np.float32))) for wind in WINDS]
    return np.array([np.concatenate([yaws[x] for x in policy.actors]) for yaws in each])


def draw(yaws, power, payments):
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    left, right = figure.subplots(1, 2)
    for name, colour in (("optimiser", "grey"), ("private", "#0072b2"), ("alone", "#d55e00")):
        left.plot(WINDS[:, 0], yaws[name][0][:, 1], ".", ms=3, color=colour, label=name)
    left.set(xlabel="Wind direction, degrees", ylabel="Yaw, degrees", title="A front turbine")
    left.legend(frameon=False)
    gains, places = (power["private"] - power["alone"]).mean(axis=0) * 1e3, np.arange(SIDE**2)
    right.bar(places - 0.2, gains, 0.4, color="#0072b2", label="own power")
    right.bar(places + 0.2, gains + payments * 1e3, 0.4, color="#009e73", label="after settlement")
    right.set_xticks([1, 4, 7], ["front row", "middle row", "back row"])
    right.set(ylabel="kW over training alone", title="Each owner's gain")
    right.axhline(0, color="black", lw=0.8)
    right.legend(frameon=False)
    figure.savefig(Path(__file__).with_name("farm.png"), dpi=110)


if __name__ == "__main__":
    result = ppmarl.compare("farm:Farm", steps=STEPS, steps_per_update=2, seeds=SEEDS, out=OUT)
    yaws = {"no yaw": [np.zeros((len(WINDS), SIDE**2))]}
    facing = model_in(WINDS, *yaws["no yaw"])
    optimiser = YawOptimizationSR(facing, -MOST_YAW, MOST_YAW, Ny_passes=[11, 4])
    for arm in list(result["arms"])[1:]:
        yaws[arm] = [yaws_of(OUT / f"{arm}-seed={seed}") for seed in range(SEEDS)]
    yaws["optimiser"] = [np.stack(optimiser.optimize(print_progress=False)["yaw_angles_opt"])]
    power = {
        x: np.array([megawatts(model_in(WINDS, y)).mean(axis=0) for y in yaws[x]]) for x in yaws
    }
    base, best = power["no yaw"].sum(), power["optimiser"].sum()
    for name, own in power.items():
        shares = np.round(100 * (own.sum(axis=1) - base) / (best - base))
        least = (own - power["alone"].mean(axis=0)).min(axis=1).mean() * 1e3
        print(
            f"{name}: {own.sum(axis=1).mean():.3f} MW, {shares}% of the gain, worst {least:+.0f} kW"
        )
    payments = np.array(list(result["settlement"].values()))
    print("Payments, kW:", np.round(payments * 1e3))
    draw(yaws, power, payments)
