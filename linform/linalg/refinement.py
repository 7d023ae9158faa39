"""From rows to a factorisation, with as many passes as an error estimate asks for.

The first pass gives the cross-products, which lose digits to the square of the condition
number. Each further pass measures afresh just the columns in which digits cancelled: a nearly
dependent column, or a response that is nearly fitted. It does so in float64 and then, if that
is not enough, in double-double.
"""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from linform.arrays import EPS, Floats, Indices
from linform.linalg.cholesky import Sweep, sweep
from linform.linalg.conditioner import Conditioner
from linform.linalg.factorization import Factorization, null_in_public, row_norms, with_response_row
from linform.linalg.rows import Part, Rows
from linform.linalg.twofold import TWOFOLD_EPS, TWOFOLD_TYPICAL_ERROR, Twofold

#: The error allowed in a coefficient, relative to the larger of it and its standard error.
PROMISED_ERROR = 1e-9
#: The estimate must stay this far below the promise.
TOLERATED_ERROR = PROMISED_ERROR / 2
#: The growth that leaves ten digits in the standard errors.
TOLERATED_GROWTH = 200.0

# Where a pass costs next to nothing, aim for every digit of each coefficient.
_SMALL_CELLS = 8192
_SMALL_ERROR = 3e-14
# Even that pass is saved if the first has this little error, relative to each coefficient alone.
_SMALL_FIRST_ERROR = 1e-11
# A pass that is made anyway also takes in the columns with this much growth.
_WORTHWHILE_GROWTH = 30.0
_MOST_PASSES = 12


def factorize(rows: Rows) -> Factorization:
    """Solve the least-squares problem, and decide the rank."""
    with np.errstate(all="ignore"):
        attempt = _Attempt(rows, Conditioner.identity(rows.layout.coding), rows.gram)
        for _ in range(_MOST_PASSES):
            if attempt.is_good_enough():
                break
            attempt = attempt.refined()
        return attempt.factorization()


def summation_error(n_rows: int | Floats, coded: bool) -> float | Floats:
    """The typical relative error of a cross-product. Sums by code are not pairwise."""
    return EPS * (1 + 8 * coded * (n_rows > 500) + n_rows**0.5 / 200)


