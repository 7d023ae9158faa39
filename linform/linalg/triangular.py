"""Triangular algebra through NumPy alone.

SciPy's wheels bring a second BLAS. Called just after a pass, its threads fight NumPy's for the
cores, and a factorisation of a millisecond takes fifty.
"""

import numpy as np

from linform.arrays import Floats

_BASE_SIZE = 48


def upper_inverse(r: Floats) -> Floats:
    """The inverse of an upper triangular matrix."""
    inverse = np.zeros(r.shape)
    _invert(r, inverse)
    return inverse


def _invert(r: Floats, out: Floats) -> None:
    if len(r) <= _BASE_SIZE:
        # With nothing below the diagonal to pivot on, this is back-substitution.
        out[...] = np.linalg.inv(r)
        return
    top, bottom = slice(len(r) // 2), slice(len(r) // 2, None)
    _invert(r[top, top], out[top, top])
    _invert(r[bottom, bottom], out[bottom, bottom])
    out[top, bottom] = -(out[top, top] @ r[top, bottom]) @ out[bottom, bottom]
