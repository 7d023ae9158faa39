"""Regression on the dummies D of some factors alone, worked on the levels and not on the rows.

The factor with the most levels has a diagonal block in DᵀWD, so it is eliminated. With N₀ that
block, C its tables with the other factors and M their own block, what is left is the Schur
complement S = M - CᵀN₀⁻¹C on the m other levels. For two factors, S is the Laplacian of the graph
that links two levels if they share a level of the largest factor.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import accumulate, pairwise, permutations
from math import log
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from linform.arrays import Floats, Indices
from linform.errors import ConvergenceError
from linform.linalg.absorbed_effects import DummyBasis, with_average
from linform.linalg.cholesky import cholesky
from linform.linalg.contingency import Cells, Tables, connected_sets
from linform.linalg.triangular import row_norms, upper_inverse
from linform.progress import track

#: Up to this many levels beyond the largest factor, S is factored for its rank and for leverages.
DENSE_LEVELS = 1000
# Up to this many, factoring S costs less than iterating.
_FEW_LEVELS = 200
# Forming S is worth this many steps without it, or so many for each of its `_fill`.
_STEPS_WITHOUT_SCHUR, _STEPS_PER_FILL = 20, 2
# A graph that needs more steps than this, and one for so many levels, has small separators.
_STEPS_WITH_SCHUR, _LEVELS_PER_STEP = 400, 20
_STEPS_WITH_FACTOR = 50
# S is singular, so this share of its diagonal is added for the sparse factor.
_SHIFT = 1e-12
_NULL_GOAL = 1e-13
# A cell with less than this share of a table's mean weight is a weak link.
_WEAK_SHARE = 1e-5

Operator = Callable[[Floats], Floats]


class DummyRegression:
    """Solves DᵀWD a = DᵀWZ for some of the factors of ``tables``.

    A factor in which another is nested adds nothing, and gets effects of zero. Of the rest,
    ``largest`` is eliminated, and the m levels of the ``others`` stand one factor after another.
    """

    def __init__(self, tables: Tables, counts: Tables, factors: Sequence[int]) -> None:
        """``counts`` are the tables without weights, which decide the rank."""
        self.tables, self._counts = tables, counts
        self.largest, *self.others = tables.essential(factors)
        ends = accumulate((len(tables.margins[factor]) for factor in self.others), initial=0)
        self._spans = [slice(*pair) for pair in pairwise(ends)]
        # The diagonals of N₀ and M, and the blocks of C.
        self._largest_weights = tables.margins[self.largest]
        self._other_weights = np.concatenate(
            [np.empty(0), *(tables.margins[f] for f in self.others)]
        )
        self._crossings = [tables.pairs[self.largest, factor] for factor in self.others]

    @classmethod
    def of(cls, cells: Cells) -> "DummyRegression":
        factors = range(len(cells.codes))
        if cells.weights is None:
            counts = Tables.of(cells, cells.counts, cells.sizes)
            return cls(counts, counts, factors)
        tables = Tables.of(cells, cells.weights, cells.totals(cells.weights))
        # The rank of two factors follows from which entries are zero.
        counts = Tables.of(cells, cells.counts, cells.sizes) if len(factors) > 2 else tables
        return cls(tables, counts, factors)

    def __getstate__(self) -> dict[str, Any]:
        # S can be many times the size of the tables, from which it follows.
        return {name: value for name, value in vars(self).items() if name != "_schur_blocks"}

    def rank_of(self, factors: Sequence[int]) -> int:
        """`rank` for some of the factors."""
        return DummyRegression(self._counts, self._counts, factors).rank if factors else 0

    @property
    def level_weights(self) -> Sequence[Floats]:
        return self.tables.margins

    @property
    def is_small(self) -> bool:
        return len(self._other_weights) <= DENSE_LEVELS

    @property
    def has_exact_rank(self) -> bool:
        return len(self.others) < 2 or self.is_small

    @cached_property
    def rank(self) -> int:
        """The rank of D or, unless `has_exact_rank`, a bound on it from above.

        Each connected set of two factors' levels makes one dummy redundant. So a factor adds at
        most its levels less the most sets that it forms with an earlier one.
        """
        if len(self.others) > 1 and self.is_small:
            return len(self._largest_weights) + len(self.independent)
        rank = len(self._largest_weights)
        for place, factor in enumerate(self.others):
            earlier = (self.tables.pairs[other, factor] for other in self.others[:place])
            sets = [self._sets[place], *map(connected_sets, earlier)]
            rank += len(sets[0]) - max(int(each.max()) + 1 for each in sets)
        return rank

    @property
    def has_weak_links(self) -> bool:
        """Whether a connected set would fall apart without its lightest cells.

        Its parts can then be shifted against each other with hardly any change in the equations'
        residual, so meeting a goal says little about the effects.
        """
        for table, sets in zip(self._crossings, self._sets, strict=True):
            weights = table.data if sparse.issparse(table) else table
            least = _WEAK_SHARE * weights.mean()
            has_light_cells = ((weights > 0) & (weights < least)).any()
            if has_light_cells and connected_sets(table >= least).max() > sets.max():
                return True
        return False

    @cached_property
    def independent(self) -> Indices:
        """Those of the m levels whose dummies span what the others add to the largest factor's."""
        free = np.ones(len(self._other_weights), bool)
        for span, sets in zip(self._spans, self._sets, strict=True):
            free[span.start + np.unique(sets, return_index=True)[1]] = False
        levels = np.flatnonzero(free)
        if len(self.others) < 2 or not len(levels):
            return levels
        if self._counts is not self.tables:
            factors = [self.largest, *self.others]
            return DummyRegression(self._counts, self._counts, factors).independent
        gram = self._dense_schur(levels)
        with np.errstate(all="ignore"):
            kept = cholesky(
                gram, np.zeros(len(levels)), 0, squares=self._other_weights[levels]
            ).kept
        independent: Indices = levels[kept]
        return independent

    @cached_property
    def basis(self) -> DummyBasis | None:
        """`DummySpace.basis`."""
        if not self.is_small:
            return None
        if not self.others:
            return DummyBasis.of_one(self.level_weights, self.largest)
        levels = self.independent
        inverse = np.zeros((len(self._other_weights), len(levels)))
        inverse[levels] = upper_inverse(np.linalg.cholesky(self._dense_schur(levels)).T)
        crossed = sparse.hstack([sparse.csr_array(table) for table in self._crossings], "csr")
        shares = _rows_scaled(crossed, 1 / self._largest_weights)
        return DummyBasis(self.level_weights, self.largest, self.others, shares, inverse)

    @cached_property
    def null_vectors(self) -> list[Floats] | None:
        """`DummySpace.null_vectors`. For a random v, v - D⁺Dv is one, at the cost of one solve."""
        counts, factors = self._counts, range(len(self.level_weights))
        if self.has_exact_rank and self.rank == sum(map(len, counts.margins)) - len(factors) + 1:
            return None
        rng = np.random.default_rng(0)
        drawn = [rng.normal(size=(len(margin), 2)) for margin in counts.margins]
        sums = [margin[:, None] * own for margin, own in zip(counts.margins, drawn, strict=True)]
        for first, second in permutations(factors, 2):
            sums[first] += counts.between(first, second) @ drawn[second]
        goals = np.full(2, _NULL_GOAL * counts.margins[0].sum() ** 0.5)
        found = DummyRegression(counts, counts, factors).solve(sums, goals)
        return [with_average(drawn[f] - found[f], self.level_weights[f]) for f in factors]

    def solve(self, sums: Sequence[Floats], goals: Floats) -> list[Floats]:
        """Each factor's effects (levels, c), from its sums of c columns, DᵀWZ.

        Column j's equations are met to ``goals[j]`` in norm, with each level's divided by the root
        of its weight. Within each connected set, the effects of every factor but the largest have
        a weighted mean of zero.
        """
        means = sums[self.largest] / self._largest_weights[:, None]
        effects = [means if f == self.largest else np.zeros(s.shape) for f, s in enumerate(sums)]
        if self.others:
            right = np.concatenate([sums[factor] for factor in self.others]) - self._sums_by_other(
                means
            )
            found = self._solve_schur(right, goals)
            found -= self._set_means(found.T * self._other_weights).T
            for factor, span in zip(self.others, self._spans, strict=True):
                effects[factor] = found[span]
            means -= self._means_by_largest(found)
        return effects

    def _means_by_largest(self, values: Floats) -> Floats:
        """N₀⁻¹C @ values (m, c): their mean over the rows of each level of the largest factor."""
        total: Floats = self._crossings[0] @ values[self._spans[0]]
        for table, span in zip(self._crossings[1:], self._spans[1:], strict=True):
            total += table @ values[span]
        total /= self._largest_weights[:, None]
        return total

    def _dense_schur(self, levels: Indices) -> Floats:
        """These rows and columns of S."""
        blocks = [
            [b.toarray() if sparse.issparse(b) else b for b in row] for row in self._schur_blocks
        ]
        return np.block(blocks).take(levels, 0).take(levels, 1)

    @cached_property
    def _schur_blocks(self) -> list[list[Any]]:
        """S by pairs of factors. A block is dense if one of its factors meets most levels."""
        blocks: list[list[Any]] = [[None] * len(self.others) for _ in self.others]
        for row, table in enumerate(self._crossings):
            shares = _rows_scaled(table, 1 / self._largest_weights)
            for column in range(row):
                own = self.tables.pairs[self.others[column], self.others[row]]
                blocks[column][row] = own - self._crossings[column].T @ shares
                blocks[row][column] = blocks[column][row].T
            # A Laplacian's rows sum to zero, which gives its diagonal without cancellation.
            laplacian = sparse.csr_array(-(table.T @ shares).T)
            laplacian.setdiag(0)
            laplacian.setdiag(-laplacian.sum(axis=1))
            blocks[row][row] = laplacian
        return blocks

    @cached_property
    def _sets(self) -> list[Indices]:
        return [connected_sets(table) for table in self._crossings]

    def _set_means(self, sums: Floats) -> Floats:
        """(c, m): for each level, its connected set's total of ``sums`` over the set's weight."""
        means = np.empty(sums.shape)
        for span, sets in zip(self._spans, self._sets, strict=True):
            weights = np.bincount(sets, self._other_weights[span])
            for row, own in zip(means, sums, strict=True):
                row[span] = (np.bincount(sets, own[span]) / weights)[sets]
        return means

    def _in_range(self, residual: Floats) -> Floats:
        """Less its sum over each connected set, which is rounding that no step could remove."""
        return np.asarray(residual - self._other_weights * self._set_means(residual))

    def _sums_by_other(self, values: Floats) -> Floats:
        """Cᵀ @ values."""
        return np.concatenate([table.T @ values for table in self._crossings])

    def _implicit_times(self, values: Floats) -> Floats:
        """values (c, m) @ S, without forming S."""
        product: Floats = (
            values * self._other_weights - self._sums_by_other(self._means_by_largest(values.T)).T
        )
        for (first, span), (second, other) in permutations(
            zip(self.others, self._spans, strict=True), 2
        ):
            product[:, span] += _times(self.tables.between(first, second), values[:, other])
        return product

    def _explicit_times(self, values: Floats) -> Floats:
        """values (c, m) @ S."""
        product = np.zeros(values.shape)
        for row, span in zip(self._schur_blocks, self._spans, strict=True):
            for block, other in zip(row, self._spans, strict=True):
                product[:, span] += _times(block, values[:, other])
        return product

    def _solve_schur(self, right: Floats, goals: Floats) -> Floats:
        """Conjugate gradients, with a costlier preconditioner whenever progress is too slow.

        A well-connected graph takes some ten steps, and S is not worth forming. On a sparser one
        S has few entries, so steps are cheap. If they are still too many, the graph has small
        separators, and a sparse factor of S has little fill.
        """
        iteration = _SchurIteration(right.T, goals, self._other_weights)
        most_steps = _STEPS_WITH_SCHUR + len(right) // _LEVELS_PER_STEP
        if len(right) > _FEW_LEVELS:
            steps = max(_STEPS_WITHOUT_SCHUR, round(_STEPS_PER_FILL * self._fill()))
            if iteration.conjugate_gradients(
                self._implicit_times, _dividing_by(self._other_weights), steps
            ):
                return iteration.solution.T
            diagonal = np.concatenate(
                [row[f].diagonal() for f, row in enumerate(self._schur_blocks)]
            )
            entries = sum(block.size for row in self._schur_blocks for block in row)
            is_cheaper = entries < 2 * sum(table.size for table in self.tables.pairs.values())
            times = self._explicit_times if is_cheaper else self._implicit_times
            if iteration.conjugate_gradients(times, _dividing_by(diagonal), most_steps):
                return iteration.solution.T
        if iteration.refine(self._explicit_times, self._factored(), self._in_range):
            return iteration.solution.T
        raise ConvergenceError(
            "The absorbed effects cannot be solved to full accuracy: their levels are linked too "
            "weakly. Look for weights that differ by many orders of magnitude, or absorb fewer "
            "factors."
        )

    def _fill(self) -> float:
        """The products in S for each entry of C: a level links all pairs of those that it meets."""
        met = [np.diff(table.indptr) for table in self._crossings if sparse.issparse(table)]
        return max((np.square(each, dtype=float).sum() / each.sum() for each in met), default=0.0)

    def _factored(self) -> Operator:
        blocks = [[sparse.csr_array(block) for block in row] for row in self._schur_blocks]
        schur = sparse.block_array(blocks, format="csr")
        diagonal = schur.diagonal()
        shift = sparse.diags_array(
            _SHIFT * np.where(diagonal > 0, diagonal, self._other_weights / _SHIFT)
        )
        options = {"SymmetricMode": True}
        factor = splu((schur + shift).tocsc(), "MMD_AT_PLUS_A", 0.0, options=options)
        return lambda values: factor.solve(values.T).T


