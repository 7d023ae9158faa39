"""Every solver against an answer that linform had no part in."""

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


@given(seeds, formulas, st.integers(30, 300), st.booleans())
def test_coefficients_agree_at_full_rank(seed, formula, rows, weighted):
    data = frame(seed, rows)
    expected = lstsq(*matrices(formula, data), data.w if weighted else None)
    model = model_of(formula, data, weighted)
    reference = model.fit()
    for method in LEAST_SQUARES:
        fit = model.fit(method)
        assert_allclose(fit.params, expected, rtol=1e-6, err_msg=str(method))
        assert fit.solution.converged
        # Only these two may hand back the factorisation's answer.
        assert fit.solution.exact == (method in ("qr", "pinv"))
        if isinstance(method, str):
            assert_allclose(fit.bse, reference.bse, rtol=1e-9)
    assert reference.e_in <= model.fit("sgd").e_in <= 1.001 * reference.e_in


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
    assert not fit.solution.exact
    assert fit.params.tolist() == fit.solution.path[-1].tolist()
    assert_allclose(fit.params, [3, 2, 0], atol=1e-10)


@pytest.mark.parametrize("method", ["gd", "lsmr"])
def test_many_columns_with_a_condition_number_of_1e5(method):
    rng = np.random.default_rng(0)
    left, right = (np.linalg.qr(rng.normal(size=(rows, 200)))[0] for rows in (400, 200))
    x, y = left * np.geomspace(1, 1e-5, 200) @ right, rng.normal(size=400)
    fit = lf.ols("y ~ 0 + .", pd.DataFrame(x).add_prefix("x").assign(y=y)).fit(method)
    assert_allclose(fit.params, lstsq(x, y), rtol=1e-6)
