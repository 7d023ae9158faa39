"""A large pass runs on threads, with the right answer and the same digits on any number of them."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_info, threadpool_limits

import linform as lf
from linform import threads
from linform.design import features, part

ROWS = 2003
FORMULA = "y ~ x + I(x**2) + z + C(kind)"
COVARIANCES = {
    "nonrobust": None,
    "HC3": None,
    "cluster": {"groups": "firm"},
    "HAC": {"maxlags": 3},
}


@pytest.fixture(autouse=True)
def _small_data_counts_as_large(monkeypatch):
    monkeypatch.setattr(threads, "MANY_CELLS", 1)
    for module in (features, part):
        monkeypatch.setattr(module, "MOST_ROWS", 100)


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(ROWS, 3)), columns=["x", "z", "y"])
    frame = frame.assign(kind=rng.integers(3, size=ROWS), firm=rng.integers(20, size=ROWS))
    frame["w"] = rng.uniform(0.5, 2, ROWS)
    frame.loc[[5, 900], "z"] = np.nan
    frame.loc[1500, "x"] = 300  # a leverage near 1, in a later range
    return frame


@pytest.fixture
def readers(monkeypatch):
    """The threads that have computed a block."""
    seen, block = set(), features.BlockBuilder.block

    def noted(*arguments):
        seen.add(threading.current_thread())
        return block(*arguments)

    monkeypatch.setattr(features.BlockBuilder, "block", noted)
    return seen


@pytest.mark.parametrize("cov_type", COVARIANCES)
def test_ranges_give_statsmodels_numbers(data, readers, cov_type):
    used, options = data.dropna(), COVARIANCES[cov_type]
    theirs = {"groups": used["firm"]} if cov_type == "cluster" else options
    expected = smf.wls(FORMULA, used, weights=used["w"]).fit(cov_type=cov_type, cov_kwds=theirs)
    fit = lf.wls(FORMULA, data, weights="w", missing="drop").fit("qr", cov_type, options)
    assert_allclose(fit.params, expected.params, rtol=1e-8)
    assert_allclose(fit.bse, expected.bse, rtol=1e-6)
    assert_allclose(fit.resid, expected.resid, atol=1e-9)
    assert_allclose(fit.predict(used), expected.fittedvalues, atol=1e-9)
    assert readers - {threading.main_thread()}


def test_ranges_give_each_group_and_each_row_its_own(data):
    used = data.dropna()
    fits = lf.ols("y ~ z", used).fit_by("kind")
    for kind, rows in used.groupby("kind"):
        assert_allclose(fits[kind].params, smf.ols("y ~ z", rows).fit().params)
    leverage = smf.ols(FORMULA, used).fit().get_influence().hat_matrix_diag
    assert_allclose(lf.ols(FORMULA, used).fit().get_influence().hat_matrix_diag, leverage)


def test_the_number_of_threads_changes_no_digit(data):
    def numbers():
        fit = lf.ols(FORMULA, data, missing="drop").fit(cov_type="HC3")
        return np.concatenate([fit.params, fit.bse, fit.resid])

    with ThreadPoolExecutor(1) as pool:
        without_any = pool.submit(numbers).result()
    for count in (1, 2):
        with threadpool_limits(count):
            assert_array_equal(numbers(), without_any)


def test_a_worker_starts_no_threads(data, readers):
    with ThreadPoolExecutor(1) as pool:
        worker = pool.submit(threading.current_thread).result()
        pool.submit(lambda: lf.ols(FORMULA, data, missing="drop").fit().resid).result()
    assert readers == {worker}


def test_a_wide_design_is_left_to_blas(readers):
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(ROWS, 100))).add_prefix("x")
    lf.ols("x0 ~ " + " + ".join(wide.columns[1:]), wide).fit(cov_type="HC3")
    assert readers == {threading.main_thread()}


def test_the_limit_on_blas_holds_for_the_threads_too():
    with threadpool_limits(1):
        assert len(set(threads.in_threads(lambda _: threading.get_ident(), range(8)))) == 1


def test_a_refusal_in_one_range_names_its_row_and_restores_blas(data):
    fit, before = lf.ols("y ~ x", data).fit(), threadpool_info()
    data.loc[1999, "x"] = np.inf
    with pytest.raises(lf.DataError, match=r"1 row \(index 1999\)"):
        fit.predict(data)
    assert threadpool_info() == before
