"""A change of columns that takes the cancellation out of the cross-products."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from linform.arrays import Floats, Indices, Mask
from linform.linalg.blocks import Block
from linform.linalg.double_double import DoubleDouble, balanced_product
from linform.linalg.layout import SparseMap
from linform.linalg.partitions import Partition
from linform.linalg.triangular import row_norms, upper_inverse

# Refinement ends with a step below this share of its column.
_SETTLED, _MOST_ROUNDS = 1e-13, 16


@dataclass(frozen=True, eq=False)
class Conditioner:
    """Replaces some centred columns by their remainders, which gives the *conditioned* columns.

    In symbols, ``conditioned = centred @ U``, where U is unit upper triangular and differs from
    the identity only in the m ``replaced`` columns. So a pass costs in proportion to m, and
    factors stay as codes. The responses count as columns p to p + k - 1.

    Attributes
    ----------
    centred_coding
        (features, p + k): `Layout.coding`.
    replaced, combinations
        (m,) in increasing order, and those columns of U (p + k, m).
    precise
        Whether the remainders are formed in double-double.
    """

    centred_coding: SparseMap
    replaced: Indices
    combinations: DoubleDouble
    precise: bool = False

    @classmethod
    def identity(cls, coding: SparseMap) -> "Conditioner":
        return cls(coding, np.empty(0, np.intp), DoubleDouble.of(np.empty((coding.shape[1], 0))))

    @cached_property
    def coding(self) -> SparseMap:
        """The features of ``blocks`` by conditioned columns."""
        old, count = self.centred_coding, len(self.replaced)
        if not count:
            return old
        stays = self._stays[old.columns]
        return SparseMap(
            (old.shape[0] + count, old.shape[1]),
            np.concatenate([old.rows[stays], old.shape[0] + np.arange(count)]),
            np.concatenate([old.columns[stays], self.replaced]),
            DoubleDouble.of(np.concatenate([old.values.high[stays], np.ones(count)])),
        )

    def among_first(self, p: int) -> Indices:
        """``replaced``, less the responses."""
        return self.replaced[self.replaced < p]

    def blocks(self, part: Partition, positions: Indices | None = None) -> Iterator[Block]:
        """The part's blocks, with a further feature for each replaced column."""
        for block in part.blocks(self.precise, positions):
            yield block.extended(self.remainders(block)) if len(self.replaced) else block

    def remainders(self, block: Block) -> Floats:
        """(m, rows): the replaced columns, for a block that was filled with this precision."""
        if self.precise:
            return self.precise_remainders(block).high
        return block.times(self._of_features.high)

    def precise_remainders(self, block: Block) -> DoubleDouble:
        return block.precise_times(self._of_features)

    def to_centred(self, coef: Floats) -> DoubleDouble:
        """Rewrite combinations of conditioned columns as combinations of centred columns."""
        if not len(self.replaced):
            return DoubleDouble.of(coef)
        direct = coef * self._stays[:, None]
        if not self.precise:
            return DoubleDouble.of(direct + self.combinations.high @ coef[self.replaced])
        through = balanced_product(self.combinations, DoubleDouble.of(coef[self.replaced]))
        return DoubleDouble.of(direct) + through

    def centred_r(self, r: Floats) -> Floats:
        """From R for the conditioned columns, the replaced columns (p, m) of the centred RU⁻¹.

        After two near-copies, U has entries so large that they cancel in float64. Iterative
        refinement then gains at least a digit in each round, by the rule that decides rank.
        """
        replaced = self.among_first(len(r))
        change = self.combinations[: len(r), : len(replaced)]
        inverse, others = upper_inverse(change.high[replaced]), self._stays[: len(r)]
        if not self.precise:
            return np.asarray((r[:, replaced] - r @ (change.high * others[:, None])) @ inverse)
        filled, whole = r.any(axis=1), np.zeros((len(r), len(replaced)))
        # Transposed, since `balanced_product` takes unrelated units in the rows on its right.
        of_others = balanced_product(change[others].T, DoubleDouble.of(r[np.ix_(filled, others)].T))
        target = DoubleDouble.of(r[np.ix_(filled, replaced)].T) - of_others
        centred = inverse.T @ target.high
        for _ in range(_MOST_ROUNDS):
            reached = balanced_product(change[replaced].T, DoubleDouble.of(centred))
            step = inverse.T @ (target - reached).high
            centred += step
            if (row_norms(step) <= _SETTLED * row_norms(centred)).all():
                break
        whole[filled] = centred.T
        return whole

    def uncancelled(self, sizes: Floats) -> Floats:
        """The conditioned columns' sizes if nothing cancelled, from the centred columns'."""
        if not len(self.replaced):
            return sizes
        uncancelled = sizes.copy()
        uncancelled[self.replaced] = sizes @ np.abs(self.combinations.high)
        return uncancelled

    def refined(self, columns: Indices, remainders: Floats, precise: bool) -> "Conditioner":
        """Replace these conditioned columns too, by the given combinations of them."""
        is_replaced = ~self._stays
        is_replaced[columns] = True
        replaced = np.flatnonzero(is_replaced)
        combinations = DoubleDouble.of(np.empty((len(is_replaced), len(replaced))))
        combinations[:, replaced.searchsorted(self.replaced)] = self.combinations
        combinations[:, replaced.searchsorted(columns)] = self.to_centred(remainders)
        return Conditioner(self.centred_coding, replaced, combinations, precise)

    def without_small_terms(self, norms: Floats, floors: Floats) -> "Conditioner":
        """Drop each term whose norm is below its remainder's entry of ``floors`` (m,).

        ``norms`` (p + k,) are the centred columns'.
        """
        stays = np.abs(self.combinations.high) * norms[:, None] >= floors
        stays[self.replaced, np.arange(len(self.replaced))] = True
        return replace(self, combinations=self.combinations.scaled(stays.astype(float)))

    def draws_on(self, columns: Indices) -> bool:
        """Whether any of these centred columns is part of a later one's replacement."""
        return bool(self.combinations.high[columns][columns[:, None] < self.replaced].any())

    def without_drawing_on(self, columns: Indices, null: DoubleDouble) -> "Conditioner":
        """Stop drawing on these centred columns. ``null`` has a vanishing combination for each."""
        combinations = self.combinations
        for number, column in reversed(list(enumerate(columns))):
            shares = combinations[column].scaled(np.where(column < self.replaced, -1.0, 0.0))
            if shares.high.any():
                combinations = combinations + null[:, number, None] * shares
        return replace(self, combinations=combinations)

    def without_replacing(self, columns: Indices) -> "Conditioner":
        """The same, but that these centred columns stay as they are."""
        stays = ~np.isin(self.replaced, columns)
        return Conditioner(
            self.centred_coding, self.replaced[stays], self.combinations[:, stays], self.precise
        )

    @cached_property
    def _stays(self) -> Mask:
        stays = np.ones(self.centred_coding.shape[1], bool)
        stays[self.replaced] = False
        return stays

    @cached_property
    def _of_features(self) -> DoubleDouble:
        coding = self.centred_coding
        if self.precise and not coding.only_picks:
            return coding.precise_times(self.combinations)
        return DoubleDouble(coding @ self.combinations.high, coding @ self.combinations.low)
