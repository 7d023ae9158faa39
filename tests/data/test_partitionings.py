"""However the rows are stored and cut, a fit equals the one in memory."""

import tempfile
from pathlib import Path

import dask
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import linform as lf
from support.partitions import as_dask, as_parquet, computed, cut

ROWS = 90
FORMULAS = [
    "y ~ x + g",
    "y ~ x * g + flag",
    "y ~ 0 + C(count) + x",
    "y ~ center(x) + standardize(z):ordered",
    "y ~ poly(x, 3) + day",
    "y ~ poly(center(x), 2) + I(standardize(z) ** 2)",
    "y ~ year + I(year**2) + I(year**3) + I(year**4)",
    "y ~ x + z + I(x + 2 * z) + g",
    "y ~ bs(x, knots=[4, 6]) + log(w + 1)",
]
COVARIANCES = [
    ("nonrobust", None),
    ("HC1", None),
    ("HC3", None),
    ("cluster", {"groups": "firm"}),
    ("cluster", {"groups": ["firm", "shift"]}),
    ("HAC", {"maxlags": 3}),
]


@pytest.fixture(autouse=True)
def _one_thread():
    with dask.config.set(scheduler="sync"):
        yield


@pytest.fixture(params=["parquet", "dask"])
def store(request, tmp_path):
    return as_dask if request.param == "dask" else lambda pieces: as_parquet(pieces, tmp_path)


def make_frame(seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "x": rng.uniform(0, 10, ROWS),
            "z": rng.normal(50, 5, ROWS),
            "year": rng.uniform(1950, 2020, ROWS),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.permutation(ROWS), "D"),
            "g": rng.permutation(["north", "east", "south"] * (ROWS // 3)),
            "ordered": pd.Categorical(rng.choice(["low", "high"], ROWS), ["low", "none", "high"]),
            "flag": pd.array(rng.random(ROWS) < 0.5, "boolean"),
            "count": pd.array(rng.permutation(ROWS) % 3, "Int64"),
            "w": rng.integers(0, 9, ROWS) / 2,
            "firm": rng.choice(list("abcdefghijkl"), ROWS),
            "shift": rng.integers(0, 10, ROWS),
        }
    )
    return frame.assign(y=1 + frame["x"] + (frame["g"] == "east") + rng.normal(size=ROWS))


@st.composite
def partitionings(draw):
    frame = make_frame(draw(st.integers(0, 99)))
    # Sorting makes levels appear late, and the first rows unlike the rest.
    order = draw(st.sampled_from([[], ["x"], ["year"], ["g"], ["count", "y"], ["w"], ["firm"]]))
    frame = frame.sort_values(order, ascending=draw(st.booleans())) if order else frame
    cuts = draw(st.lists(st.integers(0, ROWS), max_size=5))
    if blank := draw(st.sampled_from([None, "y", "x", "g", "count", "flag"])):
        start = draw(st.sampled_from([0, 40, ROWS - 6]))
        frame[blank] = frame[blank].mask(frame.index.isin(frame.index[start : start + 6]))
        cuts += [start, start + 6]
    return frame, cuts


def assert_same_fit(found, expected):
    assert found.params.index.tolist() == expected.params.index.tolist()
    assert (found.nobs, found.rank) == (expected.nobs, expected.rank)
    assert found.aliased.keys() == expected.aliased.keys()
    assert_allclose(found.params, expected.params, rtol=1e-9, atol=1e-11)
    assert_allclose(found.bse, expected.bse, rtol=1e-8)
    assert_allclose(
        found.glance().select_dtypes("number"), expected.glance().select_dtypes("number"), rtol=1e-7
    )
    assert found.summary().as_text() == expected.summary().as_text()


@pytest.mark.filterwarnings("ignore::linform.LinformWarning")
@pytest.mark.parametrize("kind", ["parquet", "dask"])
@settings(max_examples=20)
@given(partitionings(), st.sampled_from(FORMULAS), st.sampled_from(COVARIANCES), st.booleans())
def test_any_partitioning_gives_the_fit_in_memory(
    kind, partitioning, formula, covariance, weighted
):
    def fit(data):
        model = lf.wls(formula, data, weights="w") if weighted else lf.ols(formula, data)
        return model.fit("qr", *covariance)

    frame, cuts = partitioning
    with tempfile.TemporaryDirectory() as folder:
        pieces = cut(frame, cuts)
        data = as_dask(pieces) if kind == "dask" else as_parquet(pieces, Path(folder))
        found, expected = fit(data), fit(frame)
        assert_same_fit(found, expected)
        assert_allclose(found.score(data), expected.score(frame), rtol=1e-9)
        pd.testing.assert_series_equal(computed(found.resid), expected.resid, rtol=0, atol=1e-9)
        assert dict(computed(found.dropped).items()) == dict(expected.dropped.items())


