"""An unbalanced table with unequal noise, and exact arithmetic to judge inference by."""

from functools import cached_property

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf

import linform as lf
from support.exact import ExactFit, fractions


def survey(rows=150, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "x": rng.normal(3, 1, rows),
            "z": rng.gamma(2, size=rows),
            "a": rng.choice(["north", "south", "far west"], rows, p=[0.5, 0.3, 0.2]),
            "b": rng.choice(list("pqrs"), rows),
            "firm": rng.integers(0, 17, rows),
            "year": rng.integers(2000, 2012, rows),
            "w": rng.uniform(0.2, 3, rows),
        },
        index=rng.permutation(rows) + 100,
    )
    noise = rng.normal(size=rows) * (0.5 + frame.z / 2) + rng.normal(size=17)[frame.firm]
    return frame.assign(y=1 + frame.x * (1 + (frame.a == "south")) - frame.z + noise)


def both(formula, frame, weighted=False, use_t=True, **options):
    """The same fit by linform and by statsmodels."""
    if weighted:
        models = lf.wls(formula, frame, weights="w"), smf.wls(formula, frame, weights=frame.w)
    else:
        models = lf.ols(formula, frame), smf.ols(formula, frame)
    return tuple(model.fit(use_t=use_t, **options) for model in models)


class ExactPolynomial(ExactFit):
    """Some powers of one column, with what robust errors and influence are made of."""

    @classmethod
    def of_powers(cls, x, y, powers):
        return cls.of([fractions(x) ** power for power in powers], y)

    @cached_property
    def ssr(self):
        return self.resid @ self.resid

    @cached_property
    def shifts(self):
        return self.x @ self.inverse

    @cached_property
    def leverage(self):
        return (self.shifts * self.x).sum(axis=1)

    def hc(self, power):
        return (self.shifts.T * (self.resid**2 / (1 - self.leverage) ** power)) @ self.shifts


def errors_of(covariance):
    return np.sqrt(np.diagonal(covariance).astype(float))
