"""A block of rows, and the few products that every pass is made of.

A block holds *features*, not the design's columns: a dummy for each cell of each large factor,
kept as integer codes; then dense features, of which the first is 1 and the last k are the
responses. ``Layout.coding`` turns features into columns.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import csc_array, csr_array

from linform.arrays import Floats, Indices, Positions
from linform.linalg.absorbed_effects import AbsorbedLevels
from linform.linalg.double_double import DoubleDouble, balanced_product


@dataclass(slots=True)
class Dummies:
    """Features ``start`` to ``start + size``. A row has its value (or 1) in the one at its code.

    With ``mixtures``, a sparse matrix (codes, size), it has its value times that row of shares.
    Only rows to predict have such, so the sums of a fit do not read it.
    """

    start: int
    size: int
    codes: Indices
    values: Floats | None = None
    low: Floats | None = None
    mixtures: Any = None

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + self.size)

    def scale(self, values: Floats) -> Floats:
        return values if self.values is None else values * self.values

    def by_code(self, table: Floats) -> Floats:
        """From a table with a row for each feature, one with a row for each code."""
        own = table[self.span]
        return own if self.mixtures is None else self.mixtures @ own

    def by_group(self, table: Floats, groups: Indices) -> Floats:
        """Each row's entry of a table (features, groups), in the column of its own group."""
        own, count = table[self.span], table.shape[1]
        if self.mixtures is None:
            return own[self.codes, groups]
        pairs, places = np.unique(self.codes * count + groups, return_inverse=True)
        shares = self.mixtures[pairs // count].tocoo()
        terms = shares.data * own[shares.col, (pairs % count)[shares.row]]
        return np.bincount(shares.row, terms, len(pairs))[places]


@dataclass(slots=True)
class Block:
    """Some rows' features. The arrays are reused: they hold until the next block is drawn.

    ``dense`` has one contiguous row per feature, and a column per data row. ``low`` holds what
    float64 lost from it, when the block was filled in double-double. ``rows`` places the block
    among the rows of its part. ``absorbed`` has the rows' levels in any absorbed factors.
    """

    dummies: Sequence[Dummies]
    dense: Floats
    weights: Floats | None
    rows: Positions
    low: Floats | None = None
    absorbed: AbsorbedLevels | None = None

    def __len__(self) -> int:
        return int(self.dense.shape[1])

    @classmethod
    def of(cls, matrix: Floats) -> "Block":
        """From a matrix of rows by features."""
        return cls((), matrix.T, None, slice(0, len(matrix)))

    @property
    def positions(self) -> Indices:
        """``rows``, written out."""
        rows = self.rows
        return np.arange(rows.start, rows.start + len(self)) if isinstance(rows, slice) else rows

    @property
    def dense_start(self) -> int:
        return self.dummies[-1].span.stop if self.dummies else 0

    @property
    def n_features(self) -> int:
        return self.dense_start + len(self.dense)

    def weigh(self, values: Floats) -> Floats:
        return values if self.weights is None else values * self.weights

    def whiten(self, values: Floats) -> Floats:
        """Multiply each row's values by the root of its weight."""
        return values if self.weights is None else values * np.sqrt(self.weights)

    def feature(self, number: int) -> Floats:
        """One of the dense features."""
        values: Floats = self.dense[number - self.dense_start]
        return values

    def times(self, coef: Floats) -> Floats:
        """F @ coef, transposed: (features,) gives (rows,), and (features, m) gives (m, rows)."""
        combined: Floats = coef[self.dense_start :].T @ self.dense
        for coded in self.dummies:
            combined += coded.scale(coded.by_code(coef).take(coded.codes, axis=0).T)
        return combined

    def times_by_group(self, coef: Floats, groups: Indices) -> Floats:
        """(rows,): each row's features times its own group's column of ``coef``."""
        combined = np.zeros(len(self))
        for feature, row in enumerate(self.dense, self.dense_start):
            combined += row * coef[feature].take(groups)
        for coded in self.dummies:
            combined += coded.scale(coded.by_group(coef, groups))
        return combined

    def precise_times(self, coef: DoubleDouble) -> DoubleDouble:
        """``times`` in double-double, for a block that was filled so."""
        assert self.low is not None
        combined = balanced_product(coef[self.dense_start :].T, DoubleDouble(self.dense, self.low))
        for coded in self.dummies:
            effects = DoubleDouble(coded.by_code(coef.high), coded.by_code(coef.low))[coded.codes].T
            if coded.values is not None and coded.low is not None:
                effects = effects * DoubleDouble(coded.values, coded.low)
            combined = combined + effects
        return combined

    def add_products(self, total: Floats, values: Floats) -> None:
        """Add ``values @ featuresᵀ`` to ``total``, for one row of values or several."""
        total[..., self.dense_start :] += inner_products(values, self.dense)
        for coded in self.dummies:
            sums = np.atleast_2d(total)[:, coded.span]
            for row_sums, row in zip(sums, np.atleast_2d(values), strict=True):
                add_by_code(row_sums, coded.codes, coded.scale(row))

    def add_by_group(self, sums: Floats, groups: Indices, values: Floats) -> None:
        """Add each row's features, times its value, to its group in ``sums`` (features, groups)."""
        start, count = self.dense_start, sums.shape[1]
        if count <= len(self):
            sums[start:] += (membership(groups, count, values) @ self.dense.T).T
        else:
            for total, row in zip(sums[start:], self.dense, strict=True):
                add_by_code(total, groups, row * values)
        for coded in self.dummies:
            cells = coded.codes.astype(np.intp, copy=False) * count + groups
            add_by_code(sums[coded.span].reshape(-1), cells, coded.scale(values))

    def add_gram(self, total: Floats, weights: Floats | None) -> None:
        """Add FᵀWF to the lower triangle of ``total``. Finish the sum with ``mirror_lower``.

        ``total`` is (features, features), or a stack of g such matrices for a block that holds g
        equally long runs of rows. The weights must not be negative.
        """
        start = self.dense_start
        dense = self.dense if weights is None else self.dense * np.sqrt(weights)
        runs: tuple[Indices, ...] = ()
        if total.ndim > 2:
            dense = dense.reshape(len(dense), len(total), -1).swapaxes(0, 1)
            if self.dummies:
                runs = (np.arange(len(total)).repeat(dense.shape[-1]),)
        total[..., start:, start:] += inner_products(dense, dense)
        for number, coded in enumerate(self.dummies):
            cells, weighted = (*runs, coded.codes), _product(weights, coded.values)
            for feature, row in enumerate(self.dense, start):
                _add_table(total[..., feature, coded.span], cells, _product(weighted, row))
            diagonal = np.einsum("...ii->...i", total)[..., coded.span]
            _add_table(diagonal, cells, _product(weighted, coded.values))
            for other in self.dummies[:number]:
                both = _product(weighted, other.values)
                _add_table(total[..., coded.span, other.span], (*cells, other.codes), both)

    def quadratic(self, matrix: Floats) -> Floats:
        """``xᵀ M x`` for each row's features x and a symmetric M."""
        start = self.dense_start
        form: Floats = np.einsum("ij,ij->j", matrix[start:, start:] @ self.dense, self.dense)
        for number, coded in enumerate(self.dummies):
            rows = coded.by_code(matrix)
            mixed = np.einsum("ji,ij->j", rows[:, start:][coded.codes], self.dense)
            for other in self.dummies[:number]:
                mixed += other.scale(other.by_code(rows.T)[other.codes, coded.codes])
            own = coded.scale(coded.by_code(rows.T).diagonal()[coded.codes])
            form += coded.scale(2 * mixed + own)
        return form

    def expanded(self) -> "Block":
        """The same features with every indicator written out."""
        if not self.dummies:
            return self
        dense = np.zeros((self.n_features, len(self)))
        low = None if self.low is None else np.zeros(dense.shape)
        dense[self.dense_start :] = self.dense
        if low is not None:
            low[self.dense_start :] = self.low
        for coded in self.dummies:
            if coded.mixtures is not None:
                dense[coded.span] = coded.scale(coded.mixtures[coded.codes].toarray().T)
                continue
            cells = coded.start + coded.codes, np.arange(len(self))
            dense[cells] = 1.0 if coded.values is None else coded.values
            if low is not None and coded.low is not None:
                low[cells] = coded.low
        return Block((), dense, self.weights, self.rows, low, self.absorbed)

    def without_effects(self) -> "Block":
        """Subtract each row's absorbed effects from every feature: F - DA. This block is spent."""
        block, levels = self.expanded(), self.absorbed
        assert levels
        assert levels.effects
        if block.low is None:
            block.dense -= levels.total(levels.effects.values).T
        else:
            within = levels.effects.removed(DoubleDouble(block.dense, block.low), levels.codes)
            block.dense, block.low = np.ascontiguousarray(within.high), within.low
        return block

    def sparse(self) -> Any:
        """F as a CSR array (rows, features), with one entry a row for each factor."""
        count = len(self.dummies)
        shape = len(self), count + len(self.dense)
        values, features = np.empty(shape), np.empty(shape, np.intp)
        for number, coded in enumerate(self.dummies):
            values[:, number] = 1.0 if coded.values is None else coded.values
            features[:, number] = coded.codes
            features[:, number] += coded.start
        values[:, count:] = self.dense.T
        features[:, count:] = np.arange(self.dense_start, self.n_features)
        starts = np.arange(len(self) + 1) * shape[1]
        return csr_array((values.ravel(), features.ravel(), starts), (len(self), self.n_features))

    def scaled(self, by: Floats) -> "Block":
        """Each row's features times its entry of ``by``, in float64 and without weights."""
        dummies = [
            Dummies(coded.start, coded.size, coded.codes, coded.scale(by)) for coded in self.dummies
        ]
        return Block(dummies, self.dense * by, None, self.rows)

    def magnitudes(self) -> "Block":
        """The features' absolute values."""
        dummies = [
            coded if coded.values is None else replace(coded, values=np.abs(coded.values))
            for coded in self.dummies
        ]
        return replace(self, dummies=dummies, dense=np.abs(self.dense))

    def picked(self, rows: Positions, dense: Floats | None = None) -> "Block":
        """Some of the rows, in float64. Pass their ``dense`` if there is a quicker way to it."""
        if dense is None:
            dense = self.dense[:, rows]
        dummies = [
            Dummies(coded.start, coded.size, coded.codes[rows], _at(coded.values, rows))
            for coded in self.dummies
        ]
        absorbed = self.absorbed and self.absorbed.picked(rows)
        return Block(dummies, dense, _at(self.weights, rows), rows, None, absorbed)

    def extended(self, more: Floats) -> "Block":
        """This block in float64, with further dense features at the end."""
        return replace(self, dense=np.concatenate([self.dense, more]), low=None)


def inner_products(a: Floats, b: Floats) -> Floats:
    """``a @ bᵀ``, also for stacks. Unlike ``@``, ``dot`` releases the GIL for a small result."""
    products: Floats = a.dot(b.T) if b.ndim == 2 else a @ b.swapaxes(-1, -2)
    return products


def membership(groups: Indices, count: int, values: Floats) -> Any:
    """The sparse (count, rows) that has each row's value at its group. It sums rows by group."""
    return csc_array((values, groups, np.arange(len(values) + 1)), (count, len(values)))


def add_by_code(total: Floats, codes: Indices, values: Floats | None) -> None:
    """Add each value (or 1) to the entry of ``total`` that its code names."""
    _add_table(total, (codes,), values)


def _add_table(total: Floats, cells: tuple[Indices, ...], values: Floats | None) -> None:
    """`add_by_code`, with a code for each axis of ``total``."""
    flat, added = cells[0], 1.0 if values is None else values
    if total.size > len(flat):
        np.add.at(total, cells, added)
        return
    for size, codes in zip(total.shape[1:], cells[1:], strict=True):
        flat = flat * size + codes
    # Summing the block apart keeps long sums from drifting.
    sums = np.zeros(total.size)
    np.add.at(sums, flat, added)
    total += sums.reshape(total.shape)


def _at(values: Floats | None, rows: Positions) -> Floats | None:
    return None if values is None else values[rows]


def _product(a: Floats | None, b: Floats | None) -> Floats | None:
    """A product in which None stands for ones."""
    if a is None:
        return b
    return a if b is None else a * b
