"""The least-squares problem in the coordinates that a solver chooses, and the way back.

Coordinates θ stand for the coefficients ``origin + basis @ θ`` on the centred columns C. The
problem is then to minimise ‖Aθ - b‖², with A = C @ basis and b the residuals at the origin. Every
basis is upper triangular, so all coordinates share one Q.

The origin is held in double-double. Moving it to an iterate and solving for the correction is
iterative refinement (Higham, Accuracy and Stability of Numerical Algorithms, 2002, chapter 12),
by which a solver that works in float64 can fit a response whose noise is in its last digits.
"""

from abc import ABC, abstractmethod
from functools import cached_property
from math import sqrt
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import diags_array
from scipy.sparse.linalg import LinearOperator

from linform.arrays import EPS, Floats
from linform.linalg import products
from linform.linalg.blocks import Block
from linform.linalg.double_double import DOUBLE_DOUBLE_EPS, DoubleDouble, balanced_product
from linform.linalg.least_squares import LeastSquares
from linform.linalg.partitions import Partitions
from linform.linalg.row_space import written_out
from linform.linalg.scaling import column_totals
from linform.linalg.triangular import row_norms

# The rounding of R @ θ, as a share of the norm that it would have if nothing in it cancelled.
_PRODUCT_ROUNDING = 16 * EPS


class Measurement(NamedTuple):
    """What some coefficients achieve.

    Attributes
    ----------
    centred
        (p,): the same fitted function on the centred columns.
    ssr, excess
        The SSR, and how far it lies above the least. With no factor, ``excess`` is given as 0.
    exact
        Whether the fit is the least-squares one, as far as the factor can tell.
    """

    centred: Floats
    ssr: float
    excess: float
    exact: bool


class Coordinates(ABC):
    """A basis and an origin. ``factored`` is None for a design too wide to factor."""

    def __init__(self, rows: Partitions, factored: LeastSquares | None) -> None:
        self.rows, self.factored, self.layout = rows, factored, rows.layout

    @property
    @abstractmethod
    def basis(self) -> Any:
        """(p, p), dense or sparse."""

    @property
    @abstractmethod
    def origin(self) -> DoubleDouble:
        """(p,): on the centred columns."""

    @abstractmethod
    def after(self, step: Floats) -> "Coordinates":
        """The same basis, with the origin moved to θ = ``step``."""

    @abstractmethod
    def starting_at(self, coef: Floats) -> "Coordinates":
        """The same basis, with the origin at these coefficients of the user's columns."""

    @abstractmethod
    def coef(self) -> Floats:
        """(p,): the origin on the user's columns, in a new array."""

    @property
    def least_squares(self) -> LeastSquares:
        assert self.factored is not None
        return self.factored

    def r(self) -> Floats:
        """(p, p): QᵀA. It may be the factorisation's own array."""
        return np.asarray(self.least_squares.centred_r @ self.basis)

    def effects(self) -> Floats:
        """(p,): Qᵀb, in a new array.

        The factorisation has Qᵀ(y - Cs) for s = 0, and for the shift s by which it refined the
        response. Each entry starts from whichever of the two leaves less to cancel.
        """
        least_squares, origin = self.least_squares, self.origin.high
        r, gap = least_squares.centred_r, (_shift(least_squares) - _on_independent(self)).high
        effects: Floats = np.where(
            np.abs(r) @ np.abs(origin) < np.abs(r) @ np.abs(gap),
            least_squares.centred_effects[:, 0] - r @ origin,
            least_squares.conditioned_effects[:, 0] + r @ gap,
        )
        return effects

    def cross_products(self, feature_gram: Floats) -> Floats:
        """[A b]ᵀ[A b] (p + 1, p + 1), from the features' cross-products over some rows."""
        gram = self.layout.coding.pull_back(feature_gram)
        p, basis = self.layout.n_columns, self.basis
        residual = self.layout.with_response(-self.origin.high)
        with_residuals, crossed = gram @ residual, np.empty((p + 1, p + 1))
        crossed[:p, :p] = basis.T @ gram[:p, :p] @ basis
        crossed[p, :p] = crossed[:p, p] = with_residuals[:p] @ basis
        crossed[p, p] = residual @ with_residuals
        return crossed

    def matrix(self) -> tuple[Floats, Floats, Floats]:
        """A (rows, p), b and the weights, written out."""
        centred, weights = written_out(self.rows, self.layout.coding.matrix)
        centred *= np.sqrt(weights)
        residuals = self.layout.with_response(-self.origin.high) @ centred
        return (self.basis.T @ centred[: self.layout.n_columns]).T, residuals, weights

    def operator(self, rows: Partitions | Block) -> Any:
        """A for these rows, as a SciPy ``LinearOperator``."""
        coding = self._columns_coding

        def times(theta: Floats) -> Floats:
            return products.times(rows, coding @ np.ravel(theta))

        def transposed_times(values: Floats) -> Any:
            return products.transposed_times(rows, np.ravel(values)) @ coding

        shape = len(rows), self.layout.n_columns
        return LinearOperator(shape, times, transposed_times, dtype=np.dtype(float))

    def residuals(self, rows: Partitions | Block) -> Floats:
        """b for these rows."""
        return products.times(rows, self._residual_coef)

    @cached_property
    def _columns_coding(self) -> Any:
        """(features, p): gives A from the features."""
        return self.layout.coding.matrix[:, : self.layout.n_columns] @ self.basis

    @cached_property
    def _residual_coef(self) -> Floats:
        """(features,): gives b from the features."""
        return self.layout.coding @ self.layout.with_response(-self.origin.high)

    def distance(self) -> float:
        """How far the origin's fitted values lie from least squares: ‖Qᵀb‖."""
        effects = self.effects()
        return sqrt(effects.dot(effects))

    def measure(self) -> Measurement:
        """Of the origin."""
        if self.factored is None:
            return Measurement(self.origin.high, self._summed_ssr(), 0.0, False)
        least_squares, distance = self.factored, self.distance()
        least_ssr = float(least_squares.ssr[0])
        if _is_rounding(least_squares, distance):
            # Residuals and predictions are then the factorisation's, which has more digits.
            return Measurement(least_squares.centred_coef[:, 0], least_ssr, 0.0, True)
        if least_squares.omits_columns:
            ssr = self._summed_ssr()
            return Measurement(self.origin.high, ssr, max(ssr - least_ssr, 0.0), False)
        return Measurement(self.origin.high, least_ssr + distance**2, distance**2, False)

    def _summed_ssr(self) -> float:
        residuals = self.residuals(self.rows)
        return float(residuals @ residuals)


