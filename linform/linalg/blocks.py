"""A block of rows, and the few products that every pass is made of.

A block holds *features*, not the design's columns: one indicator per cell of each factor,
kept as integer codes, and then dense rows. ``Layout.coding`` turns features into columns.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from linform.arrays import Floats, Indices, Positions
from linform.linalg.triangular import BAND
from linform.linalg.twofold import Twofold, balanced_product


@dataclass(slots=True)
class Panel:
    """Indicator features ``start`` to ``start + size``, each times one shared numeric value."""

    start: int
    size: int
    codes: Indices
    values: Floats | None = None
    low: Floats | None = None

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + self.size)

    def scale(self, values: Floats) -> Floats:
        return values if self.values is None else values * self.values


@dataclass(slots=True)
class Block:
    """Some rows' features. The arrays are reused: they hold until the next block is drawn.

    ``dense`` has one contiguous row per feature, and a column per data row. ``low`` holds what
    float64 lost from it, when the block was filled in double-double. ``rows`` places the block
    among the rows of its part.
    """

    panels: Sequence[Panel]
    dense: Floats
    weights: Floats | None
    rows: Positions
    low: Floats | None = None

    def __len__(self) -> int:
        return int(self.dense.shape[1])

    @property
    def dense_start(self) -> int:
        return self.panels[-1].span.stop if self.panels else 0

    @property
    def n_features(self) -> int:
        return self.dense_start + len(self.dense)

    def weigh(self, values: Floats) -> Floats:
        return values if self.weights is None else values * self.weights

    def times(self, coef: Floats) -> Floats:
        """Combine the features: one value per row, or a row of values per column of ``coef``."""
        combined: Floats = coef[self.dense_start :].T @ self.dense
        for panel in self.panels:
            combined += panel.scale(coef[panel.span].take(panel.codes, axis=0).T)
        return combined

    def precise_times(self, coef: Twofold) -> Twofold:
        """``times`` in double-double, for a block that was filled so."""
        assert self.low is not None
        combined = balanced_product(coef[self.dense_start :].T, Twofold(self.dense, self.low))
        for panel in self.panels:
            effects = coef[panel.span][panel.codes].T
            if panel.values is not None and panel.low is not None:
                effects = effects * Twofold(panel.values, panel.low)
            combined = combined + effects
        return combined

    def add_products(self, total: Floats, values: Floats) -> None:
        """Add ``values @ featuresᵀ`` to ``total``, for one row of values or several."""
        total[..., self.dense_start :] += values @ self.dense.T
        for panel in self.panels:
            sums = np.atleast_2d(total)[:, panel.span]
            for row_sums, row in zip(sums, np.atleast_2d(values), strict=True):
                add_by_code(row_sums, panel.codes, panel.scale(row))

    def add_gram(self, total: Floats, weights: Floats | None) -> None:
        """Add the weighted cross-products to the lower triangle of ``total``.

        The weights must not be negative. Finish the sum with ``mirror_lower``.
        """
        start = self.dense_start
        roots = None if weights is None else np.sqrt(weights)
        dense = self.dense if roots is None else self.dense * roots
        total[start:, start:] += dense @ dense.T
        for number, panel in enumerate(self.panels):
            weighted = _product(weights, panel.values)
            for feature, row in enumerate(self.dense, start):
                add_by_code(total[feature, panel.span], panel.codes, _product(weighted, row))
            diagonal = np.einsum("ii->i", total)[panel.span]
            add_by_code(diagonal, panel.codes, _product(weighted, panel.values))
            for other in self.panels[:number]:
                both = _product(weighted, other.values)
                _add_table(total[panel.span, other.span], panel.codes, other.codes, both)

    def quadratic(self, matrix: Floats) -> Floats:
        """``xᵀ M x`` for each row's features x and a symmetric M."""
        start = self.dense_start
        form: Floats = np.einsum("ij,ij->j", matrix[start:, start:] @ self.dense, self.dense)
        for number, panel in enumerate(self.panels):
            rows = matrix[panel.span]
            mixed = np.einsum("ji,ij->j", rows[:, start:][panel.codes], self.dense)
            for other in self.panels[:number]:
                mixed += other.scale(rows[panel.codes, other.start + other.codes])
            own = panel.scale(rows[:, panel.span].diagonal()[panel.codes])
            form += panel.scale(2 * mixed + own)
        return form

    def expanded(self) -> "Block":
        """The same features with every indicator written out."""
        if not self.panels:
            return self
        dense = np.zeros((self.n_features, len(self)))
        low = None if self.low is None else np.zeros(dense.shape)
        dense[self.dense_start :] = self.dense
        if low is not None:
            low[self.dense_start :] = self.low
        for panel in self.panels:
            cells = panel.start + panel.codes, np.arange(len(self))
            dense[cells] = 1.0 if panel.values is None else panel.values
            if low is not None and panel.low is not None:
                low[cells] = panel.low
        return Block((), dense, self.weights, self.rows, low)

    def picked(self, rows: Positions, dense: Floats) -> "Block":
        """Some of the rows, in float64. The caller picks ``dense``, in the order that suits it."""
        panels = [
            Panel(panel.start, panel.size, panel.codes[rows], _at(panel.values, rows))
            for panel in self.panels
        ]
        return Block(panels, dense, _at(self.weights, rows), rows)

    def extended(self, more: Floats, more_low: Floats | None = None) -> "Block":
        """This block with further dense features at the end."""
        low = None if more_low is None or self.low is None else np.concatenate([self.low, more_low])
        return replace(self, dense=np.concatenate([self.dense, more]), low=low)


def add_by_code(total: Floats, codes: Indices, values: Floats | None) -> None:
    """Add each value (or 1) to the entry of ``total`` that its code names."""
    if len(total) <= len(codes):
        # Summing the block apart keeps long sums from drifting.
        total += np.bincount(codes, values, len(total))
    else:
        np.add.at(total, codes, 1.0 if values is None else values)


def mirror_lower(total: Floats) -> Floats:
    """Copy the lower triangle over the upper one, in place."""
    for start in range(0, len(total), BAND):
        band = total[start : start + BAND, start:]
        below = total[start:, start : start + BAND]
        band[...] = np.where(np.tri(len(band), len(below), dtype=np.bool_), band, below.T)
    return total


def _add_table(total: Floats, rows: Indices, columns: Indices, values: Floats | None) -> None:
    if total.size <= len(rows):
        cells = rows * total.shape[1] + columns
        total += np.bincount(cells, values, total.size).reshape(total.shape)
    else:
        np.add.at(total, (rows, columns), 1.0 if values is None else values)


def _at(values: Floats | None, rows: Positions) -> Floats | None:
    return None if values is None else values[rows]


def _product(a: Floats | None, b: Floats | None) -> Floats | None:
    """A product in which None stands for ones."""
    if a is None:
        return b
    return a if b is None else a * b
