"""Picks the point from which each atom is measured."""

from collections.abc import Sequence
from math import ceil, frexp, log2
from typing import NamedTuple

import numpy as np

from linform.arrays import EPS, Floats, Indices
from linform.design.monomials import Atom, Atoms
from linform.design.reading import Reading

# Enough for a rough median. The spread leaves out one in this many at each end, as outliers.
_SAMPLE_ROWS, _TAIL = 64, 16
# An atom stays as it is if its highest power loses no more bits than this.
_TOLERATED_BITS = 0.6
# The size of such an atom's highest power is rounded to a multiple of this many bits.
_COARSE_BITS = 16
_LARGEST_EXPONENT = np.finfo(np.float64).maxexp - 1


class Centre(NamedTuple):
    """Roughly where an atom's values lie. Zero for ``at`` leaves it as it is."""

    at: float
    spread: float


def choose_centres(found: Atoms, reading: Reading, rows: Indices | None) -> tuple[Centre, ...]:
    """From a few of these rows (None for all). Any centre is right; a near one saves passes."""
    sample = _sample(found.atoms, reading, rows)
    sample[~np.isfinite(sample)] = 0
    sample.sort()
    size = sample.shape[1]
    tail = size // _TAIL
    picked = sample.take((tail, size // 2, size - 1 - tail), axis=1).tolist()
    return tuple(map(_centre, picked, found.degrees))


def _sample(atoms: Sequence[Atom], reading: Reading, rows: Indices | None) -> Floats:
    weights = reading.weights
    if weights is not None and not (weights if rows is None else weights[rows]).all():
        rows = np.flatnonzero(weights > 0) if rows is None else rows[weights[rows] > 0]
    count = len(reading.table if rows is None else rows)
    spaced = slice(0, count, ceil(count / _SAMPLE_ROWS))
    chosen = spaced if rows is None else rows[spaced]
    sample = np.empty((len(atoms), len(range(count)[spaced])))
    node, values = None, sample
    with np.errstate(all="ignore"):
        for row, atom in enumerate(atoms):
            if atom.node is not node:
                node, values = atom.node, reading.numbers(atom.node)[chosen]
            sample[row] = values if values.ndim == 1 else values[:, atom.column]
    return sample


def _centre(quantiles: list[float], degree: int) -> Centre:
    low, middle, high = quantiles
    spread = high / 2 - low / 2
    if not spread:
        return Centre(middle, abs(middle) * EPS)
    if degree * log2(1 + abs(middle) / spread) <= _TOLERATED_BITS:
        # Only the order of magnitude matters then, and equal centres share their basis.
        step = max(_COARSE_BITS // degree, 1)
        return Centre(0.0, 2.0 ** min(step * round(log2(spread) / step), _LARGEST_EXPONENT))
    # A centre of few bits has exact powers.
    grid = 2.0 ** (frexp(spread)[1] - 2)
    return Centre(round(middle / grid) * grid, 2 * grid)