@dataclass(frozen=True, eq=False)
class _Attempt:
    """What the cross-products of one set of conditioned columns say, and how surely."""

    rows: Rows
    conditioner: Conditioner
    feature_gram: Floats

    @cached_property
    def gram(self) -> Floats:
        return self.conditioner.coding.pull_back(self.feature_gram)

    @cached_property
    def working_norms(self) -> Floats:
        coding = self.rows.layout.coding
        gram = coding.pull_back(self.rows.gram) if len(self.conditioner.weak) else self.gram
        return np.sqrt(np.abs(gram.diagonal()))

    @cached_property
    def sweep(self) -> Sweep:
        rounding = self.rows.layout.rounding(self.rows.gram.diagonal())
        return sweep(self.gram[:-1, :-1], self.conditioner.bulk(rounding)[:-1])

    @cached_property
    def growth(self) -> Floats:
        """Per column; zero for one that is dependent beyond doubt."""
        swept = self.sweep
        growth: Floats = swept.bulk / swept.pivots
        if not swept.kept.all():
            vanishes = np.hypot(swept.pivots, 3e-7 * swept.bulk) <= swept.floors
            growth[~swept.kept & (vanishes | (growth < _WORTHWHILE_GROWTH))] = 0
        return growth

    @cached_property
    def dependent(self) -> Indices:
        """The columns that are dependent beyond doubt."""
        return np.flatnonzero(~self.sweep.kept & (self.growth == 0))

    @property
    def is_stale(self) -> bool:
        """Whether a replacement draws on a column that has since proved dependent.

        A column passes for independent while one that it depends on is still unreadable.
        """
        return len(self.conditioner.weak) > 0 and self.conditioner.draws_on(self.dependent)

    def null(self, columns: Indices) -> Twofold:
        """What is left of these columns, as combinations of the p + 1 working ones."""
        return self.conditioner.to_working(with_response_row(self.sweep.remainders[:, columns]))

    @cached_property
    def inverse(self) -> Floats:
        return self.sweep.inverse()

    @cached_property
    def projection(self) -> tuple[Floats, float]:
        """The response's remainder, as a combination of all p + 1 columns, and its square."""
        effects = self.gram[-1, :-1] @ self.inverse
        remainder = np.ones(len(self.gram))
        remainder[:-1] = self.inverse @ -effects
        return remainder, max(float(self.gram[-1, -1] - effects @ effects), 0.0)

    @cached_property
    def solution(self) -> tuple[Floats, Floats]:
        """The working coefficients followed by 1, and the user's coefficients."""
        working = self.conditioner.to_working(-self.projection[0][:, None])
        working.high[-1], working.low[-1] = 1, 0
        to_public = self.rows.layout.to_public
        if self.conditioner.precise:
            return working.high[:, 0], to_public.precise_times(working).high[:, 0]
        return working.high[:, 0], to_public @ working.high[:, 0]

    @cached_property
    def root(self) -> Floats:
        conditioner, to_public = self.conditioner, self.rows.layout.to_public
        inverse = with_response_row(self.inverse)
        if not len(conditioner.weak) or conditioner.weak[0] == len(self.inverse):
            return to_public @ inverse
        # The map to the user's columns may cancel a weak column's large entries.
        replaced = to_public.precise_times(conditioner.combinations).high
        through = replaced @ inverse[conditioner.weak]
        inverse[conditioner.weak] = 0
        root: Floats = to_public @ inverse + through
        return root

    @cached_property
    def unit_errors(self) -> Floats:
        return row_norms(self.root)

    @property
    def is_small(self) -> bool:
        return len(self.rows) * self.rows.layout.n_features <= _SMALL_CELLS

    @cached_property
    def resolution(self) -> float:
        """The smallest residual norm that can be told from zero."""
        if not self.conditioner.precise:
            return 0.0
        return TWOFOLD_EPS * float(self.working_norms @ np.abs(self.solution[0]))

    @cached_property
    def ssr(self) -> float:
        saturated = np.count_nonzero(self.sweep.kept) >= self.rows.nobs
        return 0.0 if saturated or self.projection[1] <= self.resolution**2 else self.projection[1]

    @cached_property
    def standard_errors(self) -> Floats:
        spare_rows = max(self.rows.nobs - int(np.count_nonzero(self.sweep.kept)), 1)
        errors: Floats = self.unit_errors * (self.ssr / spare_rows) ** 0.5
        return errors

    @cached_property
    def errors(self) -> tuple[Floats, float]:
        """Estimates for each coefficient, and (relative) for the standard errors."""
        conditioner, layout = self.conditioner, self.rows.layout
        remainder, square = self.projection
        norms = np.sqrt(np.abs(self.gram.diagonal()))
        growth = float(self.growth.max())
        summing = summation_error(len(self.rows), layout.ones > 0)
        fitted = float(np.linalg.norm((remainder * norms)[:-1]))
        response = float(np.hypot(fitted, norms[-1]))
        # Small problems sum the response's products in double-double.
        shift = summing * growth * (fitted if conditioner.precise and self.is_small else response)
        relative = summing * max(growth**2, response**2 / self.ssr if self.ssr else 0)
        if len(conditioner.weak):
            precision = TWOFOLD_TYPICAL_ERROR if conditioner.precise else EPS
            noise = precision * conditioner.bulk(self.working_norms)
            blur = float((noise / norms)[:-1].max(where=self.sweep.kept, initial=0))
            shift += growth * (noise @ np.abs(remainder) + blur * square**0.5)
            relative += blur * growth + (noise[-1] / self.ssr**0.5 if self.ssr else 0)
        errors = self.unit_errors * shift
        if not conditioner.precise:
            errors += EPS * (abs(layout.to_public.matrix) @ np.abs(self.solution[0]))
        return errors, float(relative)

    def is_good_enough(self) -> bool:
        most_growth = _WORTHWHILE_GROWTH if self.is_small else TOLERATED_GROWTH
        if self.growth.max() > most_growth or self.is_stale:
            return False
        errors, relative = self.errors
        size = np.abs(self.solution[1])
        if self.is_small:
            aim = _SMALL_ERROR if self.conditioner.precise else _SMALL_FIRST_ERROR
            allowed, allowed_relative = aim * size, 1e-12
        else:
            allowed = TOLERATED_ERROR * np.maximum(size, self.standard_errors)
            allowed_relative = TOLERATED_ERROR / 5
        if not self.conditioner.precise:
            # Only double-double can confirm that nothing is left of the response.
            vanished = not self.ssr and self.rows.nobs > self.sweep.kept.sum() and self.gram[-1, -1]
            return not vanished and relative <= allowed_relative and bool((errors <= allowed).all())
        return (relative <= allowed_relative and bool((errors <= allowed).all())) or self._stalled()

    def _stalled(self) -> bool:
        """Whether another pass in double-double would find nothing to remove."""
        fitted = float(np.linalg.norm(self.gram[-1, :-1] @ self.inverse))
        return fitted <= max(self.resolution, 1e3 * EPS * self.ssr**0.5)

    def refined(self) -> "_Attempt":
        weak = np.flatnonzero(self.growth > _WORTHWHILE_GROWTH)
        remainders = np.zeros((len(self.gram), len(weak) + 1))
        remainders[:-1, :-1] = self.sweep.remainders[:, weak]
        remainders[:, -1] = self.projection[0]
        precise = self.is_small or len(self.conditioner.weak) > 0
        conditioner = self.conditioner.refined(
            np.append(weak, len(self.gram) - 1), remainders, precise
        )
        if self.is_stale:
            conditioner = conditioner.without(self.dependent, self.null(self.dependent))
        measure = _precise_products if self.is_small else _products
        products = self.rows.reduce(partial(measure, conditioner=conditioner)).high
        size = len(self.rows.gram)
        gram = np.empty((products.shape[1],) * 2)
        gram[:size, :size] = self.rows.gram
        gram[size:], gram[:, size:] = products, products.T
        return _Attempt(self.rows, conditioner, gram)

    def factorization(self) -> Factorization:
        layout, swept = self.rows.layout, self.sweep
        working, coef = self.solution
        if self.conditioner.precise:
            coef = np.where(np.abs(coef) > self.unit_errors * self.resolution, coef, 0.0)
        dependent = np.flatnonzero(~swept.kept)
        null = public_null = swept.remainders[:, dependent]
        root, floors = self.root, swept.floors[dependent]
        if len(dependent):
            null = self.null(dependent).high[:-1]
            public_null = null_in_public(layout, null, dependent, floors, self.unit_errors)
            coef = coef - public_null @ coef[dependent]
            root = root - public_null @ root[dependent] if root[dependent].any() else root
        unit_effects, effects = self._effects(np.array([layout.ones, layout.n_features - 1]))
        return Factorization(
            layout=layout,
            conditioner=self.conditioner.restricted(np.append(swept.kept, True)),
            kept=swept.kept,
            r=swept.r,
            inverse=self.inverse,
            root=root,
            effects=effects + layout.offset * unit_effects,
            unit_effects=unit_effects,
            coordinates=-self.projection[0][:-1],
            working=working[:-1],
            coef=coef,
            ssr=self.ssr,
            null=null,
            null_floors=floors,
            public_null=public_null,
            digits=self._digits(),
        )

    def _effects(self, features: Indices) -> Floats:
        products = self.conditioner.coding.transposed_times(self.feature_gram[:, features])
        effects: Floats = products[:-1].T @ self.inverse
        return effects

    def _digits(self) -> float:
        layout, kept = self.rows.layout, self.sweep.kept
        size = np.maximum(np.abs(self.solution[1]), self.standard_errors)
        if not self.ssr:
            # An exact fit has no standard errors to measure a zero coefficient by. Use the
            # size at which the coefficient would begin to matter to the response.
            public = np.linalg.inv(layout.to_public.dense()[:, :-1])
            norms = self.working_norms
            size = np.maximum(size, 1e-3 * norms[-1] / (norms[:-1] @ np.abs(public)))
        worst = (self.errors[0] / size).max(where=kept & (size > 0), initial=EPS)
        if not self.ssr and layout.spread:
            # Beside a vast outlier, all other rows look fitted exactly.
            weight = self.rows.gram[layout.ones, layout.ones]
            worst = max(worst, self.resolution / (layout.spread * weight**0.5))
        return float(-np.log10(worst))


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
