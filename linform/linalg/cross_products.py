"""The passes that sum weighted cross-products FᵀWF of the features F.

`Block.add_gram` does the arithmetic, whether for all rows or for each group of them.
"""

from collections.abc import Callable
from functools import partial
from operator import attrgetter

import numpy as np

from linform.arrays import Floats, Indices
from linform.linalg.batches import Split, stacked_blocks
from linform.linalg.blocks import Block, inner_products
from linform.linalg.conditioner import Conditioner
from linform.linalg.double_double import DoubleDouble
from linform.linalg.partitions import Partition, Partitions
from linform.linalg.triangular import diagonal, mirror_lower, transposed

# With more groups, the calls into NumPy are too short for threads to gain.
_FEW_GROUPS = 20


def feature_gram(part: Partition, n_features: int) -> Floats:
    """(features, features): one partition's cross-products."""
    total = np.zeros((n_features, n_features))
    has_dummies = False
    for block in part.blocks():
        block.add_gram(total, block.weights)
        has_dummies = bool(block.dummies)
    return mirror_lower(total) if has_dummies else total


def group_grams(
    rows: Partitions,
    split: Split,
    conditioner: Conditioner | None = None,
    combinations: Floats | None = None,
    weigh: Callable[[Block], Floats | None] = attrgetter("weights"),
) -> Floats:
    """(groups, features, features): each group's cross-products, from one pass.

    Given ``combinations`` (groups, features, m), they are those of each group's own m
    combinations of the features. ``weigh`` gives a block's weights from those. A value in the data
    that is not finite is refused.
    """
    conditioner = conditioner or Conditioner.identity(rows.layout.coding)
    summarise = partial(_group_grams, split, conditioner, combinations, weigh)
    size = len(split) * conditioner.coding.shape[0] ** 2
    few = len(split) <= _FEW_GROUPS
    grams = rows.sum(summarise, summary_size=size) if few else rows.reduce(summarise)
    if not np.isfinite(diagonal(grams)).all():
        _ = rows.gram  # its own pass says which value is to blame
    return mirror_lower(grams)


def group_totals(rows: Partitions, split: Split, coef: Floats, owners: Indices) -> Floats:
    """(groups, features): each group's FᵀWFc from one pass, where group g has c = coef[owners[g]].

    The products are summed row by row, so that nothing cancels if Fc is a residual.
    """
    return rows.reduce(partial(_group_totals, split, np.ascontiguousarray(coef.T), owners))


def written_group_grams(matrix: Floats, codes: Indices, combinations: Floats) -> Floats:
    """As `group_grams`, for the rows of a ``matrix`` (rows, features) with these codes."""
    sizes = np.bincount(codes, minlength=len(combinations))
    order, starts = codes.argsort(kind="stable"), sizes.cumsum() - sizes
    grams = np.zeros((len(sizes), *combinations.shape[-1:] * 2))
    for size in np.unique(sizes):
        same = np.flatnonzero(sizes == size)
        combined = matrix[order[starts[same, None] + np.arange(size)]] @ combinations[same]
        grams[same] = transposed(combined) @ combined
    return grams


def conditioned_gram(rows: Partitions, conditioner: Conditioner, precise_sums: bool) -> Floats:
    """The cross-products of the conditioner's features. One pass gives those of the new ones."""
    measure = _precise_products if precise_sums else _products
    count = len(conditioner.replaced) * conditioner.coding.shape[0]
    products = rows.sum(partial(measure, conditioner=conditioner), summary_size=count).high
    size = len(rows.gram)
    gram = np.empty((products.shape[1],) * 2)
    gram[:size, :size] = rows.gram
    gram[size:], gram[:, size:] = products, products.T
    return gram


def _group_grams(
    split: Split,
    conditioner: Conditioner,
    combinations: Floats | None,
    weigh: Callable[[Block], Floats | None],
    part: Partition,
) -> Floats:
    size = conditioner.coding.shape[0] if combinations is None else combinations.shape[-1]
    total = np.zeros((len(split), size, size))
    with np.errstate(all="ignore"):
        for codes, stacked in stacked_blocks(part.unchecked(), split, conditioner):
            block = stacked if combinations is None else _combined(stacked, combinations[codes])
            if len(codes) == 1:
                block.add_gram(total[codes[0]], weigh(block))
            else:
                sums = total.take(codes, axis=0)
                block.add_gram(sums, weigh(block))
                total[codes] = sums
    return total


def _group_totals(split: Split, coef: Floats, owners: Indices, part: Partition) -> Floats:
    # A last column takes the rows that are in no group.
    totals = np.zeros((len(coef), len(split) + 1))
    codes, owners = split.codes(part), np.append(owners, [0]).astype(np.intp)
    for block in part.blocks():
        own = codes[block.rows].astype(np.intp)
        own[own < 0] = len(split)
        values = block.weigh(block.times_by_group(coef, owners.take(own)))
        block.add_by_group(totals, own, values)
    return totals[:, :-1].T


def _combined(block: Block, combinations: Floats) -> Block:
    """For g runs of rows, each run's own ``combinations`` (g, features, m) of the features."""
    features = block.expanded().dense.reshape(block.n_features, len(combinations), -1)
    combined = transposed(combinations) @ features.swapaxes(0, 1)
    return Block((), combined.swapaxes(0, 1).reshape(-1, len(block)), block.weights, block.rows)


def _products(part: Partition, conditioner: Conditioner) -> DoubleDouble:
    """(replaced, features): the remainders' products with every feature, their own included."""
    count = len(conditioner.replaced)
    total = np.zeros((count, conditioner.coding.shape[0]))
    for block in part.blocks(conditioner.precise):
        remainders = conditioner.remainders(block)
        weighted = block.weigh(remainders)
        block.add_products(total[:, :-count], weighted)
        total[:, -count:] += inner_products(weighted, remainders)
    return DoubleDouble.of(total)


def _precise_products(part: Partition, conditioner: Conditioner) -> DoubleDouble:
    """`_products`, summed in double-double."""
    totals = []
    for block in part.blocks(precise=True):
        full, remainders = block.expanded(), conditioner.precise_remainders(block)
        assert full.low is not None
        features = DoubleDouble(
            np.concatenate([full.dense, remainders.high]),
            np.concatenate([full.low, remainders.low]),
        )
        if block.weights is not None:
            remainders = remainders * DoubleDouble.of(block.weights)
        totals.append(remainders @ features.T)
    return sum(totals[1:], totals[0])