class UserCoordinates(Coordinates):
    """The user's coefficients are ``start + scaling @ θ``."""

    def __init__(
        self,
        rows: Partitions,
        factored: LeastSquares | None,
        scaling: Any = None,
        start: DoubleDouble | None = None,
    ) -> None:
        super().__init__(rows, factored)
        self._scaling = scaling
        self._start = start or DoubleDouble.of(np.zeros(self.layout.n_columns))

    @cached_property
    def basis(self) -> Any:
        centring = self.layout.centring
        return centring if self._scaling is None else centring @ self._scaling

    @cached_property
    def origin(self) -> DoubleDouble:
        return self.layout.to_centred(self._start)

    def after(self, step: Floats) -> "UserCoordinates":
        change = DoubleDouble.of(step if self._scaling is None else self._scaling @ step)
        return UserCoordinates(self.rows, self.factored, self._scaling, self._start + change)

    def starting_at(self, coef: Floats) -> "UserCoordinates":
        return UserCoordinates(self.rows, self.factored, self._scaling, DoubleDouble.of(coef))

    def coef(self) -> Floats:
        return self._start.high.copy()

    def distance(self) -> float:
        # A move along the null space cancels only to its rounding, which can hide as much.
        dependent = self.least_squares.dependent
        norms = row_norms(self.least_squares.centred_r.T[dependent])
        return super().distance() + float(EPS * norms @ np.abs(self.origin.high[dependent]))


class CentredCoordinates(Coordinates):
    """The centred columns, each times its entry of ``scales``."""

    def __init__(
        self, rows: Partitions, factored: LeastSquares | None, scales: Floats, start: DoubleDouble
    ) -> None:
        super().__init__(rows, factored)
        self._scales, self._start = scales, start

    @classmethod
    def of_unit_norm(cls, rows: Partitions, factored: LeastSquares | None) -> "CentredCoordinates":
        """A column that is zero but for rounding becomes zero, and so does its coefficient."""
        layout = rows.layout
        if factored is None:
            norms = np.sqrt(column_totals(rows, layout.coding.matrix).squares[: layout.n_columns])
        else:
            norms, dependent = row_norms(factored.centred_r.T), factored.dependent
            norms[dependent[norms[dependent] <= factored.null_rounding]] = 0
        scales = 1 / np.where(norms > 0, norms, np.inf)
        return cls(rows, factored, scales, DoubleDouble.of(np.zeros(layout.n_columns)))

    @cached_property
    def basis(self) -> Any:
        is_small = isinstance(self.layout.uncentring.matrix, np.ndarray)
        return np.diag(self._scales) if is_small else diags_array(self._scales, format="csr")

    @property
    def origin(self) -> DoubleDouble:
        return self._start

    def after(self, step: Floats) -> "CentredCoordinates":
        start = self._start + DoubleDouble.of(step * self._scales)
        return CentredCoordinates(self.rows, self.factored, self._scales, start)

    def starting_at(self, coef: Floats) -> "CentredCoordinates":
        start = self.layout.to_centred(DoubleDouble.of(coef))
        return CentredCoordinates(self.rows, self.factored, self._scales, start)

    def coef(self) -> Floats:
        coef = self.layout.to_user(self._start).high
        if self.factored is None or not len(self.factored.dependent):
            return coef
        # The null space's zeros keep its rounding out of the identified coefficients.
        along_null = self.factored.null_space @ coef[self.factored.dependent]
        whole: Floats = _without_dependent(self.factored, _on_independent(self)) + along_null
        return whole

    def independent_errors(self) -> Floats:
        """(p,): the user's unit standard errors if the centred columns were orthogonal."""
        matrix = self.layout.uncentring.matrix[:, : self.layout.n_columns]
        errors: Floats = np.sqrt((matrix * matrix) @ self._scales**2)
        return errors


