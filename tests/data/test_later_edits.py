"""After a write to the data's memory, a fit gives the fitted values or refuses."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import linform as lf
from linform.data.changes import checksums
from linform.data.memory import COPY_ON_WRITE

SMALL, LARGE = 300, 70_000


def made(rows):
    rng = np.random.default_rng(0)
    x = rng.normal(size=rows)
    return pd.DataFrame({"x": x, "y": x + rng.normal(size=rows), "g": np.arange(rows) % 7 * 1.0})


def converted(convert):
    def share(frame):
        def edit():
            frame.loc[1:9, "y"] = 0

        return convert(frame), edit

    return share


def nullable(frame):
    data = frame.astype("Float64")

    def edit():
        data["y"].array[1:9] = 0

    return data, edit


def shuffled(frame):
    buffer = frame.to_numpy(copy=True)
    data = pd.DataFrame(buffer, columns=frame.columns, copy=False)
    return data, lambda: np.random.default_rng(1).shuffle(buffer)


SHARING = {
    "polars": converted(lambda frame: pl.DataFrame({c: frame[c].to_numpy() for c in "xy"})),
    "arrow": converted(pa.Table.from_pandas),
    "nullable": nullable,
    "shuffled": shuffled,
}


@pytest.mark.parametrize("rows", [SMALL, LARGE])
@pytest.mark.parametrize("sharing", SHARING)
def test_later_results_are_the_fitted_ones_or_are_refused(sharing, rows):
    expected = smf.ols("y ~ x", made(rows)).fit(cov_type="HC1")
    data, edit = SHARING[sharing](made(rows))
    fit = lf.ols("y ~ x", data).fit()
    edit()
    assert_allclose(fit.params, expected.params)
    copied = rows == SMALL or (isinstance(data, pd.DataFrame) and pd.__version__ < "3")
    for each in (fit, pickle.loads(pickle.dumps(fit))):
        if copied:
            assert_allclose(each.resid, expected.resid, atol=1e-10)
            assert_allclose(each.get_robustcov_results("HC1").bse, expected.bse)
            continue
        with pytest.raises(lf.DataError, match="was edited"):
            _ = each.resid
        with pytest.raises(lf.DataError, match="was edited"):
            each.get_robustcov_results("HC1")


@pytest.mark.parametrize("container", [pa.table, pl.DataFrame, dict])
@pytest.mark.parametrize("series", [False, True])
def test_small_data_keeps_the_columns_that_are_named_later(container, series):
    data = made(SMALL)
    expected = smf.ols("y ~ x", data).fit(cov_type="cluster", cov_kwds={"groups": data["g"]})
    arrays = {name: values.to_numpy(copy=True) for name, values in data.items()}
    columns = {name: pd.Series(a, copy=False) if series else a for name, a in arrays.items()}
    model = lf.ols("y ~ x", container(columns))
    for values in arrays.values():
        np.random.default_rng(1).shuffle(values)
    assert_allclose(model.fit(cluster="g").bse, expected.bse)
    pd.testing.assert_frame_equal(model.fit().augment()[data.columns], data)


def test_augment_shows_the_values_that_were_fitted():
    data, edit = nullable(made(SMALL))
    fit = lf.ols("y ~ x", data).fit()
    edit()
    assert_allclose(fit.augment()["y"].astype(float), made(SMALL)["y"])


@pytest.mark.parametrize("subset", [None, slice(10, None)])
def test_moved_rows_are_not_matched_with_the_fitted_ones(subset):
    columns = {name: values.to_numpy(copy=True) for name, values in made(LARGE).items()}
    fit = lf.ols("y ~ x", pa.table(columns), subset=subset).fit()
    for values in columns.values():
        np.random.default_rng(1).shuffle(values)
    for refused in (fit.augment, lambda: fit.get_robustcov_results("cluster", groups="g")):
        with pytest.raises(lf.DataError, match="was edited"):
            refused()


def test_a_shuffle_before_the_fit_is_refused():
    x, y = made(LARGE)[["x", "y"]].to_numpy().T.copy()
    model = lf.ols("y ~ x", pa.table({"x": x, "y": y}))
    np.random.default_rng(1).shuffle(y)
    with pytest.raises(lf.DataError, match="'y' was edited"):
        model.fit()


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ center(x)", "y ~ x | g"])
@pytest.mark.parametrize("method", ["qr", "lasso"])
def test_one_edited_cell_before_the_fit_is_refused(formula, method):
    x, y, g = made(LARGE).to_numpy().T.copy()
    model = lf.ols(formula, pa.table({"x": x, "y": y, "g": g}))
    y[12_345] += 1
    with pytest.raises(lf.DataError, match="'y' was edited"):
        model.fit(method)


@pytest.mark.parametrize("is_first_request", [True, False])
def test_a_group_notices_one_edited_cell(is_first_request):
    x, y, g = made(LARGE).to_numpy().T.copy()
    expected = smf.ols("y ~ x", made(LARGE).query("g == 3")).fit()
    fits = lf.ols("y ~ x", pa.table({"x": x, "y": y, "g": g})).fit_by("g")
    if not is_first_request:
        assert_allclose(fits[3].resid, expected.resid, atol=1e-10)
    y[7 * 1001 + 4] += 1
    with pytest.raises(lf.DataError, match="'y' was edited"):
        _ = fits[4].resid


def test_ordinary_edits_leave_a_large_fit_working():
    frame = made(LARGE).astype({"g": "category"})
    expected = smf.ols("y ~ x + g", frame).fit(cov_type="HC1")
    fit = lf.ols("y ~ x + g", frame).fit()
    frame.loc[:9, "y"] = 0
    frame.loc[:9, "g"] = 3
    frame["x"] *= 2
    frame.iloc[:, 1] = frame["y"].to_numpy()[::-1].copy()
    assert_allclose(fit.augment()["resid"], expected.resid, atol=1e-10)
    assert_allclose(fit.get_robustcov_results("HC1").bse, expected.bse)


def checksum(values):
    return checksums([values])[0]


@pytest.mark.parametrize("with_gaps", [False, True])
def test_a_checksum_does_not_depend_on_the_columns_beside_it(with_gaps):
    row_major = np.random.default_rng(0).normal(size=(150_001, 2))
    row_major[::50_000] = np.nan if with_gaps else 0
    for column in (row_major[:, 0], row_major[:, 0].copy()):
        assert checksums([column, row_major[:, 1], np.ones(3)])[0].equals(checksum(column))


@pytest.mark.parametrize("dtype", ["f8", "f4", "i8", "i1", "M8[s]", "gaps", "long integers"])
def test_a_checksum_shows_one_edit_a_swap_and_a_change_of_sign(dtype):
    values = np.arange(5000) % 100 + 1
    if dtype == "gaps":
        values = np.where(values == 50, np.nan, values)
    else:
        values = values + 2**62 if dtype == "long integers" else values.astype(dtype)
    before = checksum(values)
    assert checksum(values.copy()).equals(before)
    for place in (0, 2047, 4998):
        edited, swapped = values.copy(), values.copy()
        edited[place] += np.timedelta64(1, "s") if values.dtype.kind == "M" else 1
        swapped[[place, place + 1]] = values[[place + 1, place]]
        assert not checksum(edited).equals(before)
        assert not checksum(swapped).equals(before)
    if values.dtype.kind != "M":
        assert not checksum(-values).equals(before)


def test_many_short_columns_keep_their_own_types():
    rng = np.random.default_rng(0)
    columns = {f"x{n}": rng.integers(0, 50, 200).astype("fdbl"[n % 4]) for n in range(72)}
    frame = pd.DataFrame(columns).assign(b=rng.random(200) < 0.5, t=[*"ab"] * 100, y=made(200)["y"])
    formula = "y ~ " + " + ".join(frame.columns[:-1][::-1])
    pd.testing.assert_series_equal(
        lf.ols(formula, frame).fit().params, smf.ols(formula, frame).fit().params
    )


@pytest.mark.parametrize("rows", [3, 5000])
def test_a_prediction_keeps_the_new_rows_that_it_was_given(rows):
    fit = lf.ols("y ~ x", pd.DataFrame({"x": [0.0, 1, 2, 3], "y": [1.0, 0, 2, 5]})).fit()
    x = np.arange(rows, dtype=float)
    new = pd.DataFrame({"x": x.copy()})
    prediction = fit.get_prediction(new)
    new.loc[0, "x"] = 99.0
    new.index.name = "edited"
    table = prediction.summary_frame()
    assert_allclose(table["mean"], 1.4 * x - 0.1)
    assert table.index.name is None
    assert list(new.columns) == ["x"]


def test_fit_by_notices_one_edited_cell():
    values = np.random.default_rng(0).normal(size=(2, 70_000))
    model = lf.ols("y ~ x", pd.DataFrame(values.T, columns=["x", "y"], copy=False))
    groups = np.arange(70_000) % 50
    before = model.fit_by(groups).tidy()
    values[0, 1] += 1
    if COPY_ON_WRITE:
        with pytest.raises(lf.DataError, match="'x' was edited"):
            model.fit_by(groups)
    else:
        pd.testing.assert_frame_equal(model.fit_by(groups).tidy(), before)
