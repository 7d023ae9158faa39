import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse.linalg import lsqr

import linform as lf
from support.solving import CUBIC, frame, lstsq, matrices, quietly


class Own:
    def __init__(self, solve):
        self.solve = solve


def problem_of(model):
    seen = []
    quietly(model, Own(lambda problem: seen.append(problem) or lf.QR().solve(problem)))
    return seen[0]


@pytest.mark.parametrize("formula", [CUBIC, "y ~ 0 + g * z", "y ~ z + I(2 * z) + x", "y ~ 0 + x"])
@pytest.mark.parametrize("levels", [4, 140])
def test_the_factor_and_the_operator_describe_the_weighted_design(formula, levels):
    data = frame(0, 400, levels)
    x, y = matrices(formula, data)
    x, y = x * np.sqrt(data[["w"]].to_numpy()), y * np.sqrt(data.w.to_numpy())
    problem = problem_of(lf.wls(formula, data, weights="w"))
    r, z = problem.triangular()
    least = np.sum((y - x @ lstsq(x, y)) ** 2)
    thetas = np.random.default_rng(0).normal(size=(x.shape[1], 3)) / np.abs(x).max(axis=0)[:, None]
    assert not np.tril(r, -1).any()
    for theta in thetas.T:
        assert np.sum((r @ theta - z) ** 2) + least == pytest.approx(np.sum((x @ theta - y) ** 2))
    assert_allclose(problem.operator() @ thetas, x @ thetas, atol=1e-11)
    assert_allclose(problem.operator().T @ y, x.T @ y, rtol=1e-10)
    assert_allclose(problem.response(), y)


@pytest.mark.parametrize(
    "solve",
    [
        lambda problem: np.linalg.solve(*problem.triangular()).tolist(),
        lambda problem: lsqr(problem.operator(), problem.response(), 0, 0, 0, 0, 50)[0],
    ],
)
def test_a_solver_of_ones_own_gets_the_whole_fit(solve, houses):
    model = lf.ols("price ~ size + bedrooms", houses)
    fit, expected = model.fit(Own(lambda problem: lf.Solution(solve(problem)))), model.fit()
    assert_allclose(fit.tidy(), expected.tidy(), rtol=1e-7)
    assert_allclose(fit.predict(houses), expected.fittedvalues)
    assert "Own" in fit.summary().as_text()


def test_a_poor_answer_is_scored_as_it_is_and_gets_no_inference(houses):
    fit = lf.ols("price ~ size", houses).fit(Own(lambda problem: lf.Solution([0, 150])))
    assert_allclose(fit.resid, houses.price - 150 * houses["size"])
    assert fit.e_in == pytest.approx(np.mean(fit.resid**2))
    assert fit.bse.isna().all()


@pytest.mark.parametrize("inner", [lf.QR(), lf.LSMR()], ids=str)
def test_a_solver_may_edit_the_answer_of_another(inner, houses):
    def rounded(problem):
        solution = inner.solve(problem)
        solution.coef[:] = solution.coef.round(-1)
        return solution

    fit = lf.ols("price ~ size", houses).fit(Own(rounded))
    assert_allclose(fit.fittedvalues, 71270 + 130 * houses["size"])
    assert fit.e_in == pytest.approx(np.mean(fit.resid**2))


def test_a_solver_cannot_spoil_the_model_for_the_next(houses):
    def careless(problem):
        for array in problem.triangular():
            array[:] = 0
        return lf.Solution([0, 0])

    model = lf.ols("price ~ size", houses)
    model.fit(Own(careless))
    assert_allclose(model.fit("gd").params, lstsq(*matrices("price ~ size", houses)))


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (np.zeros(2), "returned ndarray"),
        (None, "returned NoneType"),
        (lf.Solution([1.0]), r"2 finite numbers.*shape \(1,\)"),
        (lf.Solution([1.0, np.nan]), "nan for size"),
        (lf.Solution(["a", "b"]), "real numbers"),
        (lf.Solution([1j, 2]), "real numbers"),
        (lf.Solution({"size": 1.0}), "differs in Intercept"),
    ],
)
def test_a_malformed_answer_is_refused(answer, message, houses):
    with pytest.raises(lf.LinformError, match=message):
        lf.ols("price ~ size", houses).fit(Own(lambda problem: answer))


@pytest.mark.parametrize(
    ("method", "message"),
    [("QR", "one of 'qr', .*not 'QR'"), (3, "solve"), (lf.Ridge, r"Ridge\(\)")],
)
def test_an_unknown_method_is_refused(method, message, houses):
    with pytest.raises(lf.LinformError, match=message):
        lf.ols("price ~ size", houses).fit(method)


@pytest.mark.parametrize(
    ("solver", "name", "values"),
    [
        (lf.GradientDescent, "learning_rate", [0, -1, np.nan, np.inf, "0.1", True]),
        (lf.GradientDescent, "scaling", ["minmax", True, ["max"]]),
        (lf.GradientDescent, "max_iter", [-1, 2.5]),
        (lf.GradientDescent, "tol", [None, -1]),
        (lf.GradientDescent, "cost_tol", [-1]),
        (lf.StochasticGradientDescent, "batch_size", [0]),
        (lf.StochasticGradientDescent, "seed", [-1, "a"]),
        (lf.LSMR, "tol", [np.nan]),
        (lf.Ridge, "alpha", [-1, [1, 2], np.inf]),
    ],
)
def test_a_bad_setting_is_refused_by_name(solver, name, values):
    for value in values:
        with pytest.raises(lf.LinformError, match=f"^{name} must be"):
            solver(**{name: value})


@pytest.mark.parametrize("start", [[1, 2, 3], [0, np.nan], [0, 1e300], "zero"])
def test_a_bad_start_is_refused(start, houses):
    with pytest.raises(lf.LinformError, match=r"^start"):
        lf.ols("price ~ size", houses).fit(lf.GradientDescent(start=start))


def test_the_summary_names_the_settings_that_were_changed(houses):
    fit = lf.ols("price ~ size", houses).fit(lf.GradientDescent(0.5, "range"))
    assert "gd (learning_rate=0.5, scaling='range')" in fit.summary().as_text()


def test_a_solution_survives_pickling(houses):
    solution = lf.ols("price ~ size", houses).fit("gd").solution
    assert pickle.loads(pickle.dumps(solution)).history.equals(solution.history)
