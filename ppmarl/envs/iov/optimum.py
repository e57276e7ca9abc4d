"""The best split of each time slot: a second-order cone program, solved by Clarabel.

With flows x ≥ 0 and utilisations ρ = Σx, queues cost ρ·s/(1 − ρ) = s·(t − 1), where t(1 − ρ) ≥ 1.
The optimum never nears saturation, as a queue's marginal cost passes the cloud's well before it.
"""

import clarabel  # type: ignore[import-untyped]
import numpy as np
from scipy import sparse

from ppmarl.arrays import Array
from ppmarl.envs.iov.network import SERVICE_MS, Network, Split
from ppmarl.errors import TaskError

_SOLVED = (clarabel.SolverStatus.Solved, clarabel.SolverStatus.AlmostSolved)


def optimal_split(network: Network, demand: Array) -> Split:
    zones, sizes = np.concatenate(network.covered), [len(own) for own in network.covered]
    stations, links = len(sizes), len(zones)
    of_zone = _membership(zones, len(network.centres))
    of_station = _membership(np.repeat(np.arange(stations), sizes), stations)
    # Each station's cone is (t + 1 − ρ, t − 1 + ρ, 2), and Clarabel takes b − Ax.
    matrix = sparse.block_array(
        [
            [of_zone, None],
            [-sparse.eye_array(links), None],
            [
                sparse.kron(of_station, [[1], [-1], [0]]),
                sparse.kron(sparse.eye_array(stations), [[-1], [-1], [0]]),
            ],
        ],
        format="csc",
    )
    limits = np.concatenate([np.zeros(links), np.tile([1, -1, 2], stations)])
    costs = np.concatenate([-np.concatenate(network.head_start), np.full(stations, SERVICE_MS)])
    cones = [clarabel.NonnegativeConeT(len(network.centres) + links)]
    cones += [clarabel.SecondOrderConeT(3)] * stations
    no_squares = sparse.csc_array((len(costs), len(costs)))
    settings = clarabel.DefaultSettings()
    settings.verbose, settings.max_threads = False, 1

    slots = demand.reshape(-1, demand.shape[-1])
    bids = np.zeros((len(slots), links))
    for slot in np.flatnonzero(slots.any(axis=1)):
        # No controller takes more than 1, and huge bounds would spoil the solver's scaling.
        bounds = np.concatenate([np.minimum(slots[slot], stations), limits])
        found = clarabel.DefaultSolver(no_squares, costs, matrix, bounds, cones, settings).solve()
        if found.status not in _SOLVED:
            raise TaskError(f"the solver found no optimum for slot {slot}: {found.status}")
        np.divide(found.x[:links], slots[slot, zones], bids[slot], where=slots[slot, zones] > 0)
    bids = bids.reshape(*demand.shape[:-1], links)
    return network.split(np.split(bids, np.cumsum(sizes)[:-1], axis=-1))


def _membership(groups: Array, count: int) -> sparse.coo_array:
    links = len(groups)
    return sparse.coo_array((np.ones(links), (groups, np.arange(links))), shape=(count, links))
