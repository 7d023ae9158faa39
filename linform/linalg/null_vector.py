"""What the data determine in a design too wide to factor, from one random null vector."""

from typing import NamedTuple

import numpy as np
from scipy.sparse.linalg import lsmr

from linform.arrays import Floats, Mask
from linform.linalg.coordinates import CentredCoordinates
from linform.linalg.partitions import Partitions
from linform.linalg.row_space import can_write_out

# On columns of unit norm, the vector's entries are of order 1 or else the solver's error.
_NOISE = 1e-7
_TOLERANCE = 1e-14
_MOST_STEPS = 20_000


class NullVector(NamedTuple):
    """With probability 1, a row that is orthogonal to ``vector`` is so to the whole null space.

    Attributes
    ----------
    vector
        (p,), on the centred columns. It is scaled so that a product below 1 is the solver's error.
    involved
        (p,): the columns that take part in a dependency.
    """

    vector: Floats
    involved: Mask


def random_null_vector(rows: Partitions) -> NullVector | None:
    """v - X⁺Xv for a random v, by one solve. None if that shows no dependency."""
    coordinates, p = CentredCoordinates.of_unit_norm(rows, None), rows.layout.n_columns
    vector = _null_part(coordinates, np.random.default_rng(0).normal(size=p))
    involved = np.abs(vector) > _NOISE
    if not involved.any():
        return None
    scales = coordinates.basis.diagonal()
    # A column of zeros has no norm to go by.
    vector *= np.where(scales > 0, scales, 1.0)
    typical_row_norm = (p / rows.total_weight) ** 0.5
    return NullVector(vector / (_NOISE * typical_row_norm), involved)


def _null_part(coordinates: CentredCoordinates, vector: Floats) -> Floats:
    """v - X⁺Xv: directly for few rows, and else by LSMR. Zero if that does not converge."""
    if can_write_out(coordinates.rows):
        x = coordinates.matrix()[0]
        shortest: Floats = np.linalg.lstsq(x, x @ vector, rcond=None)[0]
        return vector - shortest
    x = coordinates.operator(coordinates.rows)
    solved, _, steps, *_ = lsmr(
        x, x @ vector, atol=_TOLERANCE, btol=_TOLERANCE, conlim=0, maxiter=_MOST_STEPS
    )
    return vector - solved if steps < _MOST_STEPS else np.zeros(len(vector))