class _SchurIteration:
    """The solution so far of x S = b, for all rows of b (c, m) at once."""

    def __init__(self, right: Floats, goals: Floats, weights: Floats) -> None:
        # In units of the goals no square underflows, whatever those of the columns and weights.
        self._units = np.where(goals > 0, goals, 1.0)[:, None]
        self._solution, self._residual = (
            np.zeros(right.shape),
            np.divide(right, self._units, order="C"),
        )
        self._inverse_roots = weights**-0.5

    @property
    def solution(self) -> Floats:
        return self._solution * self._units

    def conjugate_gradients(self, times: Operator, precondition: Operator, most_steps: int) -> bool:
        """Hestenes and Stiefel (1952). It gives up once ``most_steps`` would clearly not do."""
        residual, direction = self._residual, np.zeros(self._residual.shape)
        earlier = np.full((len(residual), 1), np.inf)
        log_misses: list[float] = []
        for step in track(range(most_steps), "Absorbing effects"):
            misses = self._misses()
            if misses.max() <= 1:
                return True
            log_misses.append(min([log(misses.max()), *log_misses[-1:]]))
            if step >= 3 + most_steps // 16:
                # Stop if twice the recent rate of progress would still fall short.
                rate = (log_misses[step // 2] - log_misses[-1]) / (step - step // 2)
                if log_misses[-1] > 2 * rate * (most_steps - step):
                    break
            # A row that has met its goal stays, lest rounding send it along the null space.
            steepest = precondition(residual)
            steepest[misses <= 1] = 0
            size = np.einsum("ij,ij->i", residual, steepest)[:, None]
            direction *= size / earlier
            direction += steepest
            image = times(direction)
            curvature = np.einsum("ij,ij->i", direction, image)[:, None]
            length = size / np.where(curvature > 0, curvature, np.inf)
            self._solution += direction * length
            residual -= image * length
            earlier = np.where(size > 0, size, np.inf)
        return False

    def refine(self, times: Operator, solve: Operator, in_range: Operator) -> bool:
        """Iterative refinement, which the vast null directions of a near inverse cannot derail."""
        for _ in range(_STEPS_WITH_FACTOR):
            self._residual = in_range(self._residual)
            if self._misses().max() <= 1:
                return True
            correction = solve(self._residual)
            self._solution += correction
            self._residual -= times(correction)
        return False

    def _misses(self) -> Floats:
        """Each row's residual, as a multiple of its goal."""
        misses: Floats = row_norms(self._residual * self._inverse_roots)
        return misses


def _times(table: Any, values: Floats) -> Floats:
    """values (c, columns) @ tableᵀ."""
    product: Floats = (table @ values.T).T if sparse.issparse(table) else values @ table.T
    return product


def _dividing_by(diagonal: Floats) -> Operator:
    reciprocals = 1 / np.where(diagonal > 0, diagonal, np.inf)
    return lambda values: values * reciprocals


def _rows_scaled(table: Any, factors: Floats) -> Any:
    if not sparse.issparse(table):
        return table * factors[:, None]
    values = table.data * factors.repeat(np.diff(table.indptr))
    return sparse.csr_array((values, table.indices, table.indptr), table.shape)
