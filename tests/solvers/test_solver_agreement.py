"""Every solver against an answer that linform had no part in."""

from importlib import import_module

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import linform as lf
from support.exact import ExactFit, fractions
from support.solving import CUBIC, exact_ridge, frame, lstsq, matrices, quietly

LEAST_SQUARES = ["qr", "pinv", "normal", "gd", "lsmr", lf.Ridge(1e-13)]
AT_ANY_RANK = ["qr", "pinv", "gd", "lsmr", lf.Ridge(1e-13)]
TERMS = ["x", "z", "g", "h", "I(x**2)", "x:z", "np.log(x)", "z:h"]
REPEATS = ["z + I(2 * z)", "x + z + I(x - z)", "h + I(h == 'h1')", "z + I(0 * z + 3)", "g * h"]

seeds = st.integers(0, 10**6)
formulas = st.builds(
    lambda start, terms: f"y ~ {start} + {' + '.join(terms)}",
    st.sampled_from("110"),
    st.lists(st.sampled_from(TERMS), min_size=1, max_size=5, unique=True),
)


def model_of(formula, data, weighted):
    return lf.wls(formula, data, weights="w") if weighted else lf.ols(formula, data)


def check_agreement(method, formula, data, weighted):
    x, y = matrices(formula, data)
    weights = data.w if weighted else None
    expected, model = lstsq(x, y, weights), model_of(formula, data, weighted)
    fit = model.fit(method)
    assert fit.solution.converged
    if method == "sgd":
        least, reached = (
            np.average((y - x @ b) ** 2, weights=weights) for b in (expected, fit.params)
        )
        assert least <= reached <= 1.001 * least
        return
    assert_allclose(fit.params, expected, rtol=1e-6, err_msg=str(method))
    assert fit.solution.exact or method not in ("qr", "pinv", "normal")
    if isinstance(method, str):
        roots = np.sqrt(data.w.to_numpy()) if weighted else np.ones(len(y))
        s = np.linalg.norm(roots * (y - x @ expected)) / (len(y) - x.shape[1]) ** 0.5
        inverse = np.linalg.inv(np.linalg.qr(x * roots[:, None], "r"))
        assert_allclose(fit.bse, s * np.linalg.norm(inverse, axis=1), rtol=1e-9)


@given(seeds, formulas, st.integers(30, 300), st.booleans())
def test_coefficients_agree_at_full_rank(seed, formula, rows, weighted):
    data = frame(seed, rows)
    for method in [*LEAST_SQUARES, "sgd"]:
        check_agreement(method, formula, data, weighted)


@given(seeds, st.sampled_from(REPEATS), st.sampled_from([5, 12, 20, 200]), st.booleans())
def test_fitted_values_agree_at_deficient_rank(seed, terms, rows, weighted):
    data, formula = frame(seed, rows), f"y ~ {terms}"
    x, y = matrices(formula, data)
    expected = x @ lstsq(x, y, data.w if weighted else None)
    model = model_of(formula, data, weighted)
    for method in AT_ANY_RANK:
        fit = quietly(model, method)
        assert_allclose(fit.fittedvalues, expected, rtol=1e-7, err_msg=str(method))
        assert_allclose(x @ fit.params.fillna(0), expected, rtol=1e-7, err_msg=str(method))
    assert quietly(model, "sgd").e_in <= 1.001 * quietly(model, "qr").e_in + 1e-9


@settings(max_examples=15)
@given(seeds, st.integers(2, 6), st.sampled_from([0, 100, 2000]))
def test_an_ill_conditioned_fit_is_right_or_refused(seed, degree, origin):
    rng = np.random.default_rng(seed)
    x = origin + rng.integers(0, 30, 60)
    data = {"x": x, "y": np.sin(x / 5) + rng.normal(0, 0.1, 60)}
    powers = np.array([[int(value) ** power for power in range(degree + 1)] for value in x], object)
    expected = exact_ridge(powers, data["y"], [])
    model = lf.ols(f"y ~ poly(x, {degree}, raw=True)", data)
    for method in ["pinv", "gd", "lsmr", lf.Ridge(0)]:
        assert_allclose(model.fit(method).params, expected, rtol=1e-6, err_msg=str(method))
    try:
        normal = model.fit("normal").params
    except lf.LinformError:
        assert origin or degree > 4
    else:
        assert_allclose(normal, expected, rtol=1e-7)


