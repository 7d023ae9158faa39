"""Triangular algebra through NumPy alone, on one matrix or on a stack (..., p, p) of them.

SciPy's wheels bring a second BLAS. Called just after a pass, its threads fight NumPy's for the
cores, and a factorisation of a millisecond takes fifty.
"""

import numpy as np

from linform.arrays import Floats

# Up to this size, halving a triangle saves less than the calls cost.
_BASE_SIZE = 48
# From this many matrices on, a call into LAPACK for each costs more than their arithmetic.
_LONG_STACK = 100
#: Work on a large triangle goes by bands of this width, which skips its zeros.
BAND = 256


def upper_inverse(r: Floats) -> Floats:
    """The inverse of an upper triangular R, by halves: [A B; 0 C]⁻¹ = [A⁻¹ -A⁻¹BC⁻¹; 0 C⁻¹]."""
    if r.ndim == 3 and r.shape[-1] <= _BASE_SIZE and len(r) >= _LONG_STACK:
        return _stacked_inverse(r)
    if r.shape[-1] <= _BASE_SIZE:
        # With nothing below the diagonal to pivot on, this is back-substitution.
        return np.linalg.inv(r)
    inverse = np.zeros(r.shape)
    _invert(r, inverse)
    return inverse


def multiply_from_left(upper: Floats, matrix: Floats) -> None:
    """Overwrite ``matrix`` with ``upper @ matrix``."""
    for start in range(0, upper.shape[-1], BAND):
        band = slice(start, start + BAND)
        matrix[..., band, :] = upper[..., band, start:] @ matrix[..., start:, :]


def multiply_from_right(matrix: Floats, upper: Floats) -> None:
    """Overwrite ``matrix`` with ``matrix @ upper``."""
    for start in reversed(range(0, upper.shape[-1], BAND)):
        stop = start + BAND
        matrix[..., start:stop] = matrix[..., :stop] @ upper[..., :stop, start:stop]


def mirror_lower(total: Floats) -> Floats:
    """Copy the lower triangle over the upper one, in place."""
    for start in range(0, total.shape[-1], BAND):
        band = total[..., start : start + BAND, start:]
        below = total[..., start:, start : start + BAND]
        band[...] = np.where(np.tri(*band.shape[-2:], dtype=np.bool_), band, transposed(below))
    return total


def transposed(matrices: Floats) -> Floats:
    return matrices.swapaxes(-1, -2)


def diagonal(matrices: Floats) -> Floats:
    return matrices.diagonal(0, -2, -1)


def row_norms(matrix: Floats) -> Floats:
    """Along the last axis. Unlike ``np.linalg.norm``, it makes no copy of the squares."""
    norms: Floats = np.sqrt(np.einsum("...j,...j->...", matrix, matrix))
    return norms


def quadratic_forms(rows: Floats, matrix: Floats) -> Floats:
    """xᵀMx for each row x: the diagonal of XMXᵀ, without the rest of it."""
    forms: Floats = np.einsum("...j,...j->...", rows @ matrix, rows)
    return forms


def _stacked_inverse(r: Floats) -> Floats:
    """Back-substitution, one row of all the matrices at a time."""
    inverse = np.zeros(r.shape)
    for row in reversed(range(r.shape[-1])):
        own, later = slice(row, row + 1), slice(row + 1, None)
        inverse[:, row, row] = 1
        inverse[:, own, later] = -r[:, own, later] @ inverse[:, later, later]
        inverse[:, row, row:] /= r[:, row, own]
    return inverse


def _invert(r: Floats, out: Floats) -> None:
    size = r.shape[-1]
    if size <= _BASE_SIZE:
        out[...] = upper_inverse(r)
        return
    top, bottom = slice(size // 2), slice(size // 2, None)
    _invert(r[..., top, top], out[..., top, top])
    _invert(r[..., bottom, bottom], out[..., bottom, bottom])
    corner = np.negative(r[..., top, bottom], out=out[..., top, bottom])
    multiply_from_left(out[..., top, top], corner)
    multiply_from_right(corner, out[..., bottom, bottom])
