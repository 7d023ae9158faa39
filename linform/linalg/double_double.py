"""Double-double arithmetic on arrays, from error-free sums and products of float64.

``np.longdouble`` would not do: it is only float64 on Windows and Apple silicon.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from linform.arrays import Floats, Indices

#: A safe bound on the relative error of a chain of these operations.
DOUBLE_DOUBLE_EPS = 2.0**-88
#: What such a chain loses in practice.
DOUBLE_DOUBLE_TYPICAL_ERROR = 2.0**-99

# Veltkamp's constant, which splits a float64 into halves whose products are exact.
_SPLITTER = 2.0**27 + 1
_PRECISION = 53


@dataclass(slots=True)
class DoubleDouble:
    """Numbers held as unevaluated sums ``high + low``, with about 32 digits."""

    high: Floats
    low: Floats

    @classmethod
    def of(cls, values: Floats) -> "DoubleDouble":
        return cls(values, np.zeros(values.shape))

    @classmethod
    def sum(cls, a: Floats, b: Floats | float) -> "DoubleDouble":
        """The exact ``a + b`` (Knuth)."""
        high = a + b
        from_b = high - a
        return cls(high, (a - (high - from_b)) + (b - from_b))

    @property
    def T(self) -> "DoubleDouble":
        return DoubleDouble(self.high.T, self.low.T)

    def __getitem__(self, key: Any) -> "DoubleDouble":
        return DoubleDouble(self.high[key], self.low[key])

    def __setitem__(self, key: Any, value: "DoubleDouble") -> None:
        self.high[key], self.low[key] = value.high, value.low

    def __neg__(self) -> "DoubleDouble":
        return DoubleDouble(-self.high, -self.low)

    def __add__(self, other: "DoubleDouble") -> "DoubleDouble":
        leading = DoubleDouble.sum(self.high, other.high)
        return DoubleDouble.sum(leading.high, leading.low + (self.low + other.low))

    def __sub__(self, other: "DoubleDouble") -> "DoubleDouble":
        return self + -other

    def __mul__(self, other: "DoubleDouble") -> "DoubleDouble":
        """Dekker's product."""
        a, a_tail = _halves(self.high)
        b, b_tail = _halves(other.high)
        high = self.high * other.high
        lost = ((a * b - high) + a * b_tail + a_tail * b) + a_tail * b_tail
        return DoubleDouble(high, lost + (self.high * other.low + self.low * other.high))

    def __matmul__(self, other: "DoubleDouble") -> "DoubleDouble":
        """An entry's error is relative to the largest values in its row and in its column."""
        return _product(self, other, np.ones(len(other.high)))

    def scaled(self, powers_of_two: Floats) -> "DoubleDouble":
        return DoubleDouble(self.high * powers_of_two, self.low * powers_of_two)

    def split_at(self, grid: Floats) -> tuple[Floats, Floats]:
        """Heads and tails. Rounded to the last place of a larger ``grid``, heads add exactly."""
        head = (self.high + grid) - grid
        return head, (self.high - head) + self.low

    def sum_rows_by(self, groups: Indices, n_groups: int) -> "DoubleDouble":
        """Add up the rows that share a group."""
        shape = (n_groups, *self.high.shape[1:])
        size, head_sum, tail_sum = np.zeros(shape), np.zeros(shape), np.zeros(shape)
        np.add.at(size, groups, np.abs(self.high))
        head, tail = self.split_at(4 * power_of_two_above(size)[groups])
        np.add.at(head_sum, groups, head)
        np.add.at(tail_sum, groups, tail)
        return DoubleDouble.sum(head_sum, tail_sum)


def power_of_two_above(sizes: Floats) -> Floats:
    powers: Floats = np.ldexp(1.0, np.frexp(sizes)[1])
    return powers


def balanced_product(left: DoubleDouble, right: DoubleDouble) -> DoubleDouble:
    """``left @ right`` where the rows of ``right`` are in unrelated units."""
    if not (is_used := left.high.any(axis=0)).all():
        left, right = left[:, is_used], right[is_used]
    largest = np.maximum(right.high.max(axis=1, initial=0), -right.high.min(axis=1, initial=0))
    units = power_of_two_above(largest)
    return _product(left.scaled(np.where(largest > 0, 1.0, 0.0)), right, units)


def _product(left: DoubleDouble, right: DoubleDouble, units: Floats) -> DoubleDouble:
    """AB at the speed of BLAS (Ozaki, Ogita, Oishi and Rump, Numerical Algorithms 59, 2012).

    Each factor is cut into two slices and a rest, as A = A₁ + A₂ + A₃, with the rows of B measured
    in ``units``, which are powers of two. The slices are so short that A₁B₁ and A₁B₂ + A₂B₁ sum
    without rounding, and the other products are small. B may be a whole block, so its slices
    take turns in one array.
    """
    count, bits = len(left.high), (_PRECISION - len(units).bit_length()) // 2
    a = left.scaled(units)
    a1, a2, a3 = (each.copy() for each in _slices(a.high, bits, axis=1))
    a3 += a.low
    slices = _slices(right.high, bits, axis=0, scale=1 / units[:, None])
    by_b1 = np.concatenate([a1, a2, a3]) @ next(slices)
    by_b2 = np.concatenate([a1, a2 + a3]) @ next(slices)
    small = a.high @ next(slices)
    small += left.high @ right.low
    small += by_b1[2 * count :]
    small += by_b2[count:]
    leading = DoubleDouble.sum(by_b1[:count], by_b1[count : 2 * count] + by_b2[:count])
    return DoubleDouble.sum(leading.high, leading.low + small)


def _halves(values: Floats) -> tuple[Floats, Floats]:
    spread = _SPLITTER * values
    head = spread - (spread - values)
    return head, values - head


def _slices(values: Floats, bits: int, axis: int, scale: Floats | float = 1.0) -> Iterator[Floats]:
    """Two slices of ``values * scale`` and the rest. Each holds until the next is drawn."""
    head, rest = np.empty((2, *values.shape))
    np.multiply(values, scale, out=rest)
    largest = np.abs(rest, out=head).max(axis=axis, keepdims=True, initial=0)
    grid = np.ldexp(1.5 * 2.0 ** (_PRECISION - 1 - bits), np.frexp(largest)[1])
    for last_place in (grid, grid * 2.0**-bits):
        np.add(rest, last_place, out=head)
        head -= last_place
        rest -= head
        yield head
    yield rest
