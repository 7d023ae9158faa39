"""The passes that measure cross-products: first of all features, then of the weak columns."""

from functools import partial

import numpy as np

from linform.arrays import Floats
from linform.linalg.blocks import mirror_lower
from linform.linalg.conditioner import Conditioner
from linform.linalg.rows import Part, Rows
from linform.linalg.twofold import Twofold


def feature_gram(part: Part, n_features: int) -> Floats:
    """One part's weighted cross-products."""
    total = np.zeros((n_features, n_features))
    coded = False
    for block in part.blocks():
        block.add_gram(total, block.weights)
        coded = bool(block.panels)
    return mirror_lower(total) if coded else total


def conditioned_gram(rows: Rows, conditioner: Conditioner, precise_sums: bool) -> Floats:
    """The cross-products of the conditioner's features. One pass gives those of the new ones."""
    measure = _precise_products if precise_sums else _products
    products = rows.reduce(partial(measure, conditioner=conditioner)).high
    size = len(rows.gram)
    gram = np.empty((products.shape[1],) * 2)
    gram[:size, :size] = rows.gram
    gram[size:], gram[:, size:] = products, products.T
    return gram


def _products(part: Part, conditioner: Conditioner) -> Twofold:
    """The weak columns' products with every feature, their own included."""
    count = len(conditioner.weak)
    total = np.zeros((count, conditioner.coding.shape[0]))
    for block in conditioner.blocks(part):
        block.add_products(total, block.weigh(block.dense[-count:]))
    return Twofold.of(total)


def _precise_products(part: Part, conditioner: Conditioner) -> Twofold:
    """``_products``, summed in double-double."""
    count = len(conditioner.weak)
    totals = []
    for block in conditioner.blocks(part):
        full = block.expanded()
        assert full.low is not None
        features = Twofold(full.dense, full.low)
        weak = features[-count:]
        if block.weights is not None:
            weak = weak * Twofold.of(block.weights)
        totals.append(weak @ features.T)
    return sum(totals[1:], totals[0])
