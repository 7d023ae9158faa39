"""From rows to a `LeastSquares`, with as many passes as an error estimate asks for.

The Cholesky factor of XᵀX is the R of X = QR, but loses digits to the square of the condition
number. Each further pass measures afresh just the columns in which digits cancelled: a nearly
dependent column, or a response that is nearly fitted. That is CholeskyQR2 (Fukaya and others,
2014) restricted to those columns. It runs in float64 and, if that is not enough, in double-double.
"""

from functools import cached_property
from math import log10

import numpy as np

from linform.arrays import EPS, Floats, Indices
from linform.linalg import accuracy
from linform.linalg.accuracy import (
    Errors,
    Tolerance,
    coefficient_errors,
    propagated_errors,
    summation_error,
)
from linform.linalg.cholesky import NOTABLE_GROWTH, cholesky
from linform.linalg.conditioner import Conditioner
from linform.linalg.cross_products import conditioned_gram
from linform.linalg.double_double import (
    DOUBLE_DOUBLE_EPS,
    DOUBLE_DOUBLE_TYPICAL_ERROR,
    DoubleDouble,
)
from linform.linalg.least_squares import LeastSquares
from linform.linalg.null_space import Dependencies
from linform.linalg.partitions import Partitions
from linform.linalg.row_space import can_write_out
from linform.linalg.triangular import row_norms

# Most fits take one to three. A long run of near-copies takes about one for each.
_MOST_PASSES = 40
# Up to this many cells a pass costs next to nothing, even with its sums in double-double.
_SMALL_CELLS = 8192
# A correction below this share of the residual is only the rounding of its products.
_STALLED_SHARE = 1e3 * EPS
# In an exact fit, a term begins to matter at this share of the response.
_TELLING_SHARE = 1e-3
# A column is not dependent if more than this share of it is new, whatever the others' rounding.
_MOST_OMITTED = 1e-2
# Without this share of a column, a penalised fit moves by about as many standard errors.
# Where the rows are fewer than the columns they are cheap to read, so a smaller share counts.
_NOTABLE_SHARE, _NOTABLE_SHARE_OF_FEW_ROWS = 1e-6, 1e-10
# Double-double has many temporaries, so it takes this many cells of a matrix at a time.
_BATCH_CELLS = 2**18


def factorize(rows: Partitions) -> LeastSquares:
    """Factor X = QR for all k responses at once, and decide the rank."""
    with np.errstate(all="ignore"):
        factorization = Factorization(rows, Conditioner.identity(rows.layout.coding))
        for _ in range(_MOST_PASSES):
            if factorization.is_accurate():
                break
            conditioner, norms = factorization.refined_conditioner(), factorization.centred_norms
            del factorization  # its p×p arrays make room for the next one's
            factorization = Factorization(rows, conditioner, norms)
        return factorization.finished()


