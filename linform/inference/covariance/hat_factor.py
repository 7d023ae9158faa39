"""The orthonormal Z of the hat matrix ZZᵀ, absorbed effects included, as clusters need it.

Z's *dense* columns are Q, and then those of any absorbed factors but the largest. That one adds a
column for each of its levels, in which a row has a single entry. A *cell* is one of those levels in
one cluster. A level *crosses* if it has cells in several; otherwise it is nested.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from linform.arrays import Floats, Indices, Mask
from linform.design.part import Part
from linform.design.rows import Rows
from linform.linalg.absorbed_effects import DummyBasis
from linform.linalg.batches import Split, renumbering
from linform.linalg.blocks import Block
from linform.linalg.projection import Projection


@dataclass(frozen=True, eq=False)
class HatFactor:
    """Gives any block's rows of Z, before they are multiplied by the roots of the weights."""

    projection: Projection
    dummies: DummyBasis | None

    @classmethod
    def of(cls, rows: Rows, projection: Projection) -> "HatFactor":
        effects = rows.design.effects
        return cls(projection, None if effects is None else effects.require_basis())

    @property
    def n_columns(self) -> int:
        """p, the columns of Q."""
        return int(self.projection.basis.shape[1])

    @property
    def n_dense(self) -> int:
        return self.n_columns + (self.dummies.inverse.shape[1] if self.dummies else 0)

    @property
    def n_levels(self) -> int:
        return len(self.dummies.level_weights[self.dummies.largest]) if self.dummies else 0

    def dense_rows(self, block: Block) -> Floats:
        """(dense columns, rows)."""
        q = self.projection.orthonormal_rows(block)
        return np.vstack([q, self.smaller_factors(block).T]) if self.dummies else q

    def smaller_factors(self, block: Block) -> Floats:
        """(rows, dense columns after Q), under absorbed effects."""
        assert self.dummies
        assert block.absorbed
        return self.dummies.other_rows(block.absorbed.codes)

    def largest_factor(self, block: Block) -> tuple[Indices, Floats]:
        """Each row's level, and its entry there, under absorbed effects."""
        assert self.dummies
        assert block.absorbed
        codes = block.absorbed.codes
        return codes[self.dummies.largest], self.dummies.largest_rows(codes)


@dataclass(frozen=True, eq=False)
class LevelCells:
    """Some cells, in increasing order of their ``keys``: cluster * ``n_levels`` + level."""

    keys: Indices
    n_clusters: int
    n_levels: int

    @classmethod
    def of(cls, rows: Rows, clusters: Split, hat: HatFactor) -> "LevelCells":
        """All that have weight."""
        keys = np.empty(0, np.intp)
        if hat.dummies:
            keys = rows.reduce(partial(_part_keys, clusters, hat), np.union1d)
        return cls(keys, len(clusters), max(hat.n_levels, 1))

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def n_crossing(self) -> int:
        return int(self._columns.max(initial=-1)) + 1

    @property
    def most_in_a_cluster(self) -> int:
        return int(np.diff(self._starts).max())

    def crossing(self) -> "LevelCells":
        return LevelCells(self.keys[self._columns >= 0], self.n_clusters, self.n_levels)

    def find(self, clusters: Indices, levels: Indices) -> tuple[Mask, Indices]:
        """Which rows lie in one of the cells, of which there must be some; and those cells."""
        keys = clusters.astype(np.intp) * self.n_levels + levels
        cells = self.keys.searchsorted(keys).clip(max=len(self) - 1)
        found: Mask = self.keys[cells] == keys
        return found, cells[found]

    def places(self, cells: Indices) -> Indices:
        """Each one's number within its cluster."""
        places: Indices = cells - self._starts[self.keys[cells] // self.n_levels]
        return places

    def by_level(self, values: Floats, first: int) -> Floats:
        """From (clusters, k, places) to (clusters, k, crossing levels), from cluster ``first``."""
        cells = np.arange(self._starts[first], self._starts[first + len(values)])
        cells = cells[self._columns[cells] >= 0]
        clusters = self.keys[cells] // self.n_levels - first
        spread = np.zeros((*values.shape[:2], self.n_crossing))
        spread[clusters, :, self._columns[cells]] = values[clusters, :, self.places(cells)]
        return spread

    def sparse(self, values: Floats) -> Any:
        """(clusters, levels) from a value for each cell, where all levels cross."""
        return csr_array((values, self._columns, self._starts), (self.n_clusters, self.n_crossing))

    @cached_property
    def _starts(self) -> Indices:
        return self.keys.searchsorted(np.arange(self.n_clusters + 1) * self.n_levels)

    @cached_property
    def _columns(self) -> Indices:
        """Each cell's level among those that cross, or -1."""
        levels = self.keys % self.n_levels
        crossing = np.flatnonzero(np.bincount(levels) > 1)
        return renumbering(crossing, self.n_levels).astype(np.intp).take(levels)


def _part_keys(clusters: Split, hat: HatFactor, part: Part) -> Indices:
    assert hat.dummies
    assert part.absorbed
    levels = part.absorbed.codes[hat.dummies.largest]
    keys = clusters.codes(part).astype(np.intp) * hat.n_levels + levels
    return np.sort(pd.unique(keys if part.weights is None else keys[part.weights > 0]))
