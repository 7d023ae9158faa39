"""From rows to a factorisation, with as many passes as an error estimate asks for.

The first pass gives the cross-products, which lose digits to the square of the condition
number. Each further pass measures afresh just the columns in which digits cancelled: a nearly
dependent column, or a response that is nearly fitted. It does so in float64 and then, if that
is not enough, in double-double.
"""

from functools import cached_property, partial
from math import hypot, log10

import numpy as np

from linform.arrays import EPS, Floats, Indices
from linform.linalg.cholesky import sweep
from linform.linalg.conditioner import Conditioner
from linform.linalg.dependencies import Dependencies
from linform.linalg.factorization import Factorization, row_norms, with_response_row
from linform.linalg.rows import Part, Rows
from linform.linalg.triangular import upper_inverse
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
# Double-double has many temporaries, so it takes this many cells of a matrix at a time.
_BATCH_CELLS = 2**18


def factorize(rows: Rows) -> Factorization:
    """Solve the least-squares problem, and decide the rank."""
    with np.errstate(all="ignore"):
        attempt = _Attempt(rows, Conditioner.identity(rows.layout.coding))
        for _ in range(_MOST_PASSES):
            if attempt.is_good_enough():
                break
            conditioner, norms = attempt.refined(), attempt.working_norms
            del attempt  # its p×p arrays make room for the next one's
            attempt = _Attempt(rows, conditioner, norms)
        return attempt.factorization()


def summation_error(n_rows: int | Floats, coded: bool) -> float | Floats:
    """The typical relative error of a cross-product. Sums by code are not pairwise."""
    return EPS * (1 + 8 * coded * (n_rows > 500) + n_rows**0.5 / 200)


