"""The wild cluster bootstrap of one constraint, with the null imposed.

A replication multiplies each cluster's restricted residuals by a random v, fits again and takes t.
All of that is linear in a few totals of each cluster, and in the departure δ of the estimate from
the null. So t*² is a ratio of two quadratics in δ, which test any null at no further cost.

Rows are multiplied by the roots of their weights. With the hat matrix ZZᵀ, the constraint's unit
direction x = Qd and the residuals e, the restricted residuals are r = e + δx. A replication has

    the departure  Σ v_g x_gᵀr_g,    the residuals  v_g r_g - Z_g Σ v_h Z_hᵀr_h,

and the variance Σ (a_gᵀ residuals_g)², where a is x after any adjustment for leverage.

Cameron, Gelbach and Miller (2008), Rev. Econ. Stat. 90; Roodman et al. (2019), Stata Journal 19.

Each t* uses the fit's own kind of standard error, and the p-value is the share of |t*| ≥ |t|. Under
10 clusters v is one of Webb's six weights. Otherwise it is a sign, and all 2^G patterns are used if
that is at most ``reps``. The work is ``reps`` times the clusters, which under HC errors are the
rows.
"""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial, reduce
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import hstack

from linform.arrays import EPS, Floats, Mask
from linform.data.changes import compared_once
from linform.design.part import Part
from linform.design.rows import Rows
from linform.errors import LinformError
from linform.inference.covariance.choice import CovarianceChoice
from linform.inference.covariance.cluster import Clustered
from linform.inference.covariance.covariance import NO_ERROR, TIDY_COLUMNS, Covariance, check_alpha
from linform.inference.covariance.hat_blocks import HatBlocks
from linform.inference.covariance.hat_factor import HatFactor, LevelCells
from linform.inference.covariance.hc import Heteroskedastic
from linform.inference.estimate import Estimate
from linform.inference.hypotheses.constraints import constraint_label, spell
from linform.inference.hypotheses.linear import t_values
from linform.linalg.batches import Split
from linform.linalg.blocks import Block, add_by_code, membership
from linform.linalg.partitions import add_each
from linform.linalg.triangular import row_norms
from linform.printing.frame import ResultFrame

_MOST_REPS = 10_000_000
_FEWEST_FOR_SIGNS = 10
_WEBB = np.array([-(1.5**0.5), -1, -(0.5**0.5), 0.5**0.5, 1, 1.5**0.5])
# A t* this close to t equals it but for rounding.
_TIE = 1e-9
# The draws that are worked on at once stay in cache. The replications' totals need only fit.
_DRAWS_AT_ONCE, _TOTALS_AT_ONCE = 2**17, 2**22
_MOST_TOTALS = 2**26
_BITS = 64


class _Totals(NamedTuple):
    """Some consecutive clusters, numbered from ``first``. Pairs are for e and for x, in that order.

    Attributes
    ----------
    departures, adjusted
        (2, n): the totals of x, and of a, times each of the pair.
    effects
        A pair of (n, m), dense or sparse: the totals of Z times each.
    shared
        (n, m): the totals of Z times a.
    """

    first: int
    departures: Floats
    adjusted: Floats
    effects: list[Any]
    shared: Any


#: Adds up what a function gives for all the clusters' totals, some at a time.
_SumOverClusters = Callable[[Callable[[_Totals], Floats]], Floats]


@compared_once()
def wild_bootstrap(
    estimate: Estimate, covariance: Covariance, constraint: Any, reps: Any, seed: Any, alpha: Any
) -> pd.DataFrame:
    """One row of ``TIDY_COLUMNS``. The p-value and the interval are the bootstrap's."""
    _check_options(reps, seed, alpha)
    rows = estimate.rows
    if estimate.withheld:
        raise LinformError(f"wild_bootstrap needs a fit with inference. {estimate.withheld}")
    sandwich = _sandwich(covariance)
    constraints, test, directions = t_values(estimate, covariance, constraint)
    if len(constraints) != 1:
        raise LinformError(
            f"wild_bootstrap tests one constraint, not {len(constraints):,}. Call it for each, or "
            'test them together with f_test under cov_type="CR2".'
        )
    effect, error, t = (each.item() for each in test)
    label = spell(constraints[0], estimate.design.names)
    length = float(row_norms(directions)[0])
    classical = length * estimate.scale**0.5
    if not error > NO_ERROR * classical > 0:
        raise LinformError(
            f"The standard error of {label} is {'NaN' if np.isnan(error) else 'zero'}, so "
            "there is no t to bootstrap. Test a constraint that has one."
        )
    projection = estimate.least_squares.projection().in_units_of(estimate.scale**0.5)
    hat, direction = HatFactor.of(rows, projection), directions[0] / length
    if isinstance(sandwich, Clustered):
        totals = _cluster_totals(rows, sandwich, hat, direction)
        count, width = totals.shared.shape
        over_clusters: _SumOverClusters = partial(_apply, totals)
    else:
        count, width = estimate.nobs, hat.n_dense + hat.n_levels
        over_clusters = _RowTotals.of(rows, sandwich, hat, direction).sum_over(rows)
    draws = _Draws.of(count, int(reps), int(seed))
    replications = _replicate(over_clusters, draws, width, error / classical)
    low = effect - error * replications.critical_t(float(alpha), side=1)
    high = effect + error * replications.critical_t(float(alpha), side=-1)
    values = [effect, error, t, replications.p_value(t), low, high]
    table = pd.DataFrame([values], pd.Index([label], name="term"), list(TIDY_COLUMNS))
    labels = {label: constraint_label(constraints[0], estimate.design)}
    return ResultFrame.of(table, labels, notes=[draws.description], smallest_p=1 / draws.reps)


