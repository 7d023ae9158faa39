import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import linform as lf
from support.exact import ExactFit, fractions
from support.hard_problems import N_ROWS, hard_problems


# Small problems are refined to the last digit; large ones only as far as the promise needs.
@pytest.mark.parametrize("copies", [1, 400])
@given(problem=hard_problems(), method=st.sampled_from(["qr", "pinv"]))
def test_ill_conditioned_fits_match_exact_fractions(copies, problem, method):
    fit = problem.fit(copies, method)
    exact = problem.exact(fit.params.index, copies)
    coef, bse = exact.coef.astype(float), exact.bse
    assert (abs(fit.params - coef) <= 1e-9 * np.maximum(abs(coef), bse)).all()
    np.testing.assert_allclose(fit.bse, bse, rtol=1e-9)

    resid = exact.resid.astype(float)
    np.testing.assert_allclose(fit.resid[:N_ROWS], resid, rtol=0, atol=1e-9 * abs(resid).max())

    frame = fit.get_prediction(problem.data).summary_frame()
    mean, errors = (exact.x @ exact.coef).astype(float), exact.mean_errors
    assert (abs(frame["mean"] - mean) <= 1e-9 * np.maximum(abs(mean), errors)).all()
    np.testing.assert_allclose(frame["mean_se"], errors, rtol=1e-9)


@pytest.mark.parametrize("copies", [1, 2000])
def test_a_fit_whose_only_noise_is_rounding_keeps_the_promise_without_a_warning(copies):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=50), "year": rng.integers(1990, 2025, 50)})
    data["y"] = 2 * data["x"] + 1
    fit = lf.ols("y ~ x + year", pd.concat([data] * copies)).fit()
    columns = [fractions(values) for values in (np.ones(50), data["x"], data["year"])]
    exact = ExactFit.of(columns, data["y"], copies=copies)
    assert abs(fit.params["year"] - exact.coef[2]) <= 1e-9 * exact.bse[2]


@pytest.mark.parametrize("seed", range(4))
def test_rounding_that_repeated_rows_share_does_not_add_up(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=20)
    z = x + 1e-5 * rng.normal(size=20)
    columns, noise = np.column_stack([np.ones(20), x, z]), rng.normal(size=20)
    # With coefficients of nearly zero, the promise is in standard errors, which shrink with N.
    y = noise - columns @ np.linalg.lstsq(columns, noise, rcond=None)[0]
    copies = 50_000
    data = {name: np.tile(values, copies) for name, values in {"x": x, "z": z, "y": y}.items()}
    exact = ExactFit.of(list(map(fractions, columns.T)), y, copies=copies)
    errors = lf.ols("y ~ x + z", data).fit().params - exact.coef.astype(float)
    assert (abs(errors) <= 1e-9 * exact.bse).all()


def test_a_multiple_of_a_power_is_mapped_back_without_rounding():
    year = np.arange(1960.0, 2021)
    data = {"year": year, "y": 7 + 2 * year + 5 * year**2 + year**3}
    fit = lf.ols("y ~ I(13 * year) + I(11 * year**2) + I(year**3)", data).fit()
    np.testing.assert_allclose(fit.params, [7, 2 / 13, 5 / 11, 1], rtol=1e-14)
