"""A change of columns that takes the cancellation out of the cross-products."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from linform.arrays import Floats, Indices, Mask
from linform.linalg.blocks import Block
from linform.linalg.rows import Part
from linform.linalg.sparse_map import SparseMap
from linform.linalg.twofold import Twofold, balanced_product


@dataclass(frozen=True, eq=False)
class Conditioner:
    """Replaces each *weak* working column by what is left of it after the earlier ones.

    The result is the *conditioned* columns, the last of them the response. The change is
    triangular and touches only the weak columns, so a pass costs in proportion to their number,
    and factors stay as codes.

    Attributes
    ----------
    working_coding
        Features by working columns.
    weak
        The replaced columns, in increasing order.
    combinations
        Working columns by weak columns: what replaces each.
    precise
        Whether the replacements are formed in double-double.
    """

    working_coding: SparseMap
    weak: Indices
    combinations: Twofold
    precise: bool = False

    @classmethod
    def identity(cls, coding: SparseMap) -> "Conditioner":
        return cls(coding, np.empty(0, np.intp), Twofold.of(np.empty((coding.shape[1], 0))))

    @cached_property
    def coding(self) -> SparseMap:
        """The features of ``blocks`` by conditioned columns."""
        old, count = self.working_coding, len(self.weak)
        if not count:
            return old
        stays = self._strong[old.columns]
        return SparseMap(
            (old.shape[0] + count, old.shape[1]),
            np.concatenate([old.rows[stays], old.shape[0] + np.arange(count)]),
            np.concatenate([old.columns[stays], self.weak]),
            Twofold.of(np.concatenate([old.values.high[stays], np.ones(count)])),
        )

    def blocks(self, part: Part, positions: Indices | None = None) -> Iterator[Block]:
        """The part's blocks, with a further feature for each weak column."""
        for block in part.blocks(self.precise, positions):
            if not len(self.weak):
                yield block
            elif self.precise:
                replacements = block.precise_times(self._of_features)
                yield block.extended(replacements.high, replacements.low)
            else:
                yield block.extended(block.times(self._of_features.high))

    def to_working(self, coef: Floats) -> Twofold:
        """Rewrite combinations of conditioned columns as combinations of working columns."""
        if not len(self.weak):
            return Twofold.of(coef)
        direct = coef * self._strong[:, None]
        if not self.precise:
            return Twofold.of(direct + self.combinations.high @ coef[self.weak])
        through = balanced_product(self.combinations, Twofold.of(coef[self.weak]))
        return Twofold.of(direct) + through

    def bulk(self, sizes: Floats) -> Floats:
        """The conditioned columns' sizes if nothing cancelled, from the working columns'."""
        if not len(self.weak):
            return sizes
        bulk = sizes.copy()
        bulk[self.weak] = sizes @ np.abs(self.combinations.high)
        return bulk

    def refined(self, columns: Indices, remainders: Floats, precise: bool) -> "Conditioner":
        """Replace these conditioned columns too, by the given combinations of them."""
        is_weak = ~self._strong
        is_weak[columns] = True
        weak = np.flatnonzero(is_weak)
        combinations = Twofold.of(np.empty((len(is_weak), len(weak))))
        combinations[:, weak.searchsorted(self.weak)] = self.combinations
        combinations[:, weak.searchsorted(columns)] = self.to_working(remainders)
        return Conditioner(self.working_coding, weak, combinations, precise)

    def draws_on(self, columns: Indices) -> bool:
        """Whether any of these working columns is part of a later one's replacement."""
        return bool(self.combinations.high[columns][columns[:, None] < self.weak].any())

    def without(self, columns: Indices, null: Twofold) -> "Conditioner":
        """Stop drawing on these working columns. ``null`` has a vanishing combination for each."""
        combinations = self.combinations
        for number, column in reversed(list(enumerate(columns))):
            shares = combinations[column].scaled(np.where(column < self.weak, -1.0, 0.0))
            if shares.high.any():
                combinations = combinations + null[:, number, None] * shares
        return replace(self, combinations=combinations)

    def restricted(self, wanted: Mask) -> "Conditioner":
        """Stop replacing the columns that are not wanted."""
        stays = wanted[self.weak]
        if stays.all():
            return self
        return Conditioner(
            self.working_coding, self.weak[stays], self.combinations[:, stays], self.precise
        )

    @cached_property
    def _strong(self) -> Mask:
        strong = np.ones(self.working_coding.shape[1], bool)
        strong[self.weak] = False
        return strong

    @cached_property
    def _of_features(self) -> Twofold:
        coding = self.working_coding
        if self.precise and not coding.only_picks:
            return coding.precise_times(self.combinations)
        return Twofold(coding @ self.combinations.high, coding @ self.combinations.low)