def _check_options(reps: Any, seed: Any, alpha: Any) -> None:
    check_alpha(alpha)
    if not _is_whole(reps) or not 1 <= reps <= _MOST_REPS:
        raise LinformError(f"reps must be a whole number from 1 to {_MOST_REPS:,}, not {reps!r}.")
    if not _is_whole(seed) or seed < 0:
        raise LinformError(f"seed must be a whole number from 0 up, not {seed!r}.")


def _is_whole(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _sandwich(covariance: Covariance) -> Clustered | Heteroskedastic:
    sandwich = CovarianceChoice.behind(covariance).sandwich
    if not isinstance(sandwich, Clustered | Heteroskedastic):
        raise LinformError(
            "wild_bootstrap draws by the fit's clusters, or by rows under HC errors, and this fit "
            f'has cov_type="{covariance.kind}". Fit with cluster=, or with cov_type="HC1".'
        )
    if isinstance(sandwich, Clustered) and len(sandwich.groupings) > 1:
        raise LinformError(
            "wild_bootstrap draws by one grouping, and this fit has two. Fit with cluster= the one "
            "that has fewer clusters."
        )
    return sandwich


# The clusters' totals.


def _apply(totals: _Totals, summarise: Callable[[_Totals], Floats]) -> Floats:
    return summarise(totals)


def _cluster_totals(rows: Rows, sandwich: Clustered, hat: HatFactor, direction: Floats) -> _Totals:
    """One pass, and under CR2 those of its adjustment."""
    rows, (grouping,) = sandwich.on_rows(rows)
    clusters, p = grouping.numbered(rows)[0], len(direction)
    if len(clusters) * hat.n_dense > _MOST_TOTALS:
        raise LinformError(
            f"wild_bootstrap holds {hat.n_dense:,} totals for each of {len(clusters):,} clusters, "
            "which is too much. So many clusters need no bootstrap: use t_test."
        )
    # Both e and x sum to zero within a nested level.
    cells = LevelCells.of(rows, clusters, hat).crossing()
    summarise = partial(_part_totals, clusters=clusters, hat=hat, cells=cells, direction=direction)
    dense, in_cells = rows.reduce(summarise, add_each)
    adjusted = departures = dense[:, :, :p] @ direction
    effects = list(dense)
    if len(cells):
        pairs = zip(dense, map(cells.sparse, in_cells), strict=True)
        effects = [hstack(pair, format="csr") for pair in pairs]
    shared = effects[1]
    if sandwich.uses_leverage:
        batches = HatBlocks.of(rows, clusters, hat.projection).adjusted()
        along = [(batch.scores @ direction, direction @ batch.shared) for batch in batches]
        scores, shared = map(np.concatenate, zip(*along, strict=True))
        adjusted = np.array([scores, shared[:, :p] @ direction])
    if len(clusters) ** 2 < shared.size:
        # Only the products of these matter, and there are fewer of those.
        effects, shared = [each @ shared.T for each in effects], np.eye(len(clusters))
    return _Totals(0, departures, adjusted, effects, shared)


def _part_totals(
    part: Part, clusters: Split, hat: HatFactor, cells: LevelCells, direction: Floats
) -> tuple[Floats, Floats]:
    """The totals of Z times e and times x: (2, clusters, dense columns), and (2, cells)."""
    projection, basis = hat.projection, hat.projection.basis
    pair = np.column_stack([projection.residual_coef, basis @ direction])
    on_features = np.zeros((2, len(basis), len(clusters)))
    on_factors = np.zeros((2, len(clusters), hat.n_dense - hat.n_columns))
    in_cells = np.zeros((2, len(cells)))
    # A row in no cluster has no weight, so it adds nothing to the one that it joins.
    codes = np.maximum(clusters.codes(part), 0).astype(np.intp)
    for block in projection.blocks(part):
        own, values = codes[block.rows], block.weigh(block.times(pair))
        for total, each in zip(on_features, values, strict=True):
            block.add_by_group(total, own, each)
        if on_factors.size:
            factors = hat.smaller_factors(block)
            on_factors += [membership(own, len(clusters), each) @ factors for each in values]
        if len(cells):
            levels, entries = hat.largest_factor(block)
            found, places = cells.find(own, levels)
            for total, each in zip(in_cells, values * entries, strict=True):
                add_by_code(total, places, each[found])
    return np.dstack([on_features.swapaxes(1, 2) @ basis, on_factors]), in_cells


@dataclass(frozen=True, eq=False)
class _RowTotals:
    """Each row with weight as a cluster of its own. These are too many to hold, so they are read.

    ``firsts`` maps a part's ``start`` to the number of such rows before it.
    """

    hat: HatFactor
    direction: Floats
    power: int
    firsts: dict[int, int]

    @classmethod
    def of(
        cls, rows: Rows, sandwich: Heteroskedastic, hat: HatFactor, direction: Floats
    ) -> "_RowTotals":
        starts, counts = zip(*rows.reduce(_start_and_count), strict=True)
        firsts = dict(zip(starts, np.cumsum([0, *counts]).tolist(), strict=False))
        return cls(hat, direction, sandwich.power, firsts)

    def sum_over(self, rows: Rows) -> _SumOverClusters:
        def add_up(summarise: Callable[[_Totals], Floats]) -> Floats:
            total = rows.reduce(partial(self._part_sum, summarise))
            rows.source.require_fixed_order()
            return total

        return add_up

    def _part_sum(self, summarise: Callable[[_Totals], Floats], part: Part) -> Floats:
        return reduce(operator.add, map(summarise, self._totals(part)))

    def _totals(self, part: Part) -> Iterator[_Totals]:
        first = self.firsts[part.start]
        for given in self.hat.projection.blocks(part):
            block = given if given.weights is None else given.picked(np.flatnonzero(given.weights))
            yield self._of_block(block, first)
            first += len(block)

    def _of_block(self, block: Block, first: int) -> _Totals:
        hat, projection = self.hat, self.hat.projection
        z: Any = block.whiten(hat.dense_rows(block)).T
        e, x = block.whiten(projection.residuals(block)), z[:, : hat.n_columns] @ self.direction
        a = x
        if self.power:
            gaps = 1 - projection.leverage(block)
            a = x / np.where(gaps > EPS, gaps, np.inf) ** (self.power / 2)
        if hat.dummies:
            levels, entries = hat.largest_factor(block)
            z = hstack([z, membership(levels, hat.n_levels, block.whiten(entries)).T], "csr")
        pair = np.array([e, x])
        effects = [z * each[:, None] for each in pair]
        return _Totals(first, x * pair, a * pair, effects, z * a[:, None])


def _start_and_count(part: Part) -> list[tuple[int, int]]:
    return [(part.start, part.row_counts().nobs)]


# The replications.


@dataclass(frozen=True, eq=False)
class _Draws:
    """Each cluster's v in each replication, which depends on neither batches nor partitions.

    Few clusters have a ``table`` (clusters, reps). Other signs are bits of one random stream.
    """

    count: int
    reps: int
    seed: int
    table: Floats | None = None

    @classmethod
    def of(cls, count: int, reps: int, seed: int) -> "_Draws":
        """Signs give few clusters too few values of t*: Webb (2023), Can. J. Econ. 56."""
        if count < _FEWEST_FOR_SIGNS:
            return cls(count, reps, seed, np.random.default_rng(seed).choice(_WEBB, (count, reps)))
        if count < reps.bit_length():
            bits = np.arange(2**count) >> np.arange(count)[:, None] & 1
            return cls(count, 2**count, seed, 1.0 - 2 * bits)
        return cls(count, reps, seed)

    @property
    def description(self) -> str:
        drawn = f"{self.reps:,} draws of Rademacher's signs"
        if self.count < _FEWEST_FOR_SIGNS:
            drawn = f"{self.reps:,} draws of Webb's weights"
        elif self.table is not None:
            drawn = f"all {self.reps:,} patterns of signs"
        return f"The p-value and the interval are from a wild bootstrap, with {drawn}."

    def chunks(self, totals: _Totals, reps: range) -> Iterator[tuple[slice, Floats]]:
        """Some places in ``reps``, and these clusters' draws (n, places) for them."""
        first, n = totals.first, totals.shared.shape[0]
        for some in _in_words(reps, _DRAWS_AT_ONCE // max(n, 1)):
            places = slice(some.start - reps.start, some.stop - reps.start)
            if self.table is None:
                yield places, self._signs(first, n, some)
            else:
                yield places, self.table[first : first + n, some.start : some.stop]

    def _signs(self, first: int, n: int, reps: range) -> Floats:
        """The stream has a word for each cluster, for one run of 64 replications after another."""
        stream = np.random.PCG64(self.seed)
        stream.advance(reps.start // _BITS * self.count + first)
        words = np.empty((n, len(reps[::_BITS])), "<u8")
        for column in words.T:
            column[:] = stream.random_raw(n)
            stream.advance(self.count - n)
        bits = np.unpackbits(words.view(np.uint8), axis=1, count=len(reps)).view(np.int8)
        return (1 - 2 * bits).astype(np.float64)


def _in_words(reps: range, most: int) -> list[range]:
    """Pieces of about ``most`` replications, which start at multiples of 64."""
    step = max(most // _BITS, 1) * _BITS
    return [reps[start : start + step] for start in range(0, len(reps), step)]


@dataclass(frozen=True, eq=False)
class _Replications:
    """Each one's departure (2, reps) and variance (3, reps), as polynomials in the sample's t.

    In those that are ``uniform`` all clusters drew alike, so |t*| = |t| whatever the null.
    """

    departures: Floats
    variances: Floats
    uniform: Mask

    def p_value(self, t: float) -> float:
        """The share of |t*| >= |t|."""
        departures = self.departures[0] + t * self.departures[1]
        variances = self.variances[0] + t * (self.variances[1] + t * self.variances[2])
        beyond = np.square(departures) >= (1 - _TIE) * t * t * variances
        return float(np.count_nonzero(beyond | self.uniform) / len(beyond))

    def critical_t(self, alpha: float, side: int) -> float:
        """The |t| of this sign at which p falls below alpha, by bisection. Infinite if none."""
        inside, outside = 0.0, 1.0
        while self.p_value(side * outside) >= alpha:
            inside, outside = outside, 2 * outside
            if outside > 1 / _TIE:
                return np.inf
        while outside - inside > _TIE * max(outside, _TIE):
            middle = (inside + outside) / 2
            if self.p_value(side * middle) >= alpha:
                inside = middle
            else:
                outside = middle
        return inside


def _replicate(
    over_clusters: _SumOverClusters, draws: _Draws, width: int, error: float
) -> _Replications:
    """Two sums over the clusters: the first gives the refits, and the second their variances.

    ``width`` is m, and ``error`` the fit's standard error in the totals' units: δ = t * error.
    """
    pieces = []
    for reps in _in_words(range(draws.reps), _TOTALS_AT_ONCE // width):
        refits = over_clusters(partial(_refit_sums, draws, reps))
        variances = over_clusters(partial(_variance_sums, draws, reps, np.split(refits[4:], 2)))
        pieces.append(np.vstack([refits[:4], variances]))
    moments, departures, variances = np.split(np.hstack(pieces), [2, 4])
    uniform = np.square(moments[0]) >= (1 - _TIE) * draws.count * moments[1]
    small_sample_factor = error**2 / over_clusters(_sample_variance)
    powers = error ** np.arange(3)[:, None]
    return _Replications(departures * powers[:2], variances * powers * small_sample_factor, uniform)


def _sample_variance(totals: _Totals) -> Floats:
    return np.array(totals.adjusted[0] @ totals.adjusted[0])


def _refit_sums(draws: _Draws, reps: range, totals: _Totals) -> Floats:
    """(4 + 2m, reps): the sums of v and v², and of v times the departures and the effects."""
    sums = np.empty((4 + 2 * totals.shared.shape[1], len(reps)))
    for places, v in draws.chunks(totals, reps):
        moments = v.sum(axis=0), np.einsum("ij,ij->j", v, v)
        effects = (each.T @ v for each in totals.effects)
        sums[:, places] = np.vstack([*moments, totals.departures @ v, *effects])
    return sums


def _variance_sums(draws: _Draws, reps: range, refits: list[Floats], totals: _Totals) -> Floats:
    """(3, reps): the coefficients of 1, δ and δ² in the sum of the squared total scores."""
    sums = np.empty((3, len(reps)))
    for places, v in draws.chunks(totals, reps):
        level, slope = (
            adjusted[:, None] * v - totals.shared @ refit[:, places]
            for adjusted, refit in zip(totals.adjusted, refits, strict=True)
        )
        pairs = (level, level), (level, slope), (slope, slope)
        sums[:, places] = [np.einsum("ij,ij->j", *pair) for pair in pairs]
    sums[1] *= 2
    return sums
