"""The built-in rules, [n, d] -> [d], and pre-steps, [n, d] -> [m, d].

They assume finite rows, and enough of them for `tolerate`: the hook sees to both.
"""

import zlib

import numpy as np

from ppmarl.arrays import Array

BUCKET_SIZE = 2
_WEISZFELD_STEPS, _WEISZFELD_TOLERANCE = 500, 1e-8


def mean(vectors: Array) -> Array:
    average: Array = vectors.mean(axis=0)
    return average


def median(vectors: Array) -> Array:
    """By coordinate (Yin et al., 2018)."""
    return trimmed_mean(vectors, (len(vectors) - 1) // 2)


def trimmed_mean(vectors: Array, tolerate: int) -> Array:
    """Drop the `tolerate` lowest and highest values of each coordinate (Yin et al., 2018)."""
    return mean(np.sort(vectors, axis=0)[tolerate : len(vectors) - tolerate])


def krum(vectors: Array, tolerate: int) -> Array:
    """The row that is closest to its n - tolerate - 2 nearest (Blanchard et al., 2017)."""
    return np.array(vectors[_by_krum_score(vectors, tolerate)[0]])


def multi_krum(vectors: Array, tolerate: int) -> Array:
    """The mean of the n - tolerate rows that Krum ranks best."""
    return mean(vectors[_by_krum_score(vectors, tolerate)[: len(vectors) - tolerate]])


def geometric_median(vectors: Array) -> Array:
    """Weiszfeld's iteration, with Vardi and Zhang's step for a centre that lies on a row."""
    centre = median(vectors)
    for _ in range(_WEISZFELD_STEPS):
        offsets = vectors - centre
        distances = _lengths(offsets)
        negligible = _WEISZFELD_TOLERANCE * np.median(distances)
        apart = distances > negligible
        weights = np.divide(1, distances, out=np.zeros_like(distances), where=apart)
        pull = weights @ offsets
        strength, held_by = float(np.linalg.norm(pull)), np.count_nonzero(~apart)
        if strength <= held_by + _WEISZFELD_TOLERANCE:
            break
        centre = centre + (1 - held_by / strength) * pull / weights.sum()
    return centre


def centered_clipping(
    vectors: Array, tolerate: int, radius: float | None = None, iterations: int = 3
) -> Array:
    """Move a centre by the mean of the clipped offsets to the rows (Karimireddy et al., 2021).

    The paper starts from the last round's answer. Starting from the median needs no memory.
    The default radius just reaches the n - tolerate rows nearest to it.
    """
    centre = median(vectors)
    reach = radius or np.sort(_lengths(vectors - centre))[len(vectors) - tolerate - 1]
    for _ in range(iterations):
        offsets = vectors - centre
        centre = centre + clipping_factors(_lengths(offsets), reach) @ offsets / len(vectors)
    return centre


def clipping_factors(lengths: Array, radius: Array | float) -> Array:
    """min(1, radius / length)."""
    return np.divide(radius, lengths, out=np.ones_like(lengths), where=lengths > radius)


def nearest_neighbour_mixing(vectors: Array, tolerate: int) -> Array:
    """Replace each row by the mean of its n - tolerate nearest (Allouah et al., 2023)."""
    kept = len(vectors) - tolerate
    nearest = np.argsort(_squared_distances(vectors), axis=1, kind="stable")[:, :kept]
    weights = np.zeros((len(vectors), len(vectors)))
    np.put_along_axis(weights, nearest, 1 / kept, axis=1)
    return weights @ vectors


def bucketing(vectors: Array, bucket_size: int = BUCKET_SIZE) -> Array:
    """Shuffle the rows, and average them in buckets (Karimireddy et al., 2022).

    The rows seed the shuffle, so that all who hold them agree. A liar who steers it still spoils
    only one bucket.
    """
    order = np.random.default_rng(zlib.crc32(vectors.tobytes())).permutation(len(vectors))
    buckets = np.split(order, range(bucket_size, len(order), bucket_size))
    return np.stack([mean(vectors[bucket]) for bucket in buckets])


def _by_krum_score(vectors: Array, tolerate: int) -> Array:
    nearest = np.sort(_squared_distances(vectors), axis=1)[:, 1 : len(vectors) - tolerate - 1]
    return np.argsort(nearest.sum(axis=1), kind="stable")


def _lengths(rows: Array) -> Array:
    lengths: Array = np.sqrt(np.einsum("nd,nd->n", rows, rows))
    return lengths


def _squared_distances(vectors: Array) -> Array:
    # About the median, the honest rows are short, so their products lose nothing to cancellation.
    centred = vectors - median(vectors)
    products = centred @ centred.T
    squares = products.diagonal()
    distances: Array = np.maximum(squares[:, None] + squares - 2 * products, 0)
    return distances
