"""Absorbed effects: each feature's regression on the dummies D of some factors.

By Frisch-Waugh-Lovell, least squares on the features less their effects gives the slopes and the
residuals of the model with dummies.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
from scipy.sparse import csr_array, eye_array, hstack

from linform.arrays import Floats, Indices, Mask, Positions
from linform.errors import LinformError
from linform.linalg.double_double import DoubleDouble

# A row that the data determine meets a null vector of D to far less than this, others to about 1.
_NULL_TOLERANCE = 1e-5
# The most numbers of a block's orthonormal rows that are held at once.
_CELLS_AT_ONCE = 2**21


@dataclass(frozen=True, eq=False)
class DummyBasis:
    """Orthonormal columns that span D, in two sets.

    The first has one column for each level of the ``largest`` factor: its dummy over the root of
    its weight. The second is ``(D_others - shares[level of the largest]) @ inverse``.

    Attributes
    ----------
    level_weights
        For each factor, the weight of each level.
    shares
        (levels of the largest, m), sparse: the mean of the ``others``' m dummies in each level.
    inverse
        (m, r): the inverse Cholesky factor of those deviations' cross-products, at their rank r.
    """

    level_weights: Sequence[Floats]
    largest: int
    others: Sequence[int]
    shares: Any
    inverse: Floats

    @classmethod
    def of_one(cls, level_weights: Sequence[Floats], factor: int) -> "DummyBasis":
        """The first set alone, for this factor."""
        shares = csr_array((len(level_weights[factor]), 0))
        return cls(level_weights, factor, (), shares, np.zeros((0, 0)))

    def largest_rows(self, codes: Sequence[Indices]) -> Floats:
        """(rows,): each row's one entry in the first set, in the column of its level."""
        weights = self.level_weights[self.largest]
        entries: Floats = np.append(weights, weights.sum()).take(codes[self.largest]) ** -0.5
        return entries

    def deviations(self, codes: Sequence[Indices]) -> Any:
        """(rows, m), sparse: the second set before ``inverse``, for rows of positive weight."""
        dummies = [
            eye_array(len(self.level_weights[f]), format="csr")[codes[f]] for f in self.others
        ]
        means = self.shares[codes[self.largest]]
        return hstack(dummies, "csr") - means if dummies else means

    def other_rows(self, codes: Sequence[Indices]) -> Floats:
        """(rows, r): the rows of the second set. A code of -1 stands for the average level."""
        own = codes[self.largest]
        # Over all rows, the second set has a mean of zero.
        averages = [self.level_weights[f] / self.level_weights[f].sum() for f in self.others]
        rows = np.zeros((len(own), self.inverse.shape[1]))
        if not self.others:
            return rows
        levels, places = np.unique(own, return_inverse=True)
        means = self.shares[levels] @ self.inverse
        means[levels < 0] = np.concatenate(averages) @ self.inverse
        rows -= means[places]
        starts = np.cumsum([len(average) for average in averages])[:-1]
        pieces = zip(self.others, averages, np.split(self.inverse, starts), strict=True)
        for factor, average, inverse in pieces:
            rows += np.vstack([inverse, average @ inverse])[codes[factor]]
        return rows

    def hat_times(self, codes: Sequence[Indices], values: Floats, at: Sequence[Indices]) -> Floats:
        """(k, rows of ``at``): Σᵢ values[:, i] · dᵢᵀ(DᵀWD)⁺d, over the rows i of ``codes``."""
        levels, places = np.unique(codes[self.largest], return_inverse=True)
        means = np.zeros((len(levels), len(values)))
        np.add.at(means, places, (values * self.largest_rows(codes) ** 2).T)
        found = levels.searchsorted(at[self.largest]).clip(max=len(levels) - 1)
        own = means[found].T * (levels[found] == at[self.largest])
        products: Floats = own + values @ self.other_rows(codes) @ self.other_rows(at).T
        return products

    def squared_steps(self, codes: Sequence[Indices], roots: Floats) -> float:
        """Σ ‖qᵢ - qᵢ₋₁‖² over consecutive rows, each multiplied by the root of its weight."""
        own, levels = self.largest_rows(codes) * roots, codes[self.largest]
        shared = (own[1:] * own[:-1]) @ (levels[1:] == levels[:-1])
        others = np.diff(self.other_rows(codes) * roots[:, None], axis=0)
        return float(own[1:] @ own[1:] + own[:-1] @ own[:-1] - 2 * shared + np.vdot(others, others))

    def squares(self, codes: Sequence[Indices]) -> Floats:
        """(rows,): dᵀ(DᵀWD)⁺d for each row's dummies d."""
        squares = np.square(self.largest_rows(codes))
        step = _CELLS_AT_ONCE // max(self.inverse.shape[1], 1)
        for start in range(0, len(squares) if self.others else 0, step):
            rows = self.other_rows([each[start : start + step] for each in codes])
            squares[start : start + step] += np.einsum("ij,ij->i", rows, rows)
        return squares


