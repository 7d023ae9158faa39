"""Linear functions of the coefficients: their values, their directions, and if they are estimable.

They come as *constraints* ``[L | -q]`` (m, p + 1), for ``L @ coef - q``, or as combinations of a
block's features, such as the derivative of the mean. Directions are (m, p): see `LeastSquares`.

On a polynomial in calendar years, constraints as plain as ``x = 0, I(x**2) = 0`` point in nearly
the same direction. What tells them apart is then worked out in double-double.
"""

from typing import NamedTuple

import numpy as np

from linform.arrays import EPS, Floats, Mask
from linform.linalg.blocks import Block
from linform.linalg.double_double import DoubleDouble, balanced_product
from linform.linalg.layout import Layout, SparseMap
from linform.linalg.least_squares import LeastSquares
from linform.linalg.null_space import are_orthogonal
from linform.linalg.triangular import row_norms, upper_inverse

# Float64 will do while cancellation leaves this share of a direction.
_ENOUGH_LEFT = 1e-4
# Each round of orthogonalising removes some 14 digits of ill-conditioning.
_MOST_ROUNDS = 4


def departures(least_squares: LeastSquares, constraints: Floats) -> tuple[Floats, Floats]:
    """For each constraint, the value of ``L @ coef - q`` and its direction ``L @ root``."""
    values, directions, uncancelled = _in_float64(least_squares, constraints)
    cancelled = row_norms(directions) < _ENOUGH_LEFT * uncancelled
    if cancelled.any():
        centred = _on_centred_columns(least_squares, constraints[cancelled])
        values[cancelled], directions[cancelled] = _in_double_double(least_squares, centred)
    return values, directions


def orthonormal_departures(
    least_squares: LeastSquares, constraints: Floats
) -> tuple[Floats, Floats]:
    """`departures` for equivalent constraints whose directions are orthonormal.

    The squares of the values add up to the rise in SSR under the constraints, which must be
    independent.
    """
    values, directions, uncancelled = _in_float64(least_squares, constraints)
    change = _orthonormalising(directions)
    if (np.abs(change) @ uncancelled).max(initial=0) * _ENOUGH_LEFT > 1:
        centred = _on_centred_columns(least_squares, constraints)
        for _ in range(_MOST_ROUNDS):
            centred = balanced_product(DoubleDouble.of(change), centred)
            values, directions = _in_double_double(least_squares, centred)
            change = _orthonormalising(directions)
            if np.abs(change).max() < 2:
                break
    return change @ values, change @ directions


def are_estimable(least_squares: LeastSquares, combinations: Floats, settled: Mask) -> Mask:
    """Which rows of L (m, p) give the same ``L @ coef`` for every least-squares solution.

    A row without the left-out columns of the ``settled`` (d,) dependencies need do so only in the
    model that lacks those columns.
    """
    rows, null = Block.of(combinations), least_squares.null_space
    in_smaller = ~combinations[:, least_squares.left_out[settled]].any(axis=1)
    return are_orthogonal(rows, null) | (in_smaller & are_orthogonal(rows, null[:, ~settled]))


class MeanRow(NamedTuple):
    """The weighted mean of the fitted rows, as a function of the coefficients.

    Its direction is Qᵀ1 / Σw, and its centred columns are Rᵀ times that, so it takes no pass.
    """

    least_squares: LeastSquares
    total_weight: float

    @property
    def direction(self) -> Floats:
        return self.least_squares.constant_effects / self.total_weight

    @property
    def on_centred(self) -> Floats:
        return self.least_squares.layout.padded(self.direction @ self.least_squares.centred_r)

    def value(self, centred_coef: Floats) -> float:
        least_squares = self.least_squares
        shortfall = least_squares.centred_r @ (least_squares.centred_coef[:, 0] - centred_coef)
        return float(self.direction @ (least_squares.effects[:, 0] - shortfall))


