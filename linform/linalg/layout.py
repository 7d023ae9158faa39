"""How a block's features make the centred columns, and how those relate to the user's."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array, diags_array

from linform.arrays import Floats, Indices
from linform.linalg.double_double import DoubleDouble

# Up to this many cells a dense product beats the overhead of a sparse one.
_DENSE_CELLS = 2**14


@dataclass(frozen=True, eq=False)
class SparseMap:
    """A linear map given by its nonzero entries, each listed once."""

    shape: tuple[int, int]
    rows: Indices
    columns: Indices
    values: DoubleDouble

    @cached_property
    def matrix(self) -> Any:
        """The entries in float64: an ndarray when small, else a CSR array."""
        if self.shape[0] * self.shape[1] <= _DENSE_CELLS:
            return self.dense()
        return csr_array((self.values.high, (self.rows, self.columns)), shape=self.shape)

    @cached_property
    def magnitudes(self) -> Any:
        return abs(self.matrix)

    @cached_property
    def only_picks(self) -> bool:
        """Whether a product with it only copies entries, and so is exact."""
        return bool((self.values.high == 1).all() and np.bincount(self.rows).max() == 1)

    def summed(self) -> "SparseMap":
        """This map, if some of its entries are listed several times and should add up."""
        cells = self.rows * self.shape[1] + self.columns
        if len(set(cells.tolist())) == len(cells):
            return self
        distinct, groups = np.unique(cells, return_inverse=True)
        values = self.values.sum_rows_by(groups, len(distinct))
        return SparseMap(self.shape, *np.divmod(distinct, self.shape[1]), values)

    def from_corner(self, row: int, column: int) -> "SparseMap":
        """``matrix[row:, column:]``."""
        stays = (self.rows >= row) & (self.columns >= column)
        shape = self.shape[0] - row, self.shape[1] - column
        return SparseMap(
            shape, self.rows[stays] - row, self.columns[stays] - column, self.values[stays]
        )

    def dense(self) -> Floats:
        matrix = np.zeros(self.shape)
        matrix[self.rows, self.columns] = self.values.high
        return matrix

    def __matmul__(self, other: Floats) -> Floats:
        return times_each(self.matrix, other)

    def transposed_times(self, other: Floats) -> Floats:
        return times_each(self.matrix.T, other)

    def pull_back(self, symmetric: Floats) -> Floats:
        """AᵀSA, for one symmetric S or a stack of them."""
        return self.transposed_times(self.transposed_times(symmetric).swapaxes(-1, -2))

    def precise_times(self, other: DoubleDouble) -> DoubleDouble:
        """The product with a matrix, in double-double."""
        products = self.values[:, None] * other[self.columns]
        return products.sum_rows_by(self.rows, self.shape[0])


def times_each(matrix: Any, other: Floats) -> Floats:
    """A dense or sparse matrix times a vector, a matrix, or each matrix of a stack."""
    product: Floats
    if other.ndim < 3:
        product = matrix.dot(other)
    elif isinstance(matrix, np.ndarray):
        product = matrix @ other
    else:
        count, rows, columns = other.shape
        side_by_side = matrix @ other.swapaxes(0, 1).reshape(rows, -1)
        product = side_by_side.reshape(-1, count, columns).swapaxes(0, 1)
    return product


@dataclass(frozen=True, eq=False)
class Layout:
    """The centred columns span the same spaces as the user's, column after column.

    The k responses, each less its offset, follow them as columns p to p + k - 1.

    Attributes
    ----------
    coding
        (features, p + k): ``[centred columns, responses] = features @ coding``.
    uncentring
        (p, p + k), upper triangular: coefficients b (p, k) on the centred columns are
        ``uncentring @ [b; I]`` on the user's.
    ones
        The feature that is 1 in every row. Those before it are dummies.
    offsets, spreads
        (k,): what is subtracted from each response, and roughly how much it varies in most rows.
        A spread may be zero.
    constant
        (p,): coefficients that give 1 in every row, where the formula itself guarantees some.
        They are the same on both sets of columns.
    relative_errors, centring_errors
        (features,) and (features, features): see `stored_errors`.
    """

    coding: SparseMap
    uncentring: SparseMap
    ones: int
    offsets: Floats
    spreads: Floats
    constant: Floats | None
    relative_errors: Floats
    centring_errors: SparseMap

    @property
    def n_features(self) -> int:
        return self.coding.shape[0]

    @property
    def n_columns(self) -> int:
        return self.uncentring.shape[0]

    @property
    def n_responses(self) -> int:
        return len(self.offsets)

    def response_feature(self, response: int = 0) -> int:
        """The responses are the last k features."""
        return self.n_features - self.n_responses + response

    def without_intercept(self) -> "Layout":
        """For a design whose intercept, column 0, is absorbed. The centring stays as it was."""
        coding, uncentring = self.coding.from_corner(0, 1), self.uncentring.from_corner(1, 1)
        return replace(self, coding=coding, uncentring=uncentring, constant=None)

    def padded(self, coef: Floats) -> Floats:
        """Combinations of the p columns, as combinations of those and the k responses."""
        padded = np.zeros((len(coef) + self.n_responses, *coef.shape[1:]))
        padded[: len(coef)] = coef
        return padded

    def with_response(self, coef: Floats, response: int = 0) -> Floats:
        """``[coef; 1]`` with the 1 at a response, for one set of coefficients or a column each."""
        extended = self.padded(coef)
        extended[self.n_columns + response] = 1
        return extended

    def precisely_with_response(self, coef: DoubleDouble) -> DoubleDouble:
        """`with_response` for one set of coefficients, as a column (p + k, 1)."""
        return DoubleDouble(self.with_response(coef.high), self.padded(coef.low))[:, None]

    def stored_errors(self, squares: Floats) -> Floats:
        """The norm of the error that each centred column inherits from the data's own rounding.

        Centring makes a column small, but leaves its rounding as large as it was. A feature f with
        the centred variables v as factors has the error

            ‖f‖ (relative_errors[f] + Σ centring_errors[f, v] ‖1‖ / ‖v‖).

        ``squares`` (..., features) holds each ‖f‖², and the result is (..., p + k).
        """
        norms = np.sqrt(squares)
        inverse_sizes = norms[..., self.ones, None] / np.where(norms > 0, norms, np.inf)
        errors = norms * (self.relative_errors + (self.centring_errors @ inverse_sizes.T).T)
        inherited: Floats = errors @ self.coding.magnitudes
        return inherited

    @cached_property
    def centring(self) -> Any:
        """(p, p), dense or sparse: the inverse of ``uncentring``, so ``X = centred @ centring``."""
        matrix = self.uncentring.matrix[:, : self.n_columns]
        if isinstance(matrix, np.ndarray):
            return np.linalg.inv(matrix)
        # Back-substitution for all columns at once. Each round settles one more degree.
        diagonal = matrix.diagonal()
        reciprocals = diags_array(1 / diagonal, format="csr")
        above = reciprocals @ (matrix - diags_array(diagonal))
        inverse, chains = reciprocals, above.astype(bool)
        while chains.count_nonzero():
            inverse, chains = reciprocals - above @ inverse, chains @ above.astype(bool)
        return inverse

    def to_user(self, centred: DoubleDouble) -> DoubleDouble:
        """(p,): the first response's coefficients on the centred columns, as the user's."""
        return self.uncentring.precise_times(self.precisely_with_response(centred))[:, 0]

    def to_centred(self, coef: DoubleDouble) -> DoubleDouble:
        """The inverse of `to_user`. Centring cancels digits, so the answer is refined twice."""
        centred = DoubleDouble.of(np.zeros(self.n_columns))
        for _ in range(3):
            centred = centred + DoubleDouble.of(self.centring @ (coef - self.to_user(centred)).high)
        return centred
