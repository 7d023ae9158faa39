"""A pickle or a copy holds the used columns of the used rows, and gives the same results."""

import copy
import os
import pickle

import cloudpickle
import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import linform as lf
from linform import limits

N = 60
_rng, ROW = np.random.default_rng(0), np.arange(N)
NO_X, NO_Y, SINGLETON, LEFT_OUT = [1, 7], [7, 20], [31], [58, 59]
USED = [row for row in ROW if row not in (*NO_X, *NO_Y, *LEFT_OUT)]
UNUSED = ~np.isin(ROW, USED)
SUBSET = ~np.isin(ROW, LEFT_OUT)
DATA = pd.DataFrame(
    {
        "y": np.where(np.isin(ROW, NO_Y), np.nan, _rng.normal(size=N)),
        "x": np.where(np.isin(ROW, NO_X), np.nan, _rng.normal(size=N)),
        "z": _rng.normal(size=N),
        "count": _rng.integers(10**11, 10**12, N),
        "w": _rng.uniform(1, 2, N),
        "g": ROW % 3,
        "kind": pd.Categorical(np.where(UNUSED, "secret kind", np.where(ROW % 4, "a", "b"))),
        "firm": pd.Categorical(np.where(UNUSED | (ROW == 31), "secret firm", ROW // 12)),
        "town": np.where(UNUSED, "secret town", ROW // 6),
        "chosen": SUBSET,
        "salary": _rng.normal(size=N),
        "note": "secret note",
    }
)
DATA["x"] += 5 * DATA["z"]
DATA.attrs["origin"] = "secret attribute"


@pytest.fixture(autouse=True)
def _one_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def in_parquet(frame, path):
    frame = frame.copy()
    frame.attrs = {}
    frame.to_parquet(path / "data.parquet", row_group_size=25)
    return path / "data.parquet"


CONTAINERS = {
    "pandas": lambda frame: frame,
    "dict": lambda frame: dict(frame.items()),
    "polars": pl.from_pandas,
    "Arrow": pa.table,
    "Dask": lambda frame: dd.from_pandas(frame, npartitions=3),
}


def held_rows(thing, column):
    data, values = pickle.dumps(thing), DATA[column].to_numpy()
    return [row for row in ROW if values[row] == values[row] and values[row].tobytes() in data]


def assert_holds(thing, rows):
    assert b"secret" not in pickle.dumps(thing)
    assert not held_rows(thing, "salary")
    for column in ("y", "z", "count", "w"):
        assert set(held_rows(thing, column)) <= set(rows), column
    assert held_rows(thing, "y") == rows


def again(thing):
    return pickle.loads(pickle.dumps(thing))


def computed(result):
    return result.compute() if hasattr(result, "dask") else result


def assert_same(found, expected):
    assert found.summary().as_text() == expected.summary().as_text()
    assert type(found.resid) is type(expected.resid)
    pd.testing.assert_series_equal(computed(found.resid), computed(expected.resid))
    assert computed(found.dropped).to_dict() == computed(expected.dropped).to_dict()
    assert_allclose(found.HC1_se, expected.HC1_se)
    assert_allclose(found.predict(DATA.loc[[4, 10]]), expected.predict(DATA.loc[[4, 10]]))


def halved(values):
    assert values.notna().all()
    return values / 2


def model_of(formula, data):
    make = lf.iv if formula.count("~") == 2 else lf.wls
    return make(formula, data, "chosen", weights="w", missing="drop")


@pytest.mark.parametrize("container", CONTAINERS)
def test_every_result_holds_only_the_used_rows(container):
    model = model_of("y ~ x + halved(z) + count + kind", CONTAINERS[container](DATA))
    fit, groups = model.fit(cluster="town"), model.fit_by("g", cluster="town")
    for thing in (model, fit, fit.get_influence(), fit.get_prediction(), fit.plot, groups):
        assert_holds(thing, USED)
    for thing in (groups[1], groups[1].model, groups[1].get_influence()):
        assert_holds(thing, [row for row in USED if row % 3 == 1])
    assert_same(again(again(fit)), fit)
    assert_same(again(model).fit(), model.fit())
    assert_same(again(groups[1]), groups[1])
    fresh = again(model.fit_by("g", cluster="town"))
    pd.testing.assert_frame_equal(fresh.glance(), groups.glance())
    assert_same(fresh[1], groups[1])


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda thing: cloudpickle.loads(cloudpickle.dumps(thing))]
)
def test_other_ways_to_copy(duplicate):
    fit = duplicate(model_of("y ~ x + z", DATA).fit())
    assert fit.augment().loc[NO_X + NO_Y, ["y", "x", "z", "w"]].isna().all(axis=None)
    assert_allclose(
        fit.resid, smf.wls("y ~ x + z", DATA.loc[USED], weights=DATA["w"][USED]).fit().resid
    )


@pytest.mark.parametrize("container", ["pandas", "Dask"])
@pytest.mark.parametrize("formula", ["y ~ x + z + kind | firm", "y ~ kind | firm | x ~ z + count"])
def test_singletons_stay_out(formula, container):
    data = DATA.assign(kind=DATA["kind"].mask(ROW == 31, "secret kind"))
    model = model_of(formula, CONTAINERS[container](data))
    fit = model.fit(cluster="firm")
    for thing in (model, fit):
        assert_holds(thing, [row for row in USED if row not in SINGLETON])
    assert computed(again(fit).dropped).to_dict() == {1: "x", 7: "y", 20: "y", 31: "singleton"}
    assert_same(again(fit), fit)
    assert_same(again(model).fit(cluster="firm"), fit)


def test_a_collection_holds_no_row_that_is_in_none_of_its_fits():
    data = DATA.assign(g=DATA["g"].mask(ROW == 3), unit=np.where(ROW == 5, 0, ROW // 6 + 1))
    data.loc[[6, 9], "unit"] = 0  # row 5 is alone with that unit in its own group
    groups = lf.ols("y ~ x | unit", data, missing="drop").fit_by("g")
    used = sorted(row for fit in groups.values() for row in fit.resid.index)
    assert not {3, 5} & set(used)
    assert_holds(groups, used)
    pd.testing.assert_frame_equal(again(groups).tidy(), groups.tidy())


@pytest.mark.parametrize("labels", [DATA["town"], DATA["town"][USED], DATA["count"].to_numpy()])
def test_clusters_that_were_given_by_value(labels):
    fit = lf.iv("y ~ 1 | x ~ z", DATA, SUBSET, missing="drop").fit(cluster=labels)
    stage = fit.first_stage["x"]
    for thing in (fit, fit.plot, fit.get_prediction()):
        assert_holds(thing, USED)
    assert_holds(fit.t_test("x = 0"), [])
    assert again(fit).first_stage["x"].summary().as_text() == stage.summary().as_text()


@pytest.mark.parametrize("opened", [lambda path: path, dd.read_parquet])
def test_parquet_files_are_referred_to(opened, tmp_path):
    data = DATA.assign(team=pd.Categorical(np.where(ROW % 3, "1", "secret team")))
    model = model_of("y ~ x + halved(z) + kind", opened(in_parquet(data, tmp_path)))
    fit, groups = model.fit(cluster="town"), model.fit_by("team")
    for thing in (model, fit, groups["1"]):
        assert_holds(thing, [])
    assert_same(again(fit), fit)
    assert_same(again(groups["1"].model).fit(), groups["1"])


def test_values_beside_parquet_files(tmp_path):
    fit = lf.wls(
        "y ~ x", in_parquet(DATA, tmp_path), SUBSET, weights=DATA["w"], missing="drop"
    ).fit()
    assert_holds(fit, USED)
    assert_same(again(fit), fit)


def test_a_stream_that_is_too_large_to_hold(monkeypatch):
    monkeypatch.setattr(limits, "PICKLED_CELLS", 100)
    fit = model_of("y ~ x", CONTAINERS["Dask"](DATA)).fit()
    assert_holds(fit, [])
    assert again(again(fit)).summary().as_text() == fit.summary().as_text()
    with pytest.raises(lf.DataError, match="at most 100 values"):
        _ = again(fit).resid


def test_the_labels_of_other_rows_stay_out():
    data = DATA.set_index([pd.Index(pd.Categorical(np.where(SUBSET, "a", "secret"))), ROW])
    assert_holds(lf.ols("y ~ x", data[SUBSET], missing="drop").fit(), USED)
    assert_holds(lf.ols("y ~ x", data, SUBSET, missing="drop").fit(), USED)


@pytest.mark.parametrize("term", ["z.shift(1)", "z.groupby(g).shift(1)", "z.rolling(2).mean()"])
def test_a_lag_is_held_as_its_values(term):
    lagged = DATA.assign(lag=eval(term, {}, dict(DATA.items())))
    expected = smf.ols("y ~ lag + w", lagged[lagged["g"] == 1]).fit()
    fit = lf.ols(f"y ~ {term} + w", DATA, missing="drop").fit_by("g")[1]
    assert held_rows(fit, "y") == list(expected.resid.index)
    assert not any(row % 3 == 2 for row in held_rows(fit, "z"))
    assert_allclose(again(again(fit)).resid, expected.resid)
    assert_allclose(again(fit).slopes("w")["estimate"], expected.params["w"])


def renamed(kind):
    return kind.cat.rename_categories(["low", "high", "unknown"])


@pytest.mark.parametrize("term", ["I(size > 'M')", "renamed(kind)"])
def test_categories_that_the_formula_needs_stay(term):
    size = pd.Categorical(np.where(ROW % 2, "S", "L"), ["S", "M", "L"], ordered=True)
    data = DATA.assign(size=size)
    fit = lf.ols(f"y ~ x + {term}", data, SUBSET, missing="drop").fit()
    assert_allclose(again(fit).resid, fit.resid)
    assert_allclose(again(fit).predict(data.loc[USED]), fit.fittedvalues)


def test_an_unpickled_group_takes_other_clusters_by_value():
    rows = DATA[DATA["g"] == 1].dropna()
    expected = smf.ols("y ~ x", rows).fit(cov_type="cluster", cov_kwds={"groups": rows["town"]})
    fit = again(lf.ols("y ~ x", DATA, missing="drop").fit_by("g")[1])
    assert fit.dropped.to_dict() == {1: "x", 7: "y"}
    assert list(fit.augment().columns[:3]) == ["y", "x", "g"]
    with pytest.raises(lf.DataError, match=r"keeps only.*data\['town'\]"):
        fit.model.fit(cluster="town")
    for town in (DATA["town"], DATA["town"].to_numpy(), rows["town"].to_numpy()):
        assert_allclose(fit.model.fit(cluster=town).bse, expected.bse)


def less(values, amount):
    return values - amount + float(os.environ["LINFORM_TEST_SHIFT"])


def test_an_unpickled_fit_still_checks_the_callers_function(monkeypatch):
    monkeypatch.setenv("LINFORM_TEST_SHIFT", "0")
    fit = again(lf.ols("y ~ less(x, z.mean())", DATA, missing="drop").fit())
    new = pd.DataFrame({"x": [1.0, 2.0]})
    assert_allclose(fit.predict(new), smf.ols("y ~ x", DATA).fit().predict(new))
    monkeypatch.setenv("LINFORM_TEST_SHIFT", "1")
    with pytest.raises(lf.FormulaError, match="changed since the fit"):
        fit.predict(new)