@pytest.mark.parametrize("method", LEAST_SQUARES, ids=str)
def test_the_known_values(method, houses):
    fit = lf.ols("price ~ size + bedrooms", houses).fit(method)
    assert_allclose(fit.params, [89597.9095428, 139.210674018, -8738.01911233], rtol=1e-8)
    assert fit.e_in == pytest.approx(4086560101.2057, rel=1e-12)
    fit = lf.ols("price ~ size + bedrooms + I(size**2)", houses).fit(method)
    assert fit.params.iloc[-1] == pytest.approx(-0.00249921879227, rel=1e-8)
    assert fit.e_in == pytest.approx(4081986106.918, rel=1e-12)


@pytest.mark.parametrize("method", LEAST_SQUARES, ids=str)
def test_a_large_offset_in_the_response_moves_only_the_intercept(method):
    data = frame(1, 200).round({"y": 0})
    expected = lstsq(*matrices(CUBIC, data))
    fit = lf.ols(CUBIC, data.assign(y=data.y + 1e12)).fit(method)
    assert_allclose(fit.params.iloc[1:], expected[1:], rtol=1e-6)
    assert fit.params.iloc[0] - 1e12 == pytest.approx(expected[0], abs=1e-3)


@pytest.mark.parametrize("method", [*LEAST_SQUARES, "sgd", "ridge"], ids=str)
@pytest.mark.parametrize("slope", [0.0, 0.1, 3.0])
@pytest.mark.parametrize("level", [0.0, 7.0])
def test_a_perfect_fit_is_found(method, slope, level):
    data = frame(2, 50).assign(y=lambda data: level + slope * data.x)
    fit = quietly(lf.ols("y ~ x + z", data), method)
    assert fit.solution.converged
    assert_allclose(fit.fittedvalues, data.y, rtol=1e-5, atol=1e-9)


@pytest.mark.parametrize("method", [*LEAST_SQUARES, "ridge"], ids=str)
def test_an_intercept_alone_is_the_mean(method, houses):
    assert_allclose(lf.ols("price ~ 1", houses).fit(method).params, houses.price.mean())


@pytest.mark.parametrize("method", [*LEAST_SQUARES[:-1], "ridge", lf.GradientDescent(0.5)], ids=str)
def test_rows_of_zero_weight_count_for_nothing(method):
    data = frame(3, 80)
    padded = pd.concat([data, frame(4, 10).assign(w=0.0, z=50.0)], ignore_index=True)
    fits = [lf.wls("y ~ x + z + g", rows, weights="w").fit(method) for rows in (data, padded)]
    assert_allclose(fits[1].params, fits[0].params, rtol=1e-6)


@pytest.mark.parametrize("method", ["pinv", "gd", "lsmr"])
def test_unidentified_coefficients_have_no_standard_errors(method):
    with pytest.warns(lf.RankDeficiencyWarning):
        fit = lf.ols("y ~ x + z + I(2 * z)", frame(5, 60)).fit(method)
    assert fit.params.notna().all()
    assert fit.bse.isna().tolist() == [False, False, True, True]


@pytest.mark.parametrize("method", [*LEAST_SQUARES, lf.GradientDescent(0.5, "range", 20)], ids=str)
def test_partitions_change_nothing(method, tmp_path):
    data = frame(6, 300).sort_values(["g", "x"])
    for number, start in enumerate(range(0, 300, 110)):
        data.iloc[start : start + 110].to_parquet(tmp_path / f"{number}.parquet")
    whole, split = (quietly(lf.ols(CUBIC, rows), method) for rows in (data, tmp_path))
    assert_allclose(split.params, whole.params, rtol=1e-6)