class FeatureFunctions(NamedTuple):
    """m functions of the fitted mean, each given by the features that it would have as a row.

    ``on_centred`` is (m, p + k). The response's offset is not part of their values, so they are
    for derivatives and differences of the mean, until they are `completed`. Those are measured
    from the ``mean`` row, so that the columns in which they equal it cancel exactly.
    """

    layout: Layout
    on_centred: Floats
    mean: MeanRow | None = None

    @classmethod
    def of(cls, layout: Layout, features: Floats) -> "FeatureFunctions":
        """From (m, features)."""
        return cls(layout, layout.coding.transposed_times(features.T).T)

    def completed(self, given: Mask, mean: MeanRow) -> "FeatureFunctions":
        """As fitted means, with all but the ``given`` features at their averages."""
        coding = self.layout.coding
        is_given = np.zeros(coding.shape[1], bool)
        is_given[coding.columns[given[coding.rows]]] = True
        on_centred = np.where(is_given, self.on_centred, mean.on_centred)
        return FeatureFunctions(self.layout, on_centred, mean)

    def values(self, centred_coef: Floats) -> Floats:
        values: Floats = self._from_mean @ self.layout.with_response(centred_coef)
        return values + self.mean.value(centred_coef) if self.mean else values

    def directions(self, least_squares: LeastSquares) -> Floats:
        conditioner, conditioned = least_squares.conditioner, self._from_mean
        conditioned[:, conditioner.replaced] = conditioned @ conditioner.combinations.high
        directions: Floats = conditioned[:, : self.layout.n_columns] @ least_squares.inverse
        return directions + self.mean.direction if self.mean else directions

    def are_estimable(self, least_squares: LeastSquares) -> Mask:
        floors = np.outer(least_squares.null_rounding, row_norms(self.directions(least_squares)))
        return are_orthogonal(self._rows, least_squares.centred_null, floors)

    def are_orthogonal_to(self, null_vector: Floats) -> Mask:
        """`are_estimable` for a design too wide to factor, from `random_null_vector`."""
        return are_orthogonal(self._rows, null_vector[:, None], 1.0)

    def in_smaller_model(
        self, least_squares: LeastSquares, chosen: Mask, settled: Mask
    ) -> "FeatureFunctions":
        """The ``chosen`` (m,), as they are without the ``settled`` (d,) dependencies' columns."""
        p, null = self.layout.n_columns, least_squares.centred_null
        to_left_out = self.layout.uncentring.dense()[least_squares.left_out]
        shifts = np.linalg.solve(to_left_out[:, :p] @ null, to_left_out * settled[:, None])
        moved = self.on_centred.copy()
        moved[chosen] -= moved[chosen, :p] @ null @ shifts
        return self._replace(on_centred=moved)

    @property
    def _from_mean(self) -> Floats:
        return self.on_centred - (self.mean.on_centred if self.mean else 0)

    @property
    def _rows(self) -> Block:
        return Block.of(self.on_centred[:, : self.layout.n_columns])


def _in_float64(least_squares: LeastSquares, constraints: Floats) -> tuple[Floats, Floats, Floats]:
    """The values, the directions, and the directions' lengths if nothing in them cancelled."""
    used = np.flatnonzero(constraints[:, :-1].any(axis=0))
    matrix = constraints[:, used]
    values = matrix @ least_squares.coef[used, 0] + constraints[:, -1]
    uncancelled = np.abs(matrix) @ least_squares.unit_errors[used]
    return values, matrix @ least_squares.root[used], uncancelled


def _on_centred_columns(least_squares: LeastSquares, constraints: Floats) -> DoubleDouble:
    """(m, p + k): the same constraints, as functions of ``[centred coefficients; 1]``."""
    layout, left_out = least_squares.layout, least_squares.left_out
    if (moved := left_out != least_squares.dependent).any():
        # The centred solution lies elsewhere along these null vectors, which must then not count.
        constraints = constraints.copy()
        constraints[:, left_out[moved]] -= constraints[:, :-1] @ least_squares.null_space[:, moved]
    forward = layout.uncentring
    backward = SparseMap(forward.shape[::-1], forward.columns, forward.rows, forward.values)
    centred = backward.precise_times(DoubleDouble.of(constraints[:, :-1].T)).T
    centred[:, layout.n_columns] += DoubleDouble.of(constraints[:, -1])
    return centred


def _in_double_double(least_squares: LeastSquares, centred: DoubleDouble) -> tuple[Floats, Floats]:
    layout, conditioner = least_squares.layout, least_squares.conditioner
    inverse = conditioner.to_centred(layout.padded(least_squares.inverse))
    solution = conditioner.to_centred(-layout.with_response(-least_squares.conditioned_coef[:, :1]))
    solution.high[layout.n_columns :] *= -1
    return balanced_product(centred, solution).high[:, 0], balanced_product(centred, inverse).high


def _orthonormalising(directions: Floats) -> Floats:
    """The lower triangular matrix that makes the rows orthonormal, as far as float64 can."""
    if len(directions) <= 1:
        return np.diag(1 / row_norms(directions))
    r = np.asarray(np.linalg.qr(directions.T, mode="r"))
    floors = EPS * row_norms(directions)
    np.fill_diagonal(r, np.where(np.abs(r.diagonal()) > floors, r.diagonal(), floors))
    return upper_inverse(r).T


def column_effects(least_squares: LeastSquares) -> Floats:
    """(p, p): Qᵀx for each column x, with its numeric variables measured from their centres."""
    return least_squares.centred_r.T
