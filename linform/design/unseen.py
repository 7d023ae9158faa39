"""The rule ``unseen="mean"``: a level that no fitted row has stands for the fitted rows' levels.

Every column is linear in the indicators of its factors' cells. So the average of the predictions
over those levels is the prediction of one row whose indicators are the levels' shares.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from math import prod
from typing import Any, TypeAlias

import numpy as np
from scipy.sparse import csr_array

from linform.arrays import Floats, Indices
from linform.design.terms import Codes, Term, Variable, strides
from linform.errors import DataError

# In shares that were solved for, and not counted, less than this is rounding.
_NO_SHARE = 1e-11


@dataclass(frozen=True, eq=False)
class LevelWeights:
    """The weight of some rows in each combination of levels. Those of several parts add up.

    ``tables`` has an entry for each set of factors that a term crosses, with an axis per factor.
    For the training rows of several folds, each table has a leading axis of the folds.
    """

    tables: Mapping[Codes, Floats]

    @classmethod
    def from_column_sums(
        cls, terms: Sequence[Term], variables: Mapping[str, Variable], sums: Floats, total: float
    ) -> "LevelWeights":
        """What the columns' weighted sums tell: the weights w of each factor that is a term.

        With C its contrast matrix (levels, columns), they solve Cᵀw = sums and 1ᵀw = total.
        """
        tables: dict[Codes, Floats] = {}
        for term in terms:
            if len(term.codes) == 1 and (contrast := variables[term.codes[0]].contrast):
                levels, columns, values = contrast.entries(bool(term.subterms[0].full))
                equations = np.ones((len(sums[term.span]) + 1, len(contrast.levels)))
                equations[:-1] = 0
                equations[columns, levels] = values
                known = np.append(sums[term.span], total)
                weights, _, rank, _ = np.linalg.lstsq(equations, known, rcond=None)
                if rank == len(weights):
                    tables[term.codes] = np.where(weights > _NO_SHARE * total, weights, 0.0)
        return cls(tables)

    def __add__(self, other: "LevelWeights") -> "LevelWeights":
        both = self.tables.keys() & other.tables.keys()
        summed = {codes: self.tables[codes] + other.tables[codes] for codes in both}
        return LevelWeights({**self.tables, **other.tables, **summed})

    def without_folds(
        self, levels: Callable[[str], Indices], weights: Floats, folds: Indices
    ) -> "LevelWeights":
        """Less each fold in turn, given some rows' ``levels`` of a factor, weights and folds.

        A level that a fold holds whole is left with exactly no weight.
        """
        tables = {}
        for codes, table in self.tables.items():
            shape = (folds.max() + 1, *table.shape)
            cells = np.ravel_multi_index((folds, *map(levels, codes)), shape)
            tables[codes] = table - np.bincount(cells, weights, prod(shape)).reshape(shape)
        return LevelWeights(tables)

    def seen_only(self, factor: str, levels: Indices) -> Indices:
        """These positions among a factor's levels, with -1 for a level that has no weight.

        With several folds it is -1 - f, where f is the fold that holds all of the level.
        """
        weights = self._margin((factor,))
        if weights is None:
            return levels
        least, folds = weights.min(axis=0), weights.argmin(axis=0)
        return np.where(least[levels] > 0, levels, -1 - folds[levels])

    def mixtures(
        self, factors: Codes, sizes: Sequence[int], levels: Indices
    ) -> tuple[Indices, Any]:
        """Each row's code, and a sparse matrix (codes, cells) of the share of each cell in it.

        ``levels`` is (factors, rows), as `seen_only` gives them. A row keeps the levels that
        were seen, and takes the others jointly from each fitted row in turn.
        """
        steps, n_cells = np.array(strides(sizes)), prod(sizes)
        folds = -1 - levels.min(axis=0, initial=-1)
        n_pairs = (int(folds.max()) + 1) * n_cells
        # A row's key tells which of its factors are unseen, its fold, and the cell of the others.
        patterns = 2 ** np.arange(len(factors)) @ (levels < 0)
        keys = patterns * n_pairs + folds * n_cells + steps @ np.maximum(levels, 0)
        distinct = np.unique(keys)
        values, columns, counts = [], [], [0]
        for pattern, same in groupby(distinct.tolist(), lambda key: key // n_pairs):
            unseen = [place for place in range(len(factors)) if pattern >> place & 1]
            shares = self._shares(tuple(factors[place] for place in unseen))
            own_folds, cells = np.divmod(np.array([*same]) % n_pairs, n_cells)
            occurs = shares.any(axis=0)
            offsets = np.argwhere(occurs) @ steps[unseen]
            values.append(shares[:, occurs][own_folds].ravel())
            columns.append(np.add.outer(cells, offsets).ravel())
            counts += [len(offsets)] * len(cells)
        by_row = np.concatenate(values), np.concatenate(columns), np.cumsum(counts)
        return distinct.searchsorted(keys), csr_array(by_row, (len(distinct), n_cells))

    def _shares(self, factors: Codes) -> Floats:
        if not factors:
            return np.ones(1)
        weights = self._margin(factors)
        if weights is None:
            raise DataError(
                f'unseen="mean" needs the share of the fitted rows in each level of '
                f"{':'.join(factors)}, which this fit was saved without. Fit the model again, or "
                'use unseen="nan".'
            )
        shares: Floats = weights / weights.sum(axis=tuple(range(1, weights.ndim)), keepdims=True)
        return shares

    def _margin(self, factors: Codes) -> Floats | None:
        """With a leading axis of the folds, which has length 1 if there are none."""
        for codes, table in self.tables.items():
            if set(factors) <= set(codes):
                by_fold = table.reshape(-1, *table.shape[-len(codes) :])
                axes = [0, *(1 + codes.index(factor) for factor in factors)]
                margin: Floats = np.einsum(by_fold, range(by_fold.ndim), axes)
                return margin
        return None


#: What to do about an unseen level: ``"raise"``, ``"nan"``, or average by these weights.
Unseen: TypeAlias = str | LevelWeights
