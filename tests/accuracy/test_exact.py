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
