"""Least squares in exact fractions, for the float64 values as they are stored."""

from dataclasses import dataclass
from fractions import Fraction
from math import sqrt

import numpy as np


def fractions(values):
    return np.array([Fraction(value) for value in np.asarray(values).tolist()], object)


@dataclass(frozen=True)
class ExactFit:
    """``copies`` says how many times each row stands in the data."""

    x: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    copies: int
    coef: np.ndarray
    inverse: np.ndarray

    @classmethod
    def of(cls, columns, y, weights=None, copies=1):
        x, y = np.column_stack(columns), fractions(y)
        weights = fractions(np.ones(len(y)) if weights is None else weights)
        weighted = x.T * weights
        inverse = _inverse(weighted @ x)
        return cls(x, y, weights, copies, inverse @ (weighted @ y), inverse / copies)

    @property
    def resid(self):
        return self.y - self.x @ self.coef

    @property
    def scale(self):
        spare_rows = self.copies * len(self.y) - len(self.coef)
        return self.copies * (self.weights @ self.resid**2) / spare_rows

    @property
    def bse(self):
        return np.array([sqrt(value) for value in self.scale * self.inverse.diagonal()])

    @property
    def mean_errors(self):
        variances = self.scale * ((self.x @ self.inverse) * self.x).sum(axis=1)
        return np.array([sqrt(value) for value in variances])


def _inverse(matrix):
    """Gauss-Jordan, for a positive definite matrix."""
    size = len(matrix)
    work = np.hstack([matrix, np.identity(size, object)])
    for pivot in range(size):
        row = work[pivot] / Fraction(work[pivot, pivot])
        work -= np.outer(work[:, pivot], row)
        work[pivot] = row
    return work[:, size:]
