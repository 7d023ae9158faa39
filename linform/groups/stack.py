"""Least squares on a stack of cross-product matrices. The first axis is always the group."""

from dataclasses import dataclass

import numpy as np

from linform.arrays import Floats, Mask
from linform.linalg.factorization import row_norms
from linform.linalg.sparse_map import SparseMap


@dataclass(frozen=True, eq=False)
class Stack:
    """The solutions, and the sizes that their errors follow from.

    No rank is decided here. A column with nothing left of it is stepped over, and one with
    little left shows in ``growth``.

    Attributes
    ----------
    norms
        Of the p columns and then the response.
    inverse
        Of the Cholesky factor, with zeros for a column that is not ``kept``.
    remainder
        The residual as a combination of all p + 1 columns: minus the coefficients, then 1.
    growth
        The most by which a column's terms exceed what is left of it after the earlier ones.
        Infinite if nothing is left of a column that is not all zeros.
    """

    norms: Floats
    inverse: Floats
    kept: Mask
    remainder: Floats
    ssr: Floats
    growth: Floats

    @property
    def bulk(self) -> Floats:
        """The norm that the residual would have if nothing in it cancelled."""
        return row_norms(self.remainder * self.norms)

    def remainders(self) -> Floats:
        """Unit upper triangular: what is left of each column after those before it."""
        count, size = self.norms.shape
        remainders = np.empty((count, size, size))
        remainders[:, :-1, :-1] = (
            self.inverse / np.where(self.kept, diagonals(self.inverse), 1)[:, None]
        )
        remainders[:, -1] = 0
        remainders[:, :, -1] = self.remainder
        diagonals(remainders)[:] = 1
        return remainders


def solve_stack(grams: Floats, norms: Floats | None = None) -> Stack:
    """Regress the last column on the others.

    Cross-products that were found by subtraction carry the rounding of the larger sums. Give
    the ``norms`` of those.
    """
    norms = np.sqrt(np.abs(diagonals(grams))) if norms is None else norms
    norms = np.broadcast_to(norms, grams.shape[:2])
    inverse = _inverse_factor(grams[:, :-1, :-1])
    kept = diagonals(inverse) > 0
    effects = times(inverse.swapaxes(1, 2), grams[:, -1, :-1])
    remainder = np.ones(norms.shape)
    remainder[:, :-1] = -times(inverse, effects)
    growths = np.sqrt(times(np.square(inverse).swapaxes(1, 2), np.square(norms[:, :-1])))
    if not kept.all():
        # A column whose squares underflow still shows in its other products.
        growths[~kept & ((norms[:, :-1] > 0) | grams[:, :-1].any(axis=2))] = np.inf
    ssr = np.maximum(grams[:, -1, -1] - np.square(effects).sum(axis=1), 0)
    return Stack(norms, inverse, kept, remainder, ssr, growths.max(axis=1))


def pull_back(coding: SparseMap, grams: Floats) -> Floats:
    """``Aᵀ G A`` for each symmetric G."""
    transposed = coding.matrix.T
    return mapped(transposed, mapped(transposed, grams).swapaxes(1, 2))


def mapped(matrix: Floats, stack: Floats) -> Floats:
    """One dense or sparse matrix times each matrix of the stack."""
    count, rows, columns = stack.shape
    product: Floats = matrix @ stack.swapaxes(0, 1).reshape(rows, -1)
    return product.reshape(-1, count, columns).swapaxes(0, 1)


def times(matrices: Floats, vectors: Floats) -> Floats:
    products: Floats = np.einsum("gij,gj->gi", matrices, vectors)
    return products


def diagonals(matrices: Floats) -> Floats:
    """A view that can be written to."""
    view: Floats = np.einsum("gii->gi", matrices)
    return view


def _inverse_factor(grams: Floats) -> Floats:
    """Upper triangular W with ``WᵀGW = I``, by halves.

    ``np.linalg.cholesky`` would give up on the whole stack for one singular matrix.
    """
    size = grams.shape[1]
    if size == 1:
        return 1 / np.sqrt(np.where(grams > 0, grams, np.inf))
    half = size // 2
    inverse = np.zeros(grams.shape)
    first = inverse[:, :half, :half] = _inverse_factor(grams[:, :half, :half])
    above = first.swapaxes(1, 2) @ grams[:, :half, half:]
    schur = grams[:, half:, half:] - above.swapaxes(1, 2) @ above
    second = inverse[:, half:, half:] = _inverse_factor(schur)
    inverse[:, :half, half:] = -(first @ above) @ second
    return inverse
