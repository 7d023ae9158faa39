import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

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