class BalancedCoordinates(Coordinates):
    """The columns and the response that were factored last. A dependent column is zero."""

    def __init__(self, rows: Partitions, factored: LeastSquares, start: Floats) -> None:
        super().__init__(rows, factored)
        self._start = start

    @cached_property
    def basis(self) -> Floats:
        least_squares, p = self.least_squares, self.layout.n_columns
        picks = self.layout.padded(np.eye(p) * least_squares.kept)
        return least_squares.conditioner.to_centred(picks).high[:p]

    @property
    def origin(self) -> DoubleDouble:
        return _from_conditioned(self.least_squares, self._start)

    def after(self, step: Floats) -> "BalancedCoordinates":
        least_squares = self.least_squares
        start = self._start + step
        start[least_squares.dependent] = 0
        return BalancedCoordinates(self.rows, least_squares, start)

    def starting_at(self, coef: Floats) -> "BalancedCoordinates":
        there = UserCoordinates(self.rows, self.factored, start=DoubleDouble.of(coef))
        return self.after(self.least_squares.inverse @ (self.effects() - there.effects()))

    def coef(self) -> Floats:
        least_squares = self.least_squares
        if len(least_squares.conditioner.replaced) or least_squares.dependencies:
            return _without_dependent(least_squares, self.origin)
        # Nothing was refined, since the error estimate found float64 enough.
        return self.layout.uncentring @ self.layout.with_response(self._start)

    def r(self) -> Floats:
        least_squares = self.least_squares
        r = least_squares.r
        return r * least_squares.kept if len(least_squares.dependent) else r

    def effects(self) -> Floats:
        least_squares = self.least_squares
        effects: Floats = least_squares.conditioned_effects[:, 0] - least_squares.r.dot(self._start)
        return effects


def resolution(least_squares: LeastSquares) -> float:
    """The least distance from the least-squares fitted values that can be told from none."""
    terms = row_norms(least_squares.r.T) @ np.abs(least_squares.conditioned_coef[:, 0])
    return max(_PRODUCT_ROUNDING * float(terms), _double_double_rounding(least_squares))


def zero_the_rounding(least_squares: LeastSquares, coef: Floats) -> None:
    """In a perfect fit, set to zero the coefficients that are only double-double's rounding."""
    if not least_squares.ssr[0]:
        floors = least_squares.unit_errors * _double_double_rounding(least_squares)
        # Those floors are for the solution that leaves the dependent columns out.
        moved = least_squares.null_space[:, coef[least_squares.dependent] != 0].any(axis=1)
        coef[(np.abs(coef) <= floors) & ~moved] = 0


def _is_rounding(least_squares: LeastSquares, distance: float) -> bool:
    """Whether it is within the `resolution`. A lower bound on that settles a plain fit."""
    effects = least_squares.conditioned_effects[:, 0]
    at_least = _PRODUCT_ROUNDING * sqrt(effects.dot(effects))
    return distance <= at_least or distance <= resolution(least_squares)


def _double_double_rounding(least_squares: LeastSquares) -> float:
    terms = row_norms(least_squares.centred_r.T) @ np.abs(least_squares.centred_coef[:, 0])
    return float(DOUBLE_DOUBLE_EPS * max(terms, row_norms(least_squares.effects[:, 0])))


def _shift(least_squares: LeastSquares) -> DoubleDouble:
    """(p,): the s for which the conditioned response is y - Cs."""
    return _from_conditioned(least_squares, np.zeros(len(least_squares.kept)))


def _from_conditioned(least_squares: LeastSquares, coef: Floats) -> DoubleDouble:
    """Coefficients of the conditioned response and columns, as those of the centred ones."""
    residual = least_squares.layout.with_response(-coef[:, None])
    return -least_squares.conditioner.to_centred(residual)[: len(coef), 0]


def _on_independent(coordinates: Coordinates) -> DoubleDouble:
    """The origin, moved along the null space until the dependent columns have zeros."""
    least_squares, origin = coordinates.least_squares, coordinates.origin
    if not len(least_squares.dependent):
        return origin
    null = DoubleDouble(least_squares.centred_null, least_squares.centred_null_low)
    moved = origin - balanced_product(null, origin[least_squares.dependent, None])[:, 0]
    return moved.scaled(least_squares.kept.astype(float))


def _without_dependent(least_squares: LeastSquares, centred: DoubleDouble) -> Floats:
    """`Layout.to_user`, where the dependent columns have zeros and are to keep them."""
    coef, dependencies = least_squares.layout.to_user(centred), least_squares.dependencies
    return coef.high if dependencies is None else dependencies.left_out(coef[:, None])[:, 0]