@pytest.mark.parametrize("method", ["normal", "gd", "lsmr"])
@pytest.mark.parametrize("noise", [0, 1e-14, 1e-11, 1e-8])
def test_a_near_perfect_fit_keeps_its_inference(method, noise):
    rng = np.random.default_rng(0)
    x, z = rng.integers(0, 50, (2, 60))
    y = 3 + 2 * x + noise * rng.normal(size=60)
    fit = lf.ols("y ~ x + z", {"x": x, "z": z, "y": y}).fit(method)
    exact = ExactFit.of([fractions(values) for values in (np.ones(60), x, z)], y)
    assert_allclose(fit.bse, exact.bse, rtol=1e-6)
    assert abs(fit.params["z"] - exact.coef[2]) <= 0.01 * exact.bse[2]


@pytest.mark.parametrize("limits", [{}, {"max_iter": 300, "tol": 0}], ids=str)
def test_the_textbook_rule_ends_on_its_own_iterate_in_a_perfect_fit(limits):
    x, z = np.random.default_rng(0).integers(0, 50, (2, 60))
    model = lf.ols("y ~ x + z", {"x": x, "z": z, "y": 3 + 2 * x})
    fit = model.fit(lf.GradientDescent(0.5, **limits))
    assert not quietly(model, lf.GradientDescent(0.5, max_iter=20)).solution.exact
    assert fit.params.tolist() == fit.solution.path[-1].tolist()
    assert_allclose(fit.params, [3, 2, 0], atol=1e-10)


def many_columns(condition):
    rng = np.random.default_rng(0)
    left, right = (np.linalg.qr(rng.normal(size=(rows, 200)))[0] for rows in (400, 200))
    x, y = left * np.geomspace(1, 1 / condition, 200) @ right, rng.normal(size=400)
    return lf.ols("y ~ 0 + .", pd.DataFrame(x).add_prefix("x").assign(y=y)), lstsq(x, y)


@pytest.mark.parametrize(("method", "condition"), [("gd", 300), ("lsmr", 1e5)])
def test_many_ill_conditioned_columns(method, condition):
    model, expected = many_columns(condition)
    assert_allclose(model.fit(method).params, expected, rtol=1e-6)


def test_gradient_descent_soon_refuses_what_would_take_millions_of_steps():
    with pytest.raises(lf.ConvergenceError, match=r'after 1,000 iterations.*method="qr"'):
        many_columns(1e5)[0].fit("gd")


def spoilt(function, spoil):
    return lambda *args, **options: spoil(function(*args, **options))


def stuck(vector):
    return np.append(0.0, vector[1:])


# For each solver, one routine of its own algorithm, and an error to put into its result.
FAULTS = {
    "qr": ("linform.solvers.qr", "dtrsv", lambda theta: theta * (1 + 1e-5)),
    "pinv": ("linform.solvers.pinv", "svd", lambda usv: (usv[0], usv[1] * 1.01, usv[2])),
    "normal": ("scipy.linalg.lapack", "dposv", lambda out: (out[0], out[1] * (1 + 1e-5), out[2])),
    "gd": ("linform.solvers.gd", "_largest_eigenvalue", lambda value: value / 3),
    "lsmr": ("linform.solvers.lsmr", "lsmr", lambda out: (stuck(out[0]), *out[1:])),
    "sgd": ("linform.solvers.sgd", "_step", stuck),
    "ridge": ("linform.solvers.ridge", "back_substitute", lambda theta: theta * (1 + 1e-5)),
}


@pytest.mark.parametrize("broken", FAULTS)
def test_a_broken_solver_fails_the_agreement_check_and_no_other_does(broken, monkeypatch):
    module, name, spoil = FAULTS[broken]
    module = import_module(module)
    monkeypatch.setattr(module, name, spoilt(getattr(module, name), spoil))
    monkeypatch.setattr("linform.solvers.sgd._MOST_EPOCHS", 30)
    data, formula, failed = frame(0, 100), "y ~ x + z + g", []
    for solver in FAULTS:
        try:
            check_agreement(lf.Ridge(1e-13) if solver == "ridge" else solver, formula, data, False)
        except (AssertionError, lf.LinformError):
            failed.append(solver)
    # A slight ridge penalty is applied through qr's back-substitution.
    assert failed == (["qr", "ridge"] if broken == "qr" else [broken])