class DummySpace(Protocol):
    """What is known of the space that D spans."""

    @property
    def rank(self) -> int:
        """The rank of D or, unless `has_exact_rank`, a bound on it from above."""

    @property
    def has_exact_rank(self) -> bool: ...

    @property
    def level_weights(self) -> Sequence[Floats]:
        """For each factor, the weight of each level."""

    @property
    def null_vectors(self) -> Sequence[Floats] | None:
        """For each factor (levels, 2): random effects that cancel in every fitted row.

        None if the data determine every combination of levels.
        """

    @property
    def basis(self) -> DummyBasis | None:
        """None if there are too many levels beyond the largest factor."""


@dataclass(frozen=True, eq=False)
class Effects:
    """The solution A of DᵀWD A = DᵀWF, for the features F. That of the constant is left at zero.

    Attributes
    ----------
    values
        For each factor, (levels + 1, features). The last row is the levels' weighted mean, which
        the code -1 selects.
    corrections
        The same, to be added in double-double, where float64 was not enough.
    squares
        (features,): the weighted sums of squares of F itself.
    """

    space: DummySpace
    values: Sequence[Floats]
    squares: Floats
    corrections: Sequence[Floats] | None = None

    def removed(self, features: DoubleDouble, codes: Sequence[Indices]) -> DoubleDouble:
        """F - DA in double-double, with F as (features, rows)."""
        for factor, own in enumerate(codes):
            high = self.values[factor].take(own, axis=0).T
            low = self.corrections[factor].take(own, axis=0).T if self.corrections else 0 * high
            features = features + DoubleDouble(-high, -low)
        return features

    def corrected(self, changes: Sequence[Floats]) -> "Effects":
        """These effects plus some changes, in double-double."""
        lows = self.corrections or [np.zeros(each.shape) for each in self.values]
        sums = [
            DoubleDouble(high, low) + DoubleDouble.of(change)
            for high, low, change in zip(self.values, lows, changes, strict=True)
        ]
        return replace(self, values=[s.high for s in sums], corrections=[s.low for s in sums])

    def require_basis(self) -> DummyBasis:
        basis = self.space.basis
        if basis is None:
            sizes = sorted(map(len, self.space.level_weights))
            raise LinformError(
                "This needs the variance of the absorbed effects themselves, which is computed "
                "only if the levels beyond the largest factor number at most 1,000. Here they "
                f'number {sum(sizes[:-1]):,}. Use cov_type="HC1" or cluster= for standard errors, '
                "predict() for predictions and folds=10 for validation, or absorb fewer factors."
            )
        return basis


@dataclass(slots=True)
class AbsorbedLevels:
    """Some rows' ``codes`` in each absorbed factor, with the effects once they are known.

    A code of -1 is a level without weight or never seen. It gets the average effect, which is a
    prediction only if ``averaged``.
    """

    codes: Sequence[Indices]
    effects: Effects | None = None
    averaged: bool = False

    def picked(self, rows: Positions) -> "AbsorbedLevels":
        return AbsorbedLevels([codes[rows] for codes in self.codes], self.effects, self.averaged)

    def total(self, values: Sequence[Floats]) -> Floats:
        """D @ values, for each factor's values (levels + 1, ...)."""
        total: Floats = values[0].take(self.codes[0], axis=0)
        for own, codes in zip(values[1:], self.codes[1:], strict=True):
            total += own.take(codes, axis=0)
        return total

    def fitted(self, feature: int) -> Floats:
        """(rows,): what was taken out of one feature."""
        assert self.effects
        pairs = zip(self.effects.values, self.codes, strict=True)
        fitted: Floats = np.sum([values[codes, feature] for values, codes in pairs], axis=0)
        return fitted

    def are_determined(self) -> Mask:
        """Which rows' sum of effects the data determine: not that of two unconnected sets."""
        assert self.effects
        determined = np.ones(len(self.codes[0]), bool)
        if (null := self.effects.space.null_vectors) is not None:
            determined = np.abs(self.total(null)).max(axis=1, initial=0) < _NULL_TOLERANCE
        for codes in () if self.averaged else self.codes:
            determined &= codes >= 0
        return determined

    def squares(self) -> Floats:
        """(rows,): the effects' part of the leverage, at a weight of 1."""
        assert self.effects
        return self.effects.require_basis().squares(self.codes)


def with_average(values: Floats, weights: Floats) -> Floats:
    """One factor's values (levels, ...), followed by their weighted mean."""
    return np.concatenate([values, [weights @ values / weights.sum()]])
