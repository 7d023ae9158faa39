"""The meat of the regression with dummies, as far as the variance of a row's mean needs it.

Under absorbed effects the hat matrix between a new row and a fitted row i is

    qᵀqᵢ + fᵀS⁺fᵢ + [both in level l of the largest factor] / nₗ.

Here q is the row of Q, f the m `DummyBasis.deviations`, S their cross-products and nₗ the level's
weight. A row lies in one level, so of the levels' own block of the meat only the diagonal is used.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import sparse

from linform.arrays import Floats, Indices, Mask
from linform.linalg.absorbed_effects import DummyBasis
from linform.linalg.blocks import Block
from linform.linalg.projection import Projection

_CELLS_AT_ONCE = 2**21
#: As a share of the residual variance: a variance that is zero but for rounding.
CANCELLED = 1e-12


@dataclass(frozen=True, eq=False)
class LevelMeat:
    """TᵀKT for scores or their totals T, split into its first p + m columns and the levels.

    Attributes
    ----------
    dense, own
        The first block (p + m, p + m), and the diagonal of the levels' block.
    crossed, members
        Sparse. The block between the two is ``members @ crossed``, or ``crossed`` alone. The
        product fills in where levels cross clusters, so only the wanted rows of it are formed.
    undefined
        The meat of unit scores in the rows whose noise cannot be measured, if there are any.
    cancelled
        By factor, the levels whose residuals cancel in every cluster: see `own_dummies`.
    """

    dense: Floats
    own: Floats
    crossed: Any
    members: Any = None
    undefined: "LevelMeat | None" = None
    cancelled: Mapping[int, Mask] = field(default_factory=dict)

    def __add__(self, other: "LevelMeat") -> "LevelMeat":
        crossed = self._crossed(slice(None)) + other._crossed(slice(None))
        return LevelMeat(self.dense + other.dense, self.own + other.own, crossed)

    def __mul__(self, by: float) -> "LevelMeat":
        return replace(self, dense=self.dense * by, own=self.own * by, crossed=self.crossed * by)

    def variances(self, basis: DummyBasis, directions: Floats, codes: Sequence[Indices]) -> Floats:
        """(rows,): of the means with these rows of Q (rows, p) and these absorbed levels."""
        variances, step = np.empty(len(directions)), _CELLS_AT_ONCE // max(len(self.dense), 1)
        for start in range(0, len(variances), step):
            some = slice(start, start + step)
            others = basis.other_rows([each[some] for each in codes]) @ basis.inverse.T
            rows, levels = np.hstack([directions[some], others]), codes[basis.largest][some]
            products = rows @ self.dense + 2 * self._crossed(levels).toarray()
            variances[some] = np.einsum("ij,ij->i", products, rows) + self.own[levels]
        return variances

    def _crossed(self, levels: Indices | slice) -> Any:
        return self.crossed[levels] if self.members is None else self.members[levels] @ self.crossed


@dataclass(frozen=True, eq=False)
class LevelScores:
    """Gives the sparse scores w·e·(q, f, dummy of the level / nₗ) of any rows.

    All rows are in a last level too. That is the average, which the code -1 selects.
    """

    projection: Projection
    basis: DummyBasis

    def weighted_residuals(self, block: Block) -> Floats:
        return block.weigh(self.projection.residuals(block))

    def of(self, block: Block, weighted_residuals: Floats | None = None) -> Any:
        """For a block of the projection's. Rows without weight are left out."""
        assert block.absorbed
        if weighted_residuals is None:
            weighted_residuals = self.weighted_residuals(block)
        kept = slice(None) if block.weights is None else block.weights > 0
        directions = self.projection.orthonormal_rows(block).T[kept]
        codes = [each[kept] for each in block.absorbed.codes]
        return self.of_rows(directions, codes, weighted_residuals[kept])

    def of_rows(self, directions: Floats, codes: Sequence[Indices], sizes: Floats) -> Any:
        """From rows of Q (rows, p), their levels, and what stands for w·e in each."""
        basis, count = self.basis, len(sizes)
        weights, levels = basis.level_weights[basis.largest], codes[basis.largest]
        own = sparse.csr_array(
            (1 / weights[levels], levels, np.arange(count + 1)), (count, len(weights))
        )
        columns = directions, basis.deviations(codes), own, np.full((count, 1), 1 / weights.sum())
        scores = sparse.hstack([sparse.csr_array(each) for each in columns], "csr")
        scores.data *= sizes.repeat(np.diff(scores.indptr))
        return scores

    def cancelled_levels(self, groupings: Sequence[Any]) -> dict[int, Mask]:
        """`LevelMeat.cancelled`, from each grouping's totals. The code -1 selects False."""
        basis, p = self.basis, self.projection.basis.shape[1]
        factors, width = [basis.largest, *basis.others], p + len(basis.inverse)
        weights = [basis.level_weights[factor] for factor in factors]
        squares = []
        for totals in groupings:
            # Σ w·e by cluster and level: undo the division by nₗ, and the deviations.
            largest = totals[:, width:-1] @ sparse.diags_array(weights[0])
            sums = sparse.hstack([largest, totals[:, p:width] + largest @ basis.shares])
            squares.append(sums.power(2).sum(axis=0))
        is_cancelled = np.min(squares, axis=0) < CANCELLED * np.concatenate(weights)
        by_factor = np.split(is_cancelled, np.cumsum([len(each) for each in weights]))
        return {factor: np.append(by_factor[n], False) for n, factor in enumerate(factors)}

    def meat(self, totals: Any, kernel: Any = None) -> LevelMeat:
        """TᵀKT, for rows of scores T and a symmetric sparse K, which is by default the identity."""
        width = self.projection.basis.shape[1] + len(self.basis.inverse)
        mixed = totals if kernel is None else sparse.csr_array(kernel @ totals)
        levels, crossed = totals[:, width:], mixed[:, :width]
        own = levels.multiply(mixed[:, width:]).sum(axis=0)
        return LevelMeat((totals[:, :width].T @ crossed).toarray(), own, crossed, levels.T.tocsr())
