"""The finished least-squares solution and triangular factor, and what follows from them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from linform.arrays import EPS, Floats, Indices, Mask
from linform.linalg.conditioner import Conditioner
from linform.linalg.rows import Layout
from linform.linalg.triangular import upper_inverse


@dataclass(frozen=True, eq=False)
class Factorization:
    """``Z = Q R`` for the conditioned columns Z, with the solution and the null space.

    A column that is not ``kept`` depends on earlier ones. Its row of ``r``, its row and column
    of ``inverse``, its row and column of ``root`` and its coefficient are all zero.

    Attributes
    ----------
    conditioner
        Gives the conditioned columns for any rows.
    r, inverse
        p by p. ``Q = Z @ inverse`` has orthonormal columns under the weights.
    root
        p by p. The user's coefficients are ``root @ Qᵀy``, so ``root @ rootᵀ`` inverts XᵀX.
    effects
        ``Qᵀy``: column j adds ``effects[j] ** 2`` to the explained sum of squares.
    unit_effects
        ``Qᵀ1``.
    coordinates
        The coefficients on Z of what is left of the response.
    working, coef
        The solution in the working basis and in the user's.
    null
        p by the number of dependent columns: working combinations that vanish in every row.
    null_floors
        The norm to which each of them can be said to vanish.
    public_null
        The same space in the user's columns. Each vector is 1 at its own dependent column, and
        0 at the others.
    digits
        How many digits of max(|coefficient|, standard error) the error estimate vouches for.
    """

    layout: Layout
    conditioner: Conditioner
    kept: Mask
    r: Floats
    inverse: Floats
    root: Floats
    effects: Floats
    unit_effects: Floats
    coordinates: Floats
    working: Floats
    coef: Floats
    ssr: float
    null: Floats
    null_floors: Floats
    public_null: Floats
    digits: float

    @cached_property
    def rank(self) -> int:
        return int(np.count_nonzero(self.kept))

    @cached_property
    def dependent(self) -> Indices:
        return np.flatnonzero(~self.kept)

    @cached_property
    def unit_errors(self) -> Floats:
        """The standard errors at a residual variance of 1."""
        return row_norms(self.root)

    @cached_property
    def residual_coef(self) -> Floats:
        """Gives the residuals, as ``block.times(...)`` on the conditioner's blocks."""
        return self.conditioner.coding @ np.append(-self.coordinates, 1.0)

    @cached_property
    def feature_inverse(self) -> Floats:
        """Gives the rows of Q, as ``block.times(...)`` on the conditioner's blocks."""
        return self.conditioner.coding @ with_response_row(self.inverse)

    @cached_property
    def working_r(self) -> Floats:
        """R for the working columns."""
        r = self.r * self.kept
        weak = self.conditioner.weak[self.conditioner.weak < len(r)]
        if len(weak):
            # The change of columns is the identity but for the weak ones, and so is its inverse.
            change = self.conditioner.combinations.high[:-1, : len(weak)]
            among_weak = upper_inverse(change[weak])
            undone = -change @ among_weak
            undone[weak] = among_weak
            r[:, weak] = self.r @ undone
        # Each null vector ends in a 1 at its own column.
        r[:, self.dependent] = r @ -self.null
        return r

    @cached_property
    def working_inverse(self) -> Floats:
        """Gives Q from the working columns."""
        return self.conditioner.to_working(with_response_row(self.inverse)).high[:-1]

    @cached_property
    def working_effects(self) -> Floats:
        """``Qᵀ(y - offset)``, each entry by whichever of two ways cancels less."""
        r, shift = self.working_r, self.layout.offset * self.unit_effects
        product = r @ self.working
        by_product = np.abs(r) @ np.abs(self.working) <= np.linalg.norm(product) + np.abs(shift)
        return np.where(by_product, product, self.effects - shift)

    def distance(self, working: Floats) -> float:
        """The norm of the change in the fitted values, from the solution to these coefficients."""
        change = working - self.working
        distance = np.linalg.norm(self.working_r @ change)
        if len(self.dependent):
            # A move along the null space cancels only to its rounding, which can hide as much.
            distance += EPS * self.null_bulk @ np.abs(change[self.dependent])
        return float(distance)

    @cached_property
    def null_bulk(self) -> Floats:
        """The norm that each of ``null`` would have if nothing in it cancelled."""
        bulk: Floats = row_norms(self.working_r.T) @ np.abs(self.null)
        return bulk


def with_response_row(coef: Floats) -> Floats:
    """Combinations of the p columns, as combinations of those and the response."""
    return np.concatenate([coef, np.zeros((1, *coef.shape[1:]))])


def row_norms(matrix: Floats) -> Floats:
    """Along the last axis. Unlike ``np.linalg.norm``, it makes no copy of the squares."""
    norms: Floats = np.sqrt(np.einsum("...j,...j->...", matrix, matrix))
    return norms