class Factorization:
    """One round of `factorize`: the Cholesky factor of the conditioned columns, and its errors.

    The first round, given no ``centred_norms``, is on the centred columns themselves.
    """

    def __init__(
        self, rows: Partitions, conditioner: Conditioner, centred_norms: Floats | None = None
    ) -> None:
        layout = self.layout = rows.layout
        self.rows, self.conditioner = rows, conditioner
        self.is_small = len(rows) * layout.n_features <= _SMALL_CELLS
        gram = rows.gram
        if len(conditioner.replaced):
            gram = conditioned_gram(rows, conditioner, precise_sums=self.is_small)
        # Of the cross-products only these few are kept, since p may be in the thousands.
        wanted = [layout.ones, *range(layout.response_feature(), layout.n_features)]
        self.with_constant_and_responses = gram.take(wanted, axis=1)
        gram = conditioner.coding.pull_back(gram)
        stored, limits = layout.stored_errors(rows.squares), None
        if centred_norms is not None:
            limits = (stored + _MOST_OMITTED * centred_norms)[: layout.n_columns]
        rounding = conditioner.uncancelled(stored)
        factor = self.factor = cholesky(gram, rounding, layout.n_responses, limits=limits)
        self.centred_norms = factor.norms if centred_norms is None else centred_norms
        self.growth = factor.growth()
        self.most_growth = float(self.growth.max(initial=1))
        self.spare_rows = rows.nobs - layout.n_columns + len(factor.skipped)
        #: Whether the centring of some column or response draws on a column that is left out.
        self.centring_draws_on_skipped = False
        if len(factor.skipped):
            drawn_on = layout.uncentring.rows[layout.uncentring.rows != layout.uncentring.columns]
            self.centring_draws_on_skipped = not factor.kept[drawn_on].all()

    def is_accurate(self) -> bool:
        """Whether another pass is needless, or would be useless."""
        tolerance = self._tolerance
        if self.most_growth > tolerance.growth or self._draws_on_dependent():
            return False
        is_met = tolerance.is_met(self.errors, self.solution[1], self.standard_errors)
        if self.conditioner.precise:
            stalled = np.maximum(self.resolution, _STALLED_SHARE * np.sqrt(self.ssr))
            return bool((is_met | (row_norms(self.factor.effects.T) <= stalled)).all())
        if self.spare_rows > 0 and self._has_exact_fit:
            # Only double-double can confirm that nothing is left of a response.
            is_met &= (self.ssr > 0) | (self.factor.norms[self.layout.n_columns :] == 0)
        return all(is_met.tolist())

    def refined_conditioner(self) -> Conditioner:
        """Replace the responses, and each column of notable growth, by their remainders."""
        layout, factor = self.layout, self.factor
        columns = np.flatnonzero(self.growth > NOTABLE_GROWTH)
        responses = layout.n_columns + np.arange(layout.n_responses)
        remainders = np.hstack([layout.padded(factor.remainders(columns)), factor.residual_coef])
        precise = self.is_small or len(self.conditioner.replaced) > 0 or self._needs_double_double()
        conditioner = self.conditioner.refined(np.append(columns, responses), remainders, precise)
        if precise and not (self.is_small or self.conditioner.precise):
            # Double-double costs by the term, and is needless for one that cancels little.
            norms = np.append(factor.sizes.norms, np.sqrt(self.ssr))[conditioner.replaced]
            floors = norms * NOTABLE_GROWTH / layout.n_columns
            conditioner = conditioner.without_small_terms(self.centred_norms, floors)
        if self._draws_on_dependent():
            return conditioner.without_drawing_on(
                self._dependent, self._null_vectors(self._dependent)
            )
        return conditioner

    def finished(self) -> LeastSquares:
        layout, factor, conditioner = self.layout, self.factor, self.conditioner
        p, (centred, coef) = layout.n_columns, self.solution
        if conditioner.precise:
            coef = np.where(np.abs(coef) > self.unit_errors * self.resolution, coef, 0.0)
        null = null_low = null_space = factor.skipped_remainders
        null_rounding = factor.sizes.rounding[factor.skipped]
        if len(factor.skipped):
            null, null_low = self._null.high[:p], self._null.low[:p]
            null_space = self._dependencies.null_space(null_rounding, self.root, factor.kept)
            replaced = conditioner.among_first(p)
            if (is_dependent := ~factor.kept[replaced]).any():
                # Later passes need no dependent column's remainder, so R takes the column itself.
                own = conditioner.centred_r(factor.r)[:, is_dependent]
                factor.r[:, replaced[is_dependent]] = own
                conditioner = conditioner.without_replacing(replaced[is_dependent])
        products = self.conditioner.coding.transposed_times(self.with_constant_and_responses)
        effects = factor.inverse.T.dot(products[:p])
        return LeastSquares(
            layout=layout,
            conditioner=conditioner,
            kept=factor.kept,
            coef=coef,
            ssr=self.ssr,
            root=self.root,
            effects=effects[:, 1:] + effects[:, :1] * layout.offsets,
            constant_effects=effects[:, 0],
            null_space=null_space,
            digits=self._digits(),
            r=factor.r,
            inverse=factor.inverse,
            conditioned_coef=-factor.residual_coef[:p],
            centred_coef=centred[:p],
            centred_null=null,
            centred_null_low=null_low,
            null_rounding=null_rounding,
            conditioned_effects=factor.effects,
            dependencies=self._dependencies if self.centring_draws_on_skipped else None,
            omits_columns=len(factor.skipped) > 0 and self._omits_columns(),
        )

    @cached_property
    def solution(self) -> tuple[Floats, Floats]:
        """The coefficients b on the centred columns as [b; I] (p + k, k), and the user's (p, k)."""
        layout = self.layout
        centred = self.conditioner.to_centred(-self.factor.residual_coef)
        # The responses' own rows hold -I, exactly.
        centred.high[layout.n_columns :] *= -1
        if self.centring_draws_on_skipped:
            coef = self._dependencies.left_out(layout.uncentring.precise_times(centred))
        elif self.conditioner.precise:
            coef = layout.uncentring.precise_times(centred).high
        else:
            coef = layout.uncentring @ centred.high
        return centred.high, coef

    @cached_property
    def root(self) -> Floats:
        """`LeastSquares.root`: the uncentring, times the change of columns, times R⁻¹."""
        layout, conditioner, inverse = self.layout, self.conditioner, self.factor.inverse
        p, uncentring = layout.n_columns, layout.uncentring
        matrix = uncentring.matrix[:, :p]
        replaced = conditioner.among_first(p)
        if not len(replaced):
            root: Floats = matrix.dot(inverse)
        else:
            # Uncentring may cancel a remainder's large entries.
            remainders = uncentring.precise_times(conditioner.combinations).high[:, : len(replaced)]
            stays = np.ones(p)
            stays[replaced] = 0
            root = (matrix * stays) @ inverse
            root[:, replaced[0] :] += remainders @ inverse[replaced, replaced[0] :]
        if self.centring_draws_on_skipped:
            drawn = np.flatnonzero(root[self.factor.skipped].any(axis=0))
            for columns in np.array_split(drawn, 1 + len(drawn) * p // _BATCH_CELLS):
                centred = conditioner.to_centred(layout.padded(inverse[:, columns]))
                root[:, columns] = self._dependencies.left_out(uncentring.precise_times(centred))
        return root

    @cached_property
    def unit_errors(self) -> Floats:
        """(p, 1): the standard errors at a residual variance of 1."""
        return row_norms(self.root)[:, None]

    @cached_property
    def standard_errors(self) -> Floats:
        errors: Floats = self.unit_errors * np.sqrt(self.ssr / max(self.spare_rows, 1))
        return errors

    @property
    def resolution(self) -> Floats:
        """(k,): in double-double, the smallest residual norm that can be told from zero."""
        resolution: Floats = DOUBLE_DOUBLE_EPS * (self.centred_norms @ np.abs(self.solution[0]))
        return resolution

    @cached_property
    def ssr(self) -> Floats:
        ssr = self.factor.ssr
        if self.spare_rows <= 0:
            return np.zeros(len(ssr))
        return np.where(ssr > self.resolution**2, ssr, 0.0) if self.conditioner.precise else ssr

    @cached_property
    def errors(self) -> Errors:
        layout, conditioner, centred = self.layout, self.conditioner, self.solution[0]
        forming = None
        if len(conditioner.replaced):
            precision = DOUBLE_DOUBLE_TYPICAL_ERROR if conditioner.precise else EPS
            forming = precision * conditioner.uncancelled(self.centred_norms)
        shift, relative = propagated_errors(
            self.factor,
            self.most_growth,
            summation_error(len(self.rows), by_code=layout.ones > 0),
            self.ssr,
            forming,
            exact_response=conditioner.precise and self.is_small,
        )
        if conditioner.precise:
            return Errors(self.unit_errors * shift, relative)
        if self.centring_draws_on_skipped:
            # The dependencies themselves are known to float64 only.
            shares = self._dependencies.shares(layout.uncentring @ centred)
            shift += EPS * (self.centred_norms @ np.abs(self._null.high)) @ np.abs(shares)
        return Errors(coefficient_errors(layout, centred, self.unit_errors, shift), relative)

    def _needs_double_double(self) -> bool:
        """Whether the remainders' own rounding in float64 would plainly miss the tolerance."""
        factor = self.factor
        if len(factor.skipped) or self._has_exact_fit or self.errors.relative.max() > 1:
            return False  # some remainder cannot be read yet, and float64 is the quick way to it
        of_columns = EPS * self.most_growth
        of_responses = EPS * (factor.norms @ np.abs(factor.residual_coef))
        shift = of_responses + of_columns * np.sqrt(self.ssr)
        errors = Errors(self.unit_errors * shift, shift / np.sqrt(self.ssr))
        return not self._tolerance.is_met(errors, self.solution[1], self.standard_errors).all()

    @property
    def _has_exact_fit(self) -> bool:
        return 0 in self.ssr.tolist()

    @property
    def _tolerance(self) -> Tolerance:
        if not self.is_small:
            return accuracy.PROMISE
        return accuracy.EVERY_DIGIT if self.conditioner.precise else accuracy.ELEVEN_DIGITS

    @cached_property
    def _dependent(self) -> Indices:
        """The columns that are dependent beyond doubt."""
        return np.flatnonzero(~self.factor.kept & (self.growth == 0))

    def _draws_on_dependent(self) -> bool:
        """Whether a remainder draws on a column that has since proved dependent.

        A column passes for independent while one that it depends on is still unreadable.
        """
        return len(self.conditioner.replaced) > 0 and self.conditioner.draws_on(self._dependent)

    def _omits_columns(self) -> bool:
        """Whether a dependent column's remainder is notable, and more than its own rounding."""
        own_rounding = self.layout.stored_errors(self.rows.squares)
        share = _NOTABLE_SHARE_OF_FEW_ROWS if can_write_out(self.rows) else _NOTABLE_SHARE
        floors, skipped = share * self.centred_norms + own_rounding, self.factor.skipped
        return bool((self.factor.sizes.norms[skipped] > floors[skipped]).any())

    def _null_vectors(self, columns: Indices) -> DoubleDouble:
        """(p + k, columns): these columns' remainders, as combinations of the centred ones."""
        return self.conditioner.to_centred(self.layout.padded(self.factor.remainders(columns)))

    @cached_property
    def _null(self) -> DoubleDouble:
        """The `_null_vectors` of all skipped columns."""
        return self._null_vectors(self.factor.skipped)

    @cached_property
    def _dependencies(self) -> Dependencies:
        return Dependencies(self.factor.skipped, self.layout.uncentring.precise_times(self._null))

    def _digits(self) -> float:
        """`LeastSquares.digits`."""
        layout, p, worst = self.layout, self.layout.n_columns, EPS
        size = np.maximum(np.abs(self.solution[1]), self.standard_errors)
        if self._has_exact_fit:
            # An exact fit has no standard errors to measure a zero coefficient by.
            exact, norms = self.ssr == 0, self.centred_norms
            telling = _TELLING_SHARE * norms[p:] / (norms[:p] @ abs(layout.centring))[:, None]
            size = np.maximum(size, np.where(exact, telling, 0))
            if self.conditioner.precise:
                # Beside a vast outlier, all other rows look fitted exactly.
                typical = layout.spreads * self.rows.gram[layout.ones, layout.ones] ** 0.5
                worst = (self.resolution / typical).max(where=exact & (typical > 0), initial=EPS)
        counts = self.factor.kept[:, None] & (size > 0)
        return -log10((self.errors.coef / size).max(where=counts, initial=worst))
