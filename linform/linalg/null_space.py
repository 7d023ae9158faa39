"""The null space of X: the dependencies among the columns, and what they leave estimable.

The data determine a linear function xᵀb just if x is orthogonal to the null space.

A dependency's equation omits a term that is small enough to come from rounding, if it still holds
to within that rounding without it.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from linform.arrays import Floats, Indices, Mask
from linform.linalg.blocks import Block
from linform.linalg.double_double import DoubleDouble, balanced_product
from linform.linalg.triangular import row_norms, upper_inverse

#: A smaller share of a direction or a combination is taken for rounding.
NEGLIGIBLE = 1e-8
_MOST_MIXTURES = 4


@dataclass(frozen=True, eq=False)
class Dependencies:
    """``null`` has a vanishing combination of the user's columns for each of ``columns``."""

    columns: Indices
    null: DoubleDouble

    @cached_property
    def _change(self) -> Floats:
        """Gives the combinations that hold one dependent column each."""
        return upper_inverse(self.null.high[self.columns])

    def shares(self, coef: Floats) -> Floats:
        """How much of each combination it takes to match ``coef`` on the dependent columns."""
        shares: Floats = self._change @ coef[self.columns]
        return shares

    def left_out(self, coef: DoubleDouble) -> Floats:
        """Sets of coefficients with the same fitted values, but zero on the dependent columns.

        Centring a later column may have drawn on a dependent one, by far more than the size of
        the coefficients that remain. So the digits that cancel are carried in double-double.
        """
        for _ in range(2):  # the shares are only float64, so a second round takes what they left
            coef = coef + balanced_product(self.null, DoubleDouble.of(-self.shares(coef.high)))
        coef.high[self.columns] = 0
        return coef.high

    def null_space(self, floors: Floats, root: Floats, kept: Mask) -> Floats:
        """``LeastSquares.null_space``. Each of ``null`` vanishes to its norm in ``floors``."""
        own = self.null.high[self.columns]
        diagonal, null = own.diagonal(), self.null.high
        if np.count_nonzero(own) > len(own):
            others = DoubleDouble(null.copy(), self.null.low.copy())
            others[self.columns, np.arange(len(own))] = DoubleDouble.of(np.zeros(len(own)))
            null, floors = self.left_out(others), floors @ np.abs(self._change * diagonal)
        null = null / diagonal
        null[self.columns] = np.eye(len(own))
        null[kept] = _pruned(null[kept], floors / np.abs(diagonal), root[np.ix_(kept, kept)])
        return null


def _pruned(terms: Floats, floors: Floats, root: Floats) -> Floats:
    """Drop the terms that rounding could have produced, as long as each sum still vanishes.

    Among nearly dependent columns, rounding could have produced any one term, but not all.
    """
    # The least by which a sum changes when one term goes and the others make up for it.
    shares = np.abs(terms) / row_norms(root)[:, None]
    pruned = np.where(shares > floors, terms, 0.0)
    if (pruned == terms).all():
        return pruned
    r = upper_inverse(root)
    for number in np.flatnonzero(np.linalg.norm(r @ (terms - pruned), axis=0) > floors):
        pruned[:, number] = _refitted(terms[:, number], shares[:, number], floors[number], r)
    return pruned


def _refitted(terms: Floats, shares: Floats, floor: float, r: Floats) -> Floats:
    """One sum on fewer columns: the weightiest, and as many more as it takes."""
    stays = shares > floor
    while shares[~stays].any():
        lost = r @ np.where(stays, 0.0, terms)
        q, triangle = np.linalg.qr(r[:, stays])
        if np.linalg.norm(lost - q @ (lost @ q)) <= floor and triangle.diagonal().all():
            refitted = np.where(stays, terms, 0.0)
            refitted[stays] += upper_inverse(triangle) @ (lost @ q)
            return refitted
        # Taking in all terms of a like size at once saves factorisations.
        stays = shares >= shares[~stays].max() / 4
    return terms


def are_orthogonal(rows: Block, vectors: Floats, floors: Floats | float = 0.0) -> Mask:
    """For each row x, whether |xᵀv| ≤ floor + NEGLIGIBLE·|x|ᵀ|v| for every column v of ``vectors``.

    ``floors`` broadcasts to (vectors, rows).
    """
    products = np.abs(rows.times(vectors))
    if (products > floors).any():
        products -= NEGLIGIBLE * rows.magnitudes().times(np.abs(vectors))
    return np.asarray(~(products > floors).any(axis=0))


@dataclass(frozen=True, eq=False)
class NullVectors:
    """Combinations of the features that must vanish in a row, scaled to a floor of 1."""

    vectors: Floats

    @classmethod
    def of(cls, vectors: Floats, floors: Floats | float) -> "NullVectors":
        scaled = vectors / floors
        count = scaled.shape[1]
        if count > _MOST_MIXTURES:
            # What fails does so by many orders of magnitude, so a few random mixtures show it.
            mixtures = np.random.default_rng(0).normal(size=(count, _MOST_MIXTURES))
            scaled = scaled @ (mixtures / count**0.5)
        return cls(scaled)

    def vanish(self, block: Block) -> Mask:
        return are_orthogonal(block, self.vectors[: block.n_features], 1.0)
