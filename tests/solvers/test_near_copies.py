"""Columns that are written in terms of near-copies, whose coefficients are vast and cancel."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Lasso

import linform as lf
from support.solving import exact_ridge, quietly, standardised

LIKENESSES = [1e-4, 1e-7, 1e-13]


class KeepsFactor:
    def solve(self, problem):
        self.r, self.z = problem.triangular()
        return lf.Solution(np.zeros(problem.n_columns))


def model_of(x, y, formula="y ~ ."):
    return lf.ols(formula, pd.DataFrame(x).add_prefix("x").assign(y=y))


def near_copies(likeness, rows, columns):
    """The first three columns are alike. The result starts with a column of ones."""
    rng = np.random.default_rng(rows)
    x = rng.normal(size=(rows, columns))
    x[:, 1:3] = x[:, :1] + likeness * x[:, 1:3]
    return np.column_stack([np.ones(rows), x]), rng.normal(size=rows)


@pytest.mark.parametrize("copies", [1, 1000])
@pytest.mark.parametrize("shape", [(5, 9), (12, 6)], ids=str)
@pytest.mark.parametrize("likeness", LIKENESSES)
def test_the_factor_and_its_solvers_keep_their_digits(likeness, shape, copies):
    x, y = near_copies(likeness, *shape)
    repeated = np.tile(x[:, 1:], (copies, 1))
    model, solver = model_of(repeated, np.tile(y, copies)), KeepsFactor()
    quietly(model, solver)
    assert_allclose(solver.r.T @ solver.r / copies, x.T @ x, rtol=0, atol=1e-10)
    assert_allclose(solver.r.T @ solver.z / copies, x.T @ y, rtol=0, atol=1e-10)

    ridge = model.fit(lf.Ridge(copies))
    expected = exact_ridge(x, y, [0, *repeated.var(axis=0, ddof=1)])
    assert_allclose(ridge.params, expected, rtol=1e-9)
    assert ridge.ssr / copies == pytest.approx(np.square(y - x @ expected).sum(), rel=1e-9)
    shortest = exact_ridge(x, y, [Fraction(1, 10**80)] * x.shape[1])
    assert_allclose(quietly(model, "pinv").params, shortest, rtol=1e-9)


@pytest.mark.parametrize("likeness", LIKENESSES)
def test_ridge_beside_absorbed_effects(likeness):
    x, y = near_copies(likeness, 8, 9)
    data = pd.DataFrame(x[:, 1:]).add_prefix("x")
    formula = f"y ~ {' + '.join(data)} | g"
    fit = quietly(lf.ols(formula, data.assign(y=y, g=np.arange(8) % 2)), lf.Ridge(1))
    dummies = np.tile(np.eye(2), (4, 1))
    within = data - data.groupby(np.arange(8) % 2).transform("mean")
    expected = exact_ridge(np.column_stack([dummies, data]), y, [0, 0, *within.var()])
    assert_allclose(fit.params, expected[2:], rtol=1e-9)


@pytest.mark.parametrize("rows", [15, 80])
def test_readings_along_a_smooth_curve(rows):
    rng, places = np.random.default_rng(0), np.linspace(0, 1, 40)
    x = rng.normal(size=(rows, 40)) @ np.exp(-((places - places[:, None]) ** 2) / 0.05)
    y = x[:, 35] + 0.1 * rng.normal(size=rows)
    model, (z, scales) = model_of(x, y), standardised(x)
    z -= z.mean(axis=0)

    ridge = model.fit(lf.Ridge(1))
    slopes = np.linalg.solve(z.T @ z + np.eye(40), z.T @ y)
    assert_allclose(ridge.params[1:] * scales, slopes, rtol=0, atol=1e-6)
    assert ridge.ssr == pytest.approx(np.square(y - y.mean() - z @ slopes).sum())
    peer = Lasso(0.05, tol=1e-10, max_iter=10**5).fit(z, y)
    assert model.fit(lf.Lasso(0.05)).ssr == pytest.approx(np.square(y - peer.predict(z)).sum())

    shortest = quietly(model, "pinv")
    residuals = y - shortest.params.iloc[0] - x @ shortest.params.iloc[1:]
    assert residuals @ residuals == pytest.approx(shortest.ssr, rel=1e-3, abs=1e-9)
    with pytest.raises(lf.ConvergenceError, match='method="qr"'):
        quietly(model, "lsmr")

    # What least squares leaves out does depend on the rest.
    kept = quietly(model, "qr").params.notna().to_numpy()[1:]
    basis = np.linalg.qr(z[:, kept])[0]
    left_over = np.linalg.norm(z - basis @ (basis.T @ z), axis=0)
    assert (left_over < 0.02 * np.linalg.norm(z, axis=0)).all()


@pytest.mark.parametrize("count", [1, 2, 3, 4])
def test_pinv_beside_copies_that_are_alike_almost_to_the_last_digit(count):
    for seed in range(count - 1, 12, 4):
        rng = np.random.default_rng(seed)
        x, y = rng.normal(size=(5, 9)), rng.normal(size=5)
        x[:, 1 : count + 1] = x[:, :1] + 1e-13 * x[:, 1 : count + 1]
        expected = np.linalg.pinv(np.column_stack([np.ones(5), x])) @ y
        assert_allclose(quietly(model_of(x, y), "pinv").params, expected, rtol=1e-9)
