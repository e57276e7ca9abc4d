"""Maps of who serves each zone, in the busiest slot of the test days."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Circle, Patch

import ppmarl
from ppmarl.envs.iov.core import observations
from ppmarl.envs.iov.optimum import optimal_split

COLOURS = ["tab:blue", "tab:orange", "tab:green", "tab:purple", "lightgrey"]


def draw_map(axes, city, demand, split):
    network, side = city.network, city.rules.side
    shares = np.zeros((len(split), len(demand)))
    for own, zones, taken in zip(shares, network.covered, split, strict=True):
        own[zones] = taken
    sizes = 0.45 * side / city.rules.zones * np.sqrt(demand / demand.max())
    for place, size, own in zip(network.centres, sizes, shares.T, strict=True):
        if size:
            slices = [*own, max(1 - own.sum(), 0)]
            axes.pie(
                slices, colors=COLOURS, radius=size, center=(place.real, place.imag), frame=True
            )
    for place, radius, colour in zip(network.stations, network.radii, COLOURS, strict=False):
        axes.plot(place.real, place.imag, "^", color=colour, markeredgecolor="black", markersize=9)
        reach = Circle((place.real, place.imag), radius, fill=False, color=colour, linewidth=0.7)
        axes.add_patch(reach)
    axes.set(xlim=(0, side), ylim=(0, side), aspect="equal")


def draw_assignments(folders, cities, path):
    figure = Figure(figsize=(10, 7.4), layout="constrained")
    for row, (name, folder) in zip(figure.subplots(len(folders), 3), folders.items(), strict=True):
        city, policy = cities[name], ppmarl.load_policy(folder)
        totals, network = city.scored_vehicles.sum(axis=2), city.network
        day, slot = np.unravel_index(totals.argmax(), totals.shape)
        demand = city.demand(city.scored_vehicles[day, slot])
        bids = policy(dict(zip(policy.actors, observations(network, demand), strict=True)))
        splits = {
            "DB": network.nearest_split(),
            "PP-MARL": network.split(list(bids.values())),
            "Optimum": optimal_split(network, demand),
        }
        for axes, (label, split) in zip(row, splits.items(), strict=True):
            draw_map(axes, city, demand, split)
            axes.set_title(f"{label}: {network.total_delay(demand, split) / demand.sum():.1f} ms")
        hour, minute = divmod(slot * 24 * 60 // totals.shape[1], 60)
        row[0].set_ylabel(f"{name} at {hour:02}:{minute:02}, km")
    labels = [*policy.actors, "cloud"]
    keys = [Patch(color=colour, label=x) for colour, x in zip(COLOURS, labels, strict=True)]
    figure.legend(handles=keys, ncols=len(keys), frameon=False, loc="outside lower center")
    figure.savefig(path, dpi=110)
