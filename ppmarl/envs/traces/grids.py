"""Counts of vehicles that are already on a grid."""

import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ppmarl.arrays import Array
from ppmarl.errors import TaskError

_LARGEST_BYTES = 1 << 28
_MOST_VEHICLES = 1e9


def is_grid(path: Path) -> bool:
    return path.suffix.lower() in (".npz", ".npy")


def read_grids(paths: Sequence[Path]) -> Array:
    """The files' days, in order: [days, slots, rows from the south, columns from the west]."""
    grids = [_read_grid(path) for path in paths]
    if len({grid.shape[1:] for grid in grids}) > 1:
        raise TaskError(f"the files' slots, rows and columns differ: {[x.shape for x in grids]}")
    return np.concatenate(grids)


def _read_grid(path: Path) -> Array:
    try:
        counts = _load(path)
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile) as error:
        raise TaskError(f"cannot read {path} as a NumPy array of counts: {error}") from error
    if counts.ndim not in (3, 4) or not counts.size or counts.dtype.kind not in "uif":
        raise TaskError(
            f"{path} holds {counts.dtype} of shape {counts.shape}; counts must be numbers of shape "
            "(days, slots, rows, columns), or (slots, rows, columns) for one day"
        )
    for place in np.argwhere(~((counts >= 0) & (counts <= _MOST_VEHICLES)))[:1]:
        raise TaskError(f"{path} has a count of {counts[*place]} at {place.tolist()}")
    return counts.reshape(-1, *counts.shape[-3:])


def _load(path: Path) -> Array:
    loaded = np.load(path, mmap_mode="r")
    if isinstance(loaded, np.ndarray):
        _check_size(loaded.nbytes)
        return loaded
    with loaded:
        _check_size(sum(member.file_size for member in loaded.zip.infolist()))
        if "counts" not in loaded and len(loaded) != 1:
            raise ValueError(f"name one of {loaded.files} counts")
        return np.asarray(loaded["counts" if "counts" in loaded else loaded.files[0]])


def _check_size(size: int) -> None:
    if size > _LARGEST_BYTES:
        raise ValueError(f"it holds {size >> 20} MB, and the limit is {_LARGEST_BYTES >> 20}")


def regrid(counts: Array, zones: int) -> Array:
    """[days, slots, rows, columns] -> [days, slots, zones²]. A cell is divided by its area."""
    north, east = (_overlaps(zones, cells) for cells in counts.shape[2:])
    return np.array([(north @ day @ east.T).reshape(len(day), -1) for day in counts])


def _overlaps(zones: int, cells: int) -> Array:
    """The share of each cell that lies in each zone, along one side: [zones, cells]."""
    edges = np.linspace(0, cells, zones + 1)[:, None]
    return np.diff(np.clip(edges - np.arange(cells), 0, 1), axis=0)