@pytest.mark.parametrize("convert", [pa.Table.from_pandas, pl.from_pandas], ids=["arrow", "polars"])
def test_tables_agree_with_statsmodels(convert):
    frame = make_frame().astype({"flag": bool, "count": int})
    frame.loc[3, "x"] = frame.loc[5, "g"] = None
    formula = "y ~ x * g + flag + C(count)"
    found = lf.ols(formula, convert(frame), missing="drop").fit(cov_type="HC3")
    expected = smf.ols(formula, frame).fit(cov_type="HC3")
    for name in ("params", "bse", "resid"):
        pd.testing.assert_series_equal(
            getattr(found, name), getattr(expected, name), rtol=1e-9, check_names=False
        )
    assert_allclose(found.predict(convert(frame)), expected.predict(frame), rtol=1e-9)


def test_a_first_partition_unlike_the_rest_costs_no_accuracy(store):
    t = np.arange(-20.0, 21)
    # These residuals are orthogonal to every cubic in t, so the coefficients are known exactly.
    noise = np.convolve(np.random.default_rng(0).integers(-3, 4, len(t) - 4), [1, -4, 6, -4, 1])
    x = np.append(0, 2000 + t)
    frame = pd.DataFrame({"x": x, "y": 7 + 5 * x - 3 * x**2 + 2 * x**3 + np.append(0, noise)})
    fit = lf.ols("y ~ x + I(x**2) + I(x**3)", store(cut(frame, [1, 20]))).fit()
    assert (abs(fit.params - [7, 5, -3, 2]) <= 1e-9 * np.maximum(abs(fit.params), fit.bse)).all()


def test_rows_out_equal_those_in_memory(store):
    frame = make_frame()
    frame.loc[70, "g"], frame.loc[50, "y"], frame.loc[8, "x"] = "alone", 1e5, np.nan
    data = store(cut(frame, [0, 30, 60]))
    found, expected = (lf.ols("y ~ x + g", rows, missing="drop").fit() for rows in (data, frame))
    for ask in (
        lambda fit, rows: fit.fittedvalues.to_frame(),
        lambda fit, rows: fit.predict(rows).to_frame(),
        lambda fit, rows: fit.get_prediction(rows).summary_frame(),
        lambda fit, rows: fit.get_influence().summary_frame(),
        lambda fit, rows: fit.augment()[["z", "fitted", "resid", "leverage", "cooks_d"]],
        lambda fit, rows: fit.augment(rows)[["z", "fitted", "extrapolation"]],
    ):
        result = computed(ask(found, data)).sort_index()
        pd.testing.assert_frame_equal(result, ask(expected, frame), rtol=1e-7, atol=1e-9)


def test_analyses_equal_those_in_memory(store):
    frame, formula = make_frame(), "y ~ x * g + z"
    data = store(cut(frame, [0, 31, 31, 64]))
    for ask in (
        lambda rows: lf.anova_lm(lf.ols(formula, rows).fit(), typ=3),
        lambda rows: lf.ols(formula, rows).fit().slopes("x"),
        lambda rows: lf.ols(formula, rows).fit().vif(),
        lambda rows: lf.ols(formula, rows).fit().check(),
        lambda rows: lf.ols(formula, rows, "flag").fit("gd").tidy(),
        lambda rows: lf.ols(formula, rows).fit("lsmr").tidy(),
        lambda rows: lf.ols("y ~ x", rows).fit_by("g").tidy(),
        lambda rows: lf.cross_validate([formula, "y ~ x"], rows, folds="shift"),
        lambda rows: lf.cross_validate([formula, "y ~ x"], rows, folds="loo"),
        lambda rows: lf.cross_validate([formula, "y ~ x"], rows, folds=5),
    ):
        pd.testing.assert_frame_equal(ask(data), ask(frame), rtol=1e-5)


@pytest.mark.parametrize(
    ("term", "remedy"),
    [
        ("bs(x, df=5)", "knots"),
        ("cr(x, df=4)", "knots"),
        ("x.shift(1)", "as a column"),
        ("x.rank()", "as a column"),
        ("pd.qcut(x, 4)", "as a column"),
    ],
)
def test_what_a_stream_cannot_do_exactly_is_refused(store, term, remedy):
    with pytest.raises(lf.LinformError, match=remedy):
        lf.ols(f"y ~ {term}", store(cut(make_frame(), [30]))).fit()


def test_a_stream_without_usable_rows_is_refused(store):
    with pytest.raises(lf.DataError, match=r"No rows are left.*x: 90"):
        lf.ols("y ~ x + g", store(cut(make_frame().assign(x=np.nan), [0, 30]))).fit()
