"""Orthogonal polynomials with the values of R's ``poly``, learnt in one mergeable pass.

Polynomials up to degree d depend on the data only through its first 2d moments. Gauss
quadrature keeps those in d + 1 weighted points, without the cancellation of raw moments.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from linform.arrays import Floats
from linform.expressions.functions import exponents

_CHUNK = 2**14


@dataclass(frozen=True)
class _Quadrature:
    """Weighted points, measured from ``origin``."""

    origin: float
    points: Floats
    weights: Floats

    def lanczos(self, size: int) -> tuple[Floats, Floats]:
        """The a (size,) and b (size - 1,) of the recurrence in `_polynomials`.

        They are shorter if there are too few distinct points.
        """
        basis = np.empty((size, len(self.points)))
        basis[0] = np.sqrt(self.weights / self.weights.sum())
        alphas: list[float] = []
        betas: list[float] = []
        for step in range(size):
            vector = self.points * basis[step]
            alphas.append(vector @ basis[step])
            before = float(np.linalg.norm(vector))
            for _ in range(2):
                vector -= (basis[: step + 1] @ vector) @ basis[: step + 1]
            norm = float(np.linalg.norm(vector))
            if step + 1 == size or norm <= 1e-11 * max(before, *betas, 0):
                break
            betas.append(norm)
            basis[step + 1] = vector / norm
        return np.array(alphas), np.array(betas)

    def compressed(self, size: int) -> "_Quadrature":
        """At most this many points with the same first 2 size moments, by Golub and Welsch.

        They are the eigenvalues of the recurrence's tridiagonal matrix.
        """
        if len(self.points) <= size:
            return self
        alphas, betas = self.lanczos(size)
        points, vectors = np.linalg.eigh(np.diag(alphas) + np.diag(betas, -1))
        return _Quadrature(self.origin, points, self.weights.sum() * vectors[0] ** 2)


def _joined(rules: Iterable[_Quadrature], size: int) -> _Quadrature:
    parts = [rule for rule in rules if len(rule.points)]
    if not parts:
        return _Quadrature(0.0, np.empty(0), np.empty(0))
    origin = parts[0].origin
    points = np.concatenate([part.points + (part.origin - origin) for part in parts])
    weights = np.concatenate([part.weights for part in parts])
    return _Quadrature(origin, points, weights).compressed(size)


@dataclass(frozen=True)
class Quadratures:
    """One summary for each variable of a ``poly`` call."""

    degree: int
    rules: tuple[_Quadrature, ...]

    @classmethod
    def of(cls, variables: Iterable[Floats], degree: int) -> "Quadratures":
        def rule(x: Floats) -> _Quadrature:
            if x.ndim > 1:
                raise ValueError("each variable must be a single column")
            chunks = (x[start : start + _CHUNK] for start in range(0, len(x), _CHUNK))
            parts = (_Quadrature(c[0], c - c[0], np.ones(len(c))) for c in chunks)
            return _joined((part.compressed(degree + 1) for part in parts), degree + 1)

        return cls(degree, tuple(map(rule, variables)))

    def __add__(self, other: "Quadratures") -> "Quadratures":
        pairs = zip(self.rules, other.rules, strict=True)
        return Quadratures(self.degree, tuple(_joined(pair, self.degree + 1) for pair in pairs))

    def recurrences(self) -> dict[str, Any]:
        """The state of ``poly``: for each variable, the arguments of `_polynomials`."""
        variables = []
        for rule in self.rules:
            alphas = betas = np.empty(0)
            if len(rule.points):
                alphas, betas = rule.lanczos(self.degree + 1)
            if len(betas) < self.degree:
                raise ValueError(
                    f"degree {self.degree} needs more than {self.degree} distinct values, and "
                    f"there are {len(alphas)}"
                )
            count = round(rule.weights.sum())
            variables.append(
                {"origin": rule.origin, "count": count, "alphas": alphas, "betas": betas}
            )
        return {"degree": self.degree, "variables": variables}


def evaluate(state: Mapping[str, Any], *variables: Floats) -> Floats:
    """(rows, columns): the polynomials. With several variables, their products up to the degree."""
    return _products(_tables(state, variables), state["degree"])


def derivative(state: Mapping[str, Any], place: int, slope: Floats, *variables: Floats) -> Floats:
    """Each column has one factor in the variable at this place, and is linear in it."""
    tables = _tables(state, variables)
    slopes = _polynomial_slopes(tables[place], variables[place], **state["variables"][place])
    tables[place] = slopes * slope
    return _products(tables, state["degree"])


def _tables(state: Mapping[str, Any], variables: Iterable[Floats]) -> list[Floats]:
    return [_polynomials(x, **own) for x, own in zip(variables, state["variables"], strict=True)]


def _products(tables: list[Floats], degree: int) -> Floats:
    powers = np.array(exponents(len(tables), degree))
    columns: Floats = tables[0][powers[:, 0]]
    for table, power in zip(tables[1:], powers.T[1:], strict=True):
        columns *= table[power]
    return columns.T


def _polynomials(x: Floats, origin: float, count: int, alphas: Floats, betas: Floats) -> Floats:
    """(degree + 1, rows), by b[k] p[k+1] = (x - a[k]) p[k] - b[k-1] p[k-1].

    The recurrence starts from the constant of unit norm. Row 0 of the result holds 1 instead.
    """
    x = x.astype(np.float64, copy=False) - origin
    table = np.empty((len(betas) + 1, len(x)))
    table[0] = count**-0.5
    for k, beta in enumerate(betas):
        np.multiply(x - alphas[k], table[k], out=table[k + 1])
        if k:
            table[k + 1] -= betas[k - 1] * table[k - 1]
        table[k + 1] /= beta
    table[0] = 1
    return table


def _polynomial_slopes(
    table: Floats, x: Floats, origin: float, count: int, alphas: Floats, betas: Floats
) -> Floats:
    """From `_polynomials`, by b[k] p'[k+1] = p[k] + (x - a[k]) p'[k] - b[k-1] p'[k-1]."""
    slopes = np.zeros(table.shape)
    for k, beta in enumerate(betas):
        if k:
            shifted = x - origin - alphas[k]
            slopes[k + 1] = (table[k] + shifted * slopes[k] - betas[k - 1] * slopes[k - 1]) / beta
        else:
            slopes[1] = count**-0.5 / beta
    return slopes
