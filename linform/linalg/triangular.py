"""Triangular algebra through NumPy alone.

SciPy's wheels bring a second BLAS. Called just after a pass, its threads fight NumPy's for the
cores, and a factorisation of a millisecond takes fifty.
"""

import numpy as np

from linform.arrays import Floats

# Up to this size, halving a triangle saves less than the calls cost.
_BASE_SIZE = 48
#: Work on a large triangle goes by bands of this width, which skips its zeros.
BAND = 256


def upper_inverse(r: Floats) -> Floats:
    """The inverse of an upper triangular matrix."""
    inverse = np.zeros(r.shape)
    _invert(r, inverse)
    return inverse


def multiply_from_left(upper: Floats, matrix: Floats) -> None:
    """Overwrite ``matrix`` with ``upper @ matrix``."""
    for start in range(0, len(upper), BAND):
        matrix[start : start + BAND] = upper[start : start + BAND, start:] @ matrix[start:]


def multiply_from_right(matrix: Floats, upper: Floats) -> None:
    """Overwrite ``matrix`` with ``matrix @ upper``."""
    for start in reversed(range(0, len(upper), BAND)):
        stop = start + BAND
        matrix[:, start:stop] = matrix[:, :stop] @ upper[:stop, start:stop]


def _invert(r: Floats, out: Floats) -> None:
    if len(r) <= _BASE_SIZE:
        # With nothing below the diagonal to pivot on, this is back-substitution.
        out[...] = np.linalg.inv(r)
        return
    top, bottom = slice(len(r) // 2), slice(len(r) // 2, None)
    _invert(r[top, top], out[top, top])
    _invert(r[bottom, bottom], out[bottom, bottom])
    corner = np.negative(r[top, bottom], out=out[top, bottom])
    multiply_from_left(out[top, top], corner)
    multiply_from_right(corner, out[bottom, bottom])
