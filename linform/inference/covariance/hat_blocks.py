"""Bell and McCaffrey's adjustment of each cluster's residuals, from sums over its rows.

Rows are multiplied by the roots of their weights W. The hat matrix is H = ZZᵀ, where the
orthonormal Z has Q for its first p columns. For one cluster's rows, with residuals e, let

    B = W⁻¹ (I - ZZᵀ) W⁻¹,    T = W⁻¹ B^(-1/2) Q.

The adjusted total score is Tᵀe. This is clubSandwich's CR2 with ``inverse_var = TRUE``; as there,
the inverse is Moore and Penrose's. B has the cluster's size squared, so it is never formed: without
weights T follows from the small ZᵀZ, and with weights from Woodbury's identity.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from math import ceil, log, pi
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ellipj, ellipkm1

from linform.arrays import EPS, Floats, Indices
from linform.design.part import Part
from linform.design.rows import Rows
from linform.inference.covariance.hat_factor import HatFactor, LevelCells
from linform.linalg.batches import Split
from linform.linalg.blocks import Block, Dummies
from linform.linalg.projection import Projection

# An eigenvalue of I - ZZᵀ below this is zero: the cluster alone determines that direction.
_NO_GAP = 1e-10
# The relative error of the rational approximation to B^(-1/2).
_ROOT_ERROR = 1e-12
_LITTLE_LEVERAGE = 0.1
_BATCH_CELLS = 2**22
# About how many sums of products a cluster needs where there are weights.
_WEIGHTED_SUMS = 64

#: From the weights of some rows, k factors (k, rows) for their products.
_Kernel = Callable[[Floats], Floats]


class AdjustedClusters(NamedTuple):
    """Some clusters, in the first axis of each array.

    Attributes
    ----------
    scores
        Tᵀe (p,).
    own
        Ω = Tᵀ(I - ZZᵀ)T (p, p), the covariance of that if the errors have unit variance.
    shared
        K = TᵀZ (p, m), less the directions that no other cluster has.
    """

    scores: Floats
    own: Floats
    shared: Floats


@dataclass(frozen=True, eq=False)
class HatBlocks:
    """The blocks that the ``clusters`` cut from the diagonal of the hat matrix.

    Within a cluster, Z is cut down to its dense columns and one for each of its ``cells``.
    ``weights`` has the least and the greatest, unless all are the same.
    """

    rows: Rows
    clusters: Split
    hat: HatFactor
    cells: LevelCells
    weights: tuple[float, float] | None

    @classmethod
    def of(cls, rows: Rows, clusters: Split, projection: Projection) -> "HatBlocks":
        hat = HatFactor.of(rows, projection)
        cells = LevelCells.of(rows, clusters, hat)
        extremes = [1.0] if rows.weights is None else rows.reduce(_weight_extremes)
        if min(extremes) < max(extremes):
            return cls(rows, clusters, hat, cells, (min(extremes), max(extremes)))
        # Then a nested level's column is at right angles to all else in B, and changes nothing.
        return cls(rows, clusters, hat, cells.crossing(), None)

    @property
    def width(self) -> int:
        """The columns of Z within a cluster."""
        return self.hat.n_dense + self.cells.most_in_a_cluster

    @property
    def shared_width(self) -> int:
        """m: the dense columns of Z, and one for each level that crosses."""
        return self.hat.n_dense + self.cells.n_crossing

    def adjusted(self) -> Iterator[AdjustedClusters]:
        """All clusters in order, so many at a time that their sums of products fit in memory."""
        p, n_dense, count = self.hat.n_columns, self.hat.n_dense, len(self.clusters)
        size = (self.width + 1) ** 2 * (_WEIGHTED_SUMS if self.weights else 1)
        step = max(_BATCH_CELLS // max(size, p * self.shared_width), 1)
        for first in range(0, count, step):
            batch = self.clusters.among(np.arange(count)[first : first + step])
            products = partial(self._products, _Batch(batch, first, self.hat, self.cells))
            if self.weights:
                scores, own, shared = _with_weights(products, p, *self.weights)
            else:
                scores, own, shared = _without_weights(products(None)[0], p)
            levels = self.cells.by_level(shared[:, :, n_dense:], first)
            yield AdjustedClusters(scores, own, np.dstack([shared[:, :, :n_dense], levels]))

    def _products(self, batch: "_Batch", kernel: _Kernel | None) -> Floats:
        return self.rows.reduce(partial(batch.products, kernel=kernel))


@dataclass(frozen=True, eq=False)
class _Batch:
    """Consecutive clusters, from the ``first``. It holds no rows, so it can travel."""

    clusters: Split
    first: int
    hat: HatFactor
    cells: LevelCells

    def products(self, part: Part, kernel: _Kernel | None) -> Floats:
        """(k, clusters, size, size): [Z e]ᵀ diag(f) [Z e], for each of the kernel's factors f."""
        n_places = self.cells.most_in_a_cluster
        size = n_places + self.hat.n_dense + 1
        count = 1 if kernel is None else len(kernel(np.ones(1)))
        total = np.zeros((count, len(self.clusters), size, size))
        for codes, block in self.hat.projection.stacked_blocks(part, self.clusters):
            rows = self._rows(block, codes, n_places)
            weights: Any = [block.weights]
            if kernel is not None and block.weights is not None:
                weights = kernel(block.weights) * block.weights
            for sums, each in zip(total, weights, strict=True):
                own = sums[codes]
                rows.add_gram(own, each)
                sums[codes] = own
        if not n_places:
            return total
        # A block has its coded features first, and fills only the lower triangle for them.
        total = np.tril(total) + np.tril(total, -1).swapaxes(2, 3)
        order = np.r_[n_places : size - 1, :n_places, size - 1]
        return total[:, :, order[:, None], order]

    def _rows(self, block: Block, codes: Indices, n_places: int) -> Block:
        """Z and e, for a block with equally many rows of each of these clusters, in turn."""
        hat, cells = self.hat, self.cells
        dense = np.vstack([hat.dense_rows(block), hat.projection.residuals(block)])
        if not n_places:
            return Block((), dense, None, block.rows)
        levels, entries = hat.largest_factor(block)
        clusters = self.first + codes.astype(np.intp).repeat(len(block) // len(codes))
        found, own = cells.find(clusters, levels)
        places = np.zeros(len(block), np.intp)
        places[found] = cells.places(own)
        return Block([Dummies(0, n_places, places, entries * found)], dense, None, block.rows)


def _weight_extremes(part: Part) -> list[float]:
    positive = np.empty(0) if part.weights is None else part.weights[part.weights > 0]
    return [positive.min(), positive.max()] if len(positive) else []


def _gaps(grams: Floats) -> tuple[Floats, Floats]:
    """The eigenvalues (g, m) of I - ZᵀZ, with exact zeros, and its eigenvectors V (g, m, m)."""
    leverages, axes = np.linalg.eigh(grams)
    return np.where(1 - leverages < _NO_GAP, 0.0, 1 - leverages), axes


def _without_weights(products: Floats, p: int) -> AdjustedClusters:
    """(I - ZZᵀ)^(-1/2) Z = Z (I - ZᵀZ)^(-1/2)."""
    grams = np.ascontiguousarray(products[:, :-1, :-1])
    roots, own = np.empty(grams[:, :p].shape), grams[:, :p, :p].copy()
    # The leverages add up to the rank, so among many clusters nearly all have little.
    little = np.einsum("gii->g", grams) < _LITTLE_LEVERAGE
    roots[little] = _binomial_series(grams[little], p)
    gaps, axes = _gaps(grams[~little])
    on_q, back, gaps = axes[:, :p], axes.swapaxes(1, 2), gaps[:, None, :]
    roots[~little] = on_q / np.sqrt(np.where(gaps > 0, gaps, np.inf)) @ back
    own[~little] = on_q * np.where(gaps > 0, 1 - gaps, 0.0) @ back[:, :, :p]
    return AdjustedClusters((roots @ products[:, :-1, -1:])[:, :, 0], own, roots @ grams)


def _binomial_series(grams: Floats, p: int) -> Floats:
    """The first p rows of (I - C)^(-1/2) = I + C/2 + 3C²/8 + ..., far quicker than eigenvectors."""
    largest = np.einsum("gii->g", grams).max(initial=EPS)
    term = grams[:, :p] / 2
    total: Floats = np.eye(p, grams.shape[1]) + term
    for power in range(2, ceil(log(EPS) / log(largest))):
        term = term @ grams * (1 - 0.5 / power)
        total += term
    return total


def _with_weights(
    products: Callable[[_Kernel], Floats], p: int, lightest: float, heaviest: float
) -> AdjustedClusters:
    """B^(-1/2) = Σ a (B + t²)⁻¹ over some nodes t, and each term is diagonal plus low rank.

    With E = w / (1 + t²w²) and F = t²w² / (1 + t²w²) on diagonals, Woodbury's identity gives

        Qᵀ (B + t²)⁻¹ W⁻¹ = QᵀE + QᵀEZ (I - ZᵀZ + ZᵀFZ)⁻¹ Zᵀ(I - F).

    It is solved on the eigenvectors of ZᵀZ, where a zero gap stays exact beside a small F.
    T does not depend on the weights' unit, so they are taken as shares of the ``heaviest``.
    """
    plain, once, twice = products(partial(_powers, unit=heaviest))
    gaps, axes = _gaps(plain[:, :-1, :-1])
    back, alone = axes.swapaxes(1, 2), gaps == 0
    totals = np.where(alone[:, :, None], 0.0, back @ plain[:, :-1, -1:])
    least = gaps[~alone].min(initial=1.0)
    nodes, amounts = _inverse_root_nodes(least, (heaviest / lightest) ** 2)

    scores, shared = np.zeros((len(gaps), p)), np.zeros((len(gaps), p, gaps.shape[1]))
    step = max(_BATCH_CELLS // (2 * plain.size), 1)
    for start in range(0, len(nodes), step):
        some = slice(start, start + step)
        sums = products(partial(_resolvents, nodes=nodes[some], unit=heaviest))
        for amount, e, f in zip(amounts[some], *np.split(sums, 2), strict=True):
            matrix = back @ f[:, :-1, :-1] @ axes + gaps[:, None] * np.eye(gaps.shape[1])
            solved = np.linalg.solve(matrix, back @ e[:, :-1, :p]).swapaxes(1, 2)
            scores += amount * (e[:, :p, -1] + (solved @ (totals - back @ f[:, :-1, -1:]))[:, :, 0])
            shared += amount * solved

    # Ω is QᵀQ less its part in B's null space, which WZV spans for the V that have no gap.
    null = axes * alone[:, None]
    overlap = once[:, :p, :-1] @ null
    lengths = null.swapaxes(1, 2) @ twice[:, :-1, :-1] @ null
    lengths += ~alone[:, None] * np.eye(gaps.shape[1])
    own = plain[:, :p, :p] - overlap @ np.linalg.solve(lengths, overlap.swapaxes(1, 2))
    return AdjustedClusters(scores, own, (shared * ~alone[:, None]) @ back)


def _powers(weights: Floats, unit: float) -> Floats:
    powers: Floats = (weights / unit) ** np.arange(3)[:, None]
    return powers


def _resolvents(weights: Floats, nodes: Floats, unit: float) -> Floats:
    """E for each node, and then F."""
    squares = np.square(np.outer(nodes, weights / unit))
    return np.concatenate([weights / unit / (1 + squares), squares / (1 + squares)])


def _inverse_root_nodes(low: float, high: float) -> tuple[Floats, Floats]:
    """Nodes t and amounts a for which Σ a / (x + t²) = x^(-1/2) from ``low`` to ``high``.

    The midpoint rule in Jacobi's elliptic functions, which needs about log(high / low) nodes:
    method 3 of Hale, Higham and Trefethen (2008), SIAM J. Numer. Anal. 46.
    """
    half = ceil(log(4 / _ROOT_ERROR) * log(16 * high / low) / (4 * pi**2))
    step = ellipkm1(low / high) / (2 * half)
    sn, cn, dn, _ = ellipj((np.arange(half) + 0.5) * step, 1 - low / high)
    nodes, amounts = low**0.5 * sn / cn, 2 / pi * step * low**0.5 * dn / cn**2
    # The upper half mirrors the lower, where the functions keep more digits.
    mirrored = (low * high) ** 0.5 / nodes
    return np.append(nodes, mirrored), np.append(amounts, amounts * mirrored / nodes)