class _Attempt:
    """What the cross-products of one set of conditioned columns say, and how surely.

    The first attempt, which is given no ``working_norms``, is on the working columns themselves.
    """

    def __init__(
        self, rows: Rows, conditioner: Conditioner, working_norms: Floats | None = None
    ) -> None:
        self.rows, self.conditioner, self.is_small = rows, conditioner, _is_small(rows)
        # Of the cross-products only a few vectors are kept, since p may be in the thousands.
        layout = rows.layout
        gram = _measured(rows, conditioner) if len(conditioner.weak) else rows.gram
        self.unit_and_response = gram.take((layout.ones, layout.n_features - 1), axis=1)
        gram = conditioner.coding.pull_back(gram)
        self.response_products: Floats = gram[-1].copy()
        self.norms: Floats = np.sqrt(np.abs(gram.diagonal()))
        self.working_norms = self.norms if working_norms is None else working_norms
        rounding = layout.rounding(rows.gram.diagonal())
        self.sweep = sweep(gram[:-1, :-1], conditioner.bulk(rounding)[:-1])
        self.inverse, self.growth = self.sweep.inverse, self._growth()
        self.most_growth = float(self.growth.max())
        self.spare_rows = rows.nobs - len(self.inverse) + len(self.sweep.skipped)
        #: Whether the centring of some column, or of the response, draws on one that is left out.
        self.borrows = len(self.sweep.skipped) > 0 and self._borrows()

    def _borrows(self) -> bool:
        to_public = self.rows.layout.to_public
        return not self.sweep.kept[to_public.rows[to_public.rows != to_public.columns]].all()

    def _growth(self) -> Floats:
        """Per column; zero for one that is dependent beyond doubt."""
        swept = self.sweep
        growth: Floats = swept.bulk / swept.pivots
        if len(swept.skipped):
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
        return self.conditioner.to_working(with_response_row(self.sweep.remainders(columns)))

    @cached_property
    def dependencies(self) -> Dependencies:
        columns = self.sweep.skipped
        return Dependencies(columns, self.rows.layout.to_public.precise_times(self.null(columns)))

    @cached_property
    def projection(self) -> tuple[Floats, float]:
        """The response's remainder, as a combination of all p + 1 columns, and its square."""
        effects = self.response_products[:-1] @ self.inverse
        remainder = np.ones(len(self.norms))
        remainder[:-1] = self.inverse @ -effects
        return remainder, max(float(self.response_products[-1] - effects @ effects), 0.0)

    @cached_property
    def solution(self) -> tuple[Floats, Floats]:
        """The working coefficients followed by 1, and the user's coefficients."""
        working = self.conditioner.to_working(-self.projection[0][:, None])
        working.high[-1], working.low[-1] = 1, 0
        to_public = self.rows.layout.to_public
        if self.borrows:
            coef = self.dependencies.left_out(to_public.precise_times(working))
            return working.high[:, 0], coef[:, 0]
        if self.conditioner.precise:
            return working.high[:, 0], to_public.precise_times(working).high[:, 0]
        return working.high[:, 0], to_public @ working.high[:, 0]

    @cached_property
    def root(self) -> Floats:
        conditioner, to_public = self.conditioner, self.rows.layout.to_public
        matrix, weak = to_public.matrix[:, :-1], conditioner.weak[:-1]
        # Once there are weak columns, the response is the last of them.
        if not len(weak):
            root: Floats = matrix @ self.inverse
        else:
            # The map to the user's columns may cancel a weak column's large entries.
            replaced = to_public.precise_times(conditioner.combinations).high
            strong = np.ones(len(replaced))
            strong[weak] = 0
            root = (matrix * strong) @ self.inverse
            root[:, weak[0] :] += replaced[:, :-1] @ self.inverse[weak, weak[0] :]
        if self.borrows:
            drawn = np.flatnonzero(root[self.sweep.skipped].any(axis=0))
            for columns in np.array_split(drawn, 1 + len(drawn) * len(root) // _BATCH_CELLS):
                working = conditioner.to_working(with_response_row(self.inverse[:, columns]))
                root[:, columns] = self.dependencies.left_out(to_public.precise_times(working))
        return root

    @cached_property
    def unit_errors(self) -> Floats:
        return row_norms(self.root)

    @property
    def resolution(self) -> float:
        """The smallest residual norm that can be told from zero."""
        if not self.conditioner.precise:
            return 0.0
        return TWOFOLD_EPS * float(self.working_norms @ np.abs(self.solution[0]))

    @cached_property
    def ssr(self) -> float:
        saturated = self.spare_rows <= 0
        return 0.0 if saturated or self.projection[1] <= self.resolution**2 else self.projection[1]

    @cached_property
    def standard_errors(self) -> Floats:
        errors: Floats = self.unit_errors * (self.ssr / max(self.spare_rows, 1)) ** 0.5
        return errors

    @cached_property
    def errors(self) -> tuple[Floats, float]:
        """Estimates for each coefficient, and (relative) for the standard errors."""
        conditioner, layout, norms = self.conditioner, self.rows.layout, self.norms
        remainder, square = self.projection
        growth = self.most_growth
        summing = summation_error(len(self.rows), layout.ones > 0)
        *terms, own = (remainder * norms).tolist()
        fitted = hypot(*terms)
        response = hypot(fitted, own)
        # Small problems sum the response's products in double-double.
        shift = summing * growth * (fitted if conditioner.precise and self.is_small else response)
        relative = summing * max(growth**2, response**2 / self.ssr if self.ssr else 0)
        if len(conditioner.weak):
            precision = TWOFOLD_TYPICAL_ERROR if conditioner.precise else EPS
            noise = precision * conditioner.bulk(self.working_norms)
            blur = float((noise / norms)[:-1].max(where=self.sweep.kept, initial=0))
            shift += growth * (noise @ np.abs(remainder) + blur * square**0.5)
            relative += blur * growth + (noise[-1] / self.ssr**0.5 if self.ssr else 0)
        if self.borrows and not conditioner.precise:
            # The dependencies themselves are known to float64 only.
            columns = self.dependencies.columns
            borrowed = self.dependencies.shares(layout.to_public @ self.solution[0])
            shift += EPS * (self.working_norms @ np.abs(self.null(columns).high)) @ np.abs(borrowed)
        errors = self.unit_errors * shift
        if not conditioner.precise:
            errors += EPS * (layout.to_public.magnitudes @ np.abs(self.solution[0]))
        return errors, float(relative)

    def is_good_enough(self) -> bool:
        tolerated = _WORTHWHILE_GROWTH if self.is_small else TOLERATED_GROWTH
        if self.most_growth > tolerated or self.is_stale:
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
            vanished = not self.ssr and self.spare_rows > 0 and self.norms[-1]
            return not vanished and relative <= allowed_relative and bool((errors <= allowed).all())
        return (relative <= allowed_relative and bool((errors <= allowed).all())) or self._stalled()

    def _stalled(self) -> bool:
        """Whether another pass in double-double would find nothing to remove."""
        fitted = float(np.linalg.norm(self.response_products[:-1] @ self.inverse))
        return fitted <= max(self.resolution, 1e3 * EPS * self.ssr**0.5)

    def refined(self) -> Conditioner:
        """The columns to measure in the next pass."""
        weak = np.flatnonzero(self.growth > _WORTHWHILE_GROWTH)
        remainders = np.zeros((len(self.norms), len(weak) + 1))
        remainders[:-1, :-1] = self.sweep.remainders(weak)
        remainders[:, -1] = self.projection[0]
        precise = self.is_small or len(self.conditioner.weak) > 0
        conditioner = self.conditioner.refined(
            np.append(weak, len(self.norms) - 1), remainders, precise
        )
        if self.is_stale:
            conditioner = conditioner.without(self.dependent, self.null(self.dependent))
        return conditioner

    def factorization(self) -> Factorization:
        layout, swept = self.rows.layout, self.sweep
        working, coef = self.solution
        if self.conditioner.precise:
            coef = np.where(np.abs(coef) > self.unit_errors * self.resolution, coef, 0.0)
        dependent, null = swept.skipped, swept.skipped_remainders
        public_null, conditioner = null, self.conditioner
        root, floors = self.root, swept.floors[dependent]
        if len(dependent):
            null = self.null(dependent).high[:-1]
            public_null = self.dependencies.public_null(floors, root, swept.kept)
            conditioner = conditioner.restricted(np.append(swept.kept, True))
        products = self.conditioner.coding.transposed_times(self.unit_and_response)
        unit_effects, effects = products[:-1].T @ self.inverse
        return Factorization(
            layout=layout,
            conditioner=conditioner,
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

    def _digits(self) -> float:
        layout, kept = self.rows.layout, self.sweep.kept
        size = np.maximum(np.abs(self.solution[1]), self.standard_errors)
        if not self.ssr:
            # An exact fit has no standard errors to measure a zero coefficient by. Use the
            # size at which the coefficient would begin to matter to the response.
            public = upper_inverse(layout.to_public.dense()[:, :-1])
            norms = self.working_norms
            size = np.maximum(size, 1e-3 * norms[-1] / (norms[:-1] @ np.abs(public)))
        worst = (self.errors[0] / size).max(where=kept & (size > 0), initial=EPS)
        if not self.ssr and layout.spread:
            # Beside a vast outlier, all other rows look fitted exactly.
            weight = self.rows.gram[layout.ones, layout.ones]
            worst = max(worst, self.resolution / (layout.spread * weight**0.5))
        return -log10(worst)


def _is_small(rows: Rows) -> bool:
    return len(rows) * rows.layout.n_features <= _SMALL_CELLS


def _measured(rows: Rows, conditioner: Conditioner) -> Floats:
    """The cross-products of the conditioner's features. One pass gives those of the new ones."""
    measure = _precise_products if _is_small(rows) else _products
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
