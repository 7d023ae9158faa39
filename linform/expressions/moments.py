"""A count, mean and spread that merge across partitions without cancellation."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from linform.arrays import Floats


@dataclass(frozen=True)
class Moments:
    """Of a column, or of each column of a matrix. ``squares`` is taken about the mean."""

    count: int = 0
    mean: Any = np.nan
    squares: Any = np.nan

    @classmethod
    def of(cls, values: Floats) -> "Moments":
        if not len(values):
            return cls()
        # Measured from one of the values, a constant column has exactly no spread.
        deviations = values - values[0]
        shift = deviations.mean(axis=0)
        deviations -= shift
        return cls(len(values), values[0] + shift, np.einsum("i...,i...", deviations, deviations))

    def __add__(self, other: "Moments") -> "Moments":
        if not (self.count and other.count):
            return self if self.count else other
        count, gap = self.count + other.count, other.mean - self.mean
        squares = self.squares + other.squares + gap**2 * (self.count * other.count / count)
        return Moments(count, self.mean + gap * (other.count / count), squares)

    def sd(self, ddof: int) -> Any:
        return np.sqrt(self.squares / np.float64(self.count - ddof))
