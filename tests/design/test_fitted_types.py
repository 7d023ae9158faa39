"""Every later value is converted to its column's fitted type, or refused."""

import datetime
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import patsy
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import linform as lf
from linform.data.column_types import ColumnType

ROWS = 96
_rng, _row = np.random.default_rng(0), np.arange(ROWS)
DATA = pd.DataFrame(
    {
        "y": _rng.normal(size=ROWS),
        "x": _rng.integers(1, 40, ROWS) / 4,
        "w": _rng.integers(0, 3, ROWS) * 1.0,
        "month": _row % 12 + 1,
        "zip": _rng.choice([10001, 10002, 20001, 20003], ROWS),
        "g": _rng.choice(["a", "b", "c"], ROWS),
        "flag": _rng.random(ROWS) < 0.5,
        "t": pd.date_range("2024-03-01", periods=ROWS, freq="6h", tz="America/Denver", unit="us"),
        "day": pd.date_range("2024-01-01", periods=ROWS, unit="us"),
    }
)


def with_copies(fit, path):
    fit.save(path / "fit.json")
    return fit, lf.load(path / "fit.json", {"SEASONS": SEASONS}), pickle.loads(pickle.dumps(fit))


def group_means(key):
    return DATA["y"].groupby(key).transform("mean")


DATEUTIL = pytest.param(
    "dateutil/Asia/Kolkata",
    marks=pytest.mark.skipif(pd.__version__ < "3", reason="pandas 2.2 fails on this zone itself"),
)


@pytest.mark.parametrize(
    "zone", ["America/Denver", DATEUTIL, datetime.timezone(pd.Timedelta("-2.5h"))]
)
def test_an_instant_gets_one_prediction_in_any_zone(zone, tmp_path):
    data = DATA.assign(t=DATA["t"].dt.tz_convert(zone))
    utc = data["t"].dt.tz_convert("UTC")
    for fit in with_copies(lf.ols("y ~ C(t.dt.hour)", data).fit(), tmp_path):
        for new in (utc, utc.astype(object), utc.astype(str)):
            assert_allclose(fit.predict({"t": new}), group_means(data["t"].dt.hour))
        with pytest.raises(lf.DataError, match=r"fitted in the time zone.*tz_localize"):
            fit.predict({"t": utc.dt.tz_localize(None)})


def test_zoned_times_do_not_stand_in_for_naive_ones():
    fit = lf.ols("y ~ day", DATA).fit()
    zoned = DATA["day"].dt.tz_localize("Asia/Tokyo")
    with pytest.raises(lf.DataError, match=r"without a time zone.*tz_localize\(None\)"):
        fit.predict({"day": zoned})
    expected = smf.ols("y ~ n", DATA.assign(n=_row)).fit().fittedvalues
    assert_allclose(fit.predict({"day": zoned.dt.tz_localize(None)}), expected)
    with pytest.raises(lf.DataError, match="both with and without"):
        fit.predict({"day": pd.Series([zoned[0], DATA["day"][0]], dtype=object)})


def test_at_is_converted_like_new_rows():
    data = DATA.assign(late=DATA["t"].dt.hour > 12)
    fit = lf.ols("y ~ x * I(t.dt.hour > 12)", data).fit()
    early = smf.ols("y ~ x", data[~data["late"]]).fit().params["x"]
    found = fit.slopes("x", at={"t": pd.Timestamp("2024-03-01 15:00", tz="UTC")})  # 8 in Denver
    assert_allclose(found.iloc[0, 0], early)
    with pytest.raises(lf.DataError, match="time zone"):
        fit.slopes("x", at={"t": "2024-03-01 15:00"})
    with pytest.raises(lf.FormulaError, match="time zone"):
        lf.ols("y ~ I(t == pd.Timestamp('2024-03-01'))", DATA)


@pytest.mark.parametrize(
    ("term", "new", "cause"),
    [
        ("month.isin([6, 7, 8])", {"month": ["6", "7", "?"]}, r"text such as '\?'"),
        ("month.map({6: 1}).fillna(0)", {"month": pd.Categorical(["6"])}, "text such as '6'"),
        ("g.isin(['a', '1'])", {"g": [1]}, "fitted as text, but here it holds numbers"),
        ("flag.isin([True])", {"flag": ["True"]}, "fitted as booleans"),
        ("day.dt.month", {"day": ["01/06/2024"]}, "fitted as dates, but here it holds text"),
        ("zip.astype(str)", {"zip": [10001, 10001.5]}, "fitted as int64"),
    ],
)
def test_what_cannot_be_converted_is_refused(term, new, cause, tmp_path):
    for fit in with_copies(lf.ols(f"y ~ {term}", DATA).fit(), tmp_path):
        with pytest.raises(lf.DataError, match=cause):
            fit.predict(new, unseen="nan")


def test_a_gap_does_not_change_the_integers_beside_it(tmp_path):
    expected = DATA["y"][DATA["zip"] % 100 == 1].mean()
    for fit in with_copies(lf.ols("y ~ zip.astype(str).str.endswith('01')", DATA).fit(), tmp_path):
        assert_allclose(fit.predict(pd.DataFrame({"zip": [10001, None]})), [expected, np.nan])


@pytest.mark.parametrize("term", ["day.dt.month", "day.dt.month.fillna(1)", "month.map(SEASONS)"])
def test_a_gap_does_not_change_the_text_of_a_result(term, tmp_path):
    formula = f"y ~ {term}.astype(str).str.endswith('1')"
    expected = smf.ols(formula, DATA).fit().fittedvalues[:4]
    for fit in with_copies(lf.ols(formula, DATA).fit(), tmp_path):
        assert_allclose(fit.predict(DATA[:4].reindex(range(5)))[:4], expected)


def test_the_text_of_a_time_does_not_depend_on_its_batch():
    data = DATA.assign(t=DATA["day"][0] + pd.to_timedelta(_row % 4 * 6, "h"))
    fit = lf.ols("y ~ C(t.astype(str))", data).fit()
    assert_allclose(fit.predict(data[:1]), group_means(_row % 4)[:1])


@pytest.mark.parametrize("gap", [0, ROWS - 1])
def test_a_partition_with_a_gap_has_the_levels_of_the_others(gap):
    halves = DATA[["y", "zip"]][: ROWS // 2], DATA[["y", "zip"]][ROWS // 2 :]
    parts = [half.assign(zip=half["zip"].mask(half.index == gap)) for half in halves]
    data = dd.from_map(lambda at: parts[at], [0, 1], meta=halves[0][:0], enforce_metadata=False)
    fit = lf.ols("y ~ zip.astype(str)", data, missing="drop").fit()
    expected = smf.ols("y ~ zip.astype(str)", DATA.drop(gap)).fit().params
    pd.testing.assert_series_equal(fit.params, expected)


def test_a_fraction_is_predicted_where_integers_were_fitted():
    def root(values):
        return np.where(values > 0, values**0.5, np.nan)

    formula, new = "y ~ month + root(month)", pd.DataFrame({"month": [2.5, 3, None]})
    assert_allclose(
        lf.ols(formula, DATA).fit().predict(new), smf.ols(formula, DATA).fit().predict(new)
    )


def test_timestamps_fall_in_the_fitted_periods():
    data = DATA.assign(q=pd.period_range("2001Q1", periods=ROWS, freq="Q-MAR"))
    fit = lf.ols("y ~ C(q.dt.quarter)", data).fit()
    assert_allclose(fit.predict({"q": data["q"].dt.end_time}), group_means(_row % 4))


FEBRUARY = pd.Timestamp("2024-02-01")
STAMPS = np.array(["2024-02-01"], "M8[ns]")


@pytest.mark.parametrize(
    ("term", "in_days"),
    [
        ("bs(day, knots=[FEBRUARY])", "bs(n, knots=[31])"),
        ("bs(day, knots=STAMPS, lower_bound='2023-12-31')", "bs(n, knots=[31], lower_bound=-1)"),
        ("cr(day, knots=[datetime.date(2024, 2, 1)]) - 1", "cr(n, knots=[31]) - 1"),
        ("bs(day, knots=[day.median()])", "bs(n, knots=[47.5])"),
        ("bs(day - day.min(), knots=[pd.Timedelta(days=31)])", "bs(n, knots=[31])"),
    ],
)
def test_knots_and_bounds_may_be_times(term, in_days, tmp_path):
    expected = smf.ols(f"y ~ {in_days}", DATA.assign(n=_row)).fit().fittedvalues
    for fit in with_copies(lf.ols(f"y ~ {term}", DATA).fit(), tmp_path):
        assert_allclose(fit.predict(DATA), expected, atol=1e-9)


def test_messages_about_a_spline_show_dates(tmp_path):
    for fit in with_copies(lf.ols("y ~ bs(day, 4)", DATA).fit(), tmp_path):
        with pytest.raises(lf.DataError, match=r"2025-01-01 lies.*2024-01-01 to 2024-04-05\."):
            fit.predict({"day": [pd.Timestamp("2025-01-01")]})
    with pytest.raises(lf.DataError, match="which here is 2024-01-01 to 2024-04-05"):
        lf.ols("y ~ bs(day, knots=['2030-01-01'])", DATA)
    with pytest.raises(lf.DataError, match="time zone"):
        lf.ols("y ~ bs(t, knots=[FEBRUARY])", DATA)


@pytest.mark.parametrize("term", ["bs(x, 4)", "bs(log(x), 4):g", "te(bs(x, 3), cr(month, 3))"])
def test_a_row_outside_a_spline_is_nan_on_request(term, tmp_path):
    new = DATA.head(4).assign(x=lambda rows: rows["x"].mask(rows.index == 2, 99))
    expected = smf.ols(f"y ~ {term}", DATA).fit().fittedvalues.head(4).mask(new["x"] == 99)
    for fit in with_copies(lf.ols(f"y ~ {term}", DATA).fit(), tmp_path):
        assert_allclose(fit.predict(new, unseen="nan"), expected)
        with pytest.raises(lf.DataError, match=r'outside.*unseen="nan"'):
            fit.predict(new)


@pytest.mark.parametrize("container", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_time_of_day_is_a_duration_since_midnight(container):
    hours = _row % 4 * 6
    columns = {"y": DATA["y"].to_numpy(), "at": [datetime.time(hour, 30) for hour in hours]}
    data, days = container(columns), DATA.assign(days=(hours + 0.5) / 24)
    assert_allclose(lf.ols("y ~ at", data).fit().params, smf.ols("y ~ days", days).fit().params)
    noon = lf.ols("y ~ I(at > datetime.time(12))", data).fit()
    assert_allclose(noon.predict(data), group_means(hours >= 12))
    names = patsy.dmatrix("C(at)", pd.DataFrame(columns)).design_info.column_names
    assert lf.ols("y ~ C(at)", data).exog_names == names


def test_a_categorical_of_times_keeps_its_zone_in_arrow():
    table = pa.table({"y": DATA["y"], "t": pa.array(DATA["t"]).dictionary_encode()})
    expected = smf.ols("y ~ t.dt.hour", DATA).fit()
    assert_allclose(lf.ols("y ~ t.dt.hour", table).fit().params, expected.params)
    assert_allclose(lf.ols("y ~ t.dt.hour", DATA).fit().predict(table), expected.fittedvalues)


def test_a_boolean_that_a_gap_made_a_float_can_be_negated():
    new = DATA[["flag"]].head(4).astype(float).reset_index(drop=True).reindex(range(5))
    expected = [*smf.ols("y ~ flag", DATA).fit().fittedvalues.head(4), np.nan]
    assert_allclose(lf.ols("y ~ I(~flag)", DATA).fit().predict(new), expected)


# Each term is in statsmodels' language too, so that it can give the expected values.
TERMS = [
    *("x", "log(x)", "I(x > 2.25)", "C(w)", "w.astype(str)", "month.isin([6, 7, 8])"),
    *(
        "C(month // 4)",
        "C(zip)",
        "zip.astype(str)",
        "I((zip // 10000).astype(str))",
        "I(month & 1)",
    ),
    *("g", "g.str.upper()", "g.isin(['a'])", "I(g < 'b')", "flag", "flag.astype(str)", "I(~flag)"),
    *("t.dt.hour.astype(str)", "month.map(SEASONS).astype(str)", "g.str.len().astype(str)"),
    *("t.dt.hour", "C(t.dt.day_of_week)", "day.dt.day", "I(day.astype('int64') % 7 == 1)"),
]
log = np.log
SEASONS = {month: month % 12 // 3 for month in range(1, 13)}
NULLABLE = {"f": "Float64", "i": "Int64", "b": "boolean"}
# Ways to store the same values, which leave what each expression means as it is.
STORAGE = [
    lambda column: column,
    lambda column: column.astype(object),
    lambda column: column.astype(NULLABLE.get(column.dtype.kind, column.dtype)),
    lambda column: pa.array(column).to_pandas(types_mapper=pd.ArrowDtype).set_axis(column.index),
]
# These change that meaning, unless the column is converted back.
LATER_STORAGE = [
    *STORAGE,
    lambda column: column.astype(pd.CategoricalDtype(sorted(set(column))[::-1], ordered=True)),
    lambda column: column.astype(float) if column.dtype.kind in "ib" else column,
    lambda column: column.astype(int) if column.name == "w" else column,
    lambda column: column.astype("f4") if column.dtype.kind == "f" else column,
    lambda column: column.dt.tz_convert("Asia/Tokyo") if column.name == "t" else column,
    lambda column: column.dt.as_unit("s") if column.dtype.kind == "M" else column,
    lambda column: column.astype(str) if column.dtype.kind == "M" else column,
]
CONTAINERS = [
    lambda frame: frame,
    lambda frame: frame.set_axis(["same"] * len(frame)),
    lambda frame: dict(frame.items()),
    lambda frame: {name: column.tolist() for name, column in frame.items()},
    pa.Table.from_pandas,
]
formulas = st.lists(st.sampled_from(TERMS), min_size=1, max_size=2).map(
    lambda terms: f"y ~ {' + '.join(terms)}"
)

# Two terms may say the same thing, and both libraries then warn.
may_be_collinear = pytest.mark.filterwarnings(
    "ignore::linform.errors.RankDeficiencyWarning", "ignore:The design matrix is rank-deficient"
)


def stored(frame, ways, draw):
    return pd.DataFrame({name: draw(st.sampled_from(ways))(frame[name]) for name in frame})


@may_be_collinear
@settings(max_examples=80)
@given(
    formulas, st.lists(st.integers(0, ROWS - 1), min_size=1, max_size=5), st.booleans(), st.data()
)
def test_a_prediction_depends_on_the_row_alone(tmp_path_factory, formula, rows, gap, data):
    expected = smf.ols(formula, DATA).fit().fittedvalues[rows].tolist()
    new = stored(DATA.iloc[rows].reset_index(drop=True), LATER_STORAGE, data.draw)
    new = data.draw(st.sampled_from(CONTAINERS))(new.reindex(range(len(new) + gap)))
    for fit in with_copies(lf.ols(formula, DATA).fit(), tmp_path_factory.getbasetemp()):
        assert_allclose(fit.predict(new), expected + [np.nan] * gap, atol=1e-9)


@may_be_collinear
@settings(max_examples=40)
@given(formulas, st.data())
def test_any_way_of_passing_a_column_gives_the_same_fit(formula, data):
    expected = smf.wls(formula, DATA, weights=DATA["x"]).fit()
    frame = stored(DATA, STORAGE, data.draw)
    x = DATA["x"]
    weights = data.draw(st.sampled_from(["x", x.tolist(), x.array, pa.array(x), pl.Series(x)]))
    fit = lf.wls(formula, data.draw(st.sampled_from(CONTAINERS))(frame), weights=weights).fit()
    assert list(fit.params.index) == list(expected.params.index)
    assert_allclose(fit.fittedvalues, expected.fittedvalues, atol=1e-9)


@pytest.mark.parametrize(
    ("term", "in_tenths"),
    [
        ("I(v > 0.3)", "I(month > 3)"),
        ("I(v == 0.7)", "I(month == 7)"),
        ("v.between(0.7, 1.1)", "month.between(7, 11)"),
        ("v.isin([0.1, 0.9])", "month.isin([1, 9])"),
        ("C(v)", "C(month)"),
        ("pd.cut(v, [0, 0.1, 0.3, 1.2])", "pd.cut(month, [0, 1, 3, 12])"),
        ("np.digitize(v, bins=[0.7, 0.9])", "np.digitize(month, [7, 9])"),
    ],
)
def test_decimals_mean_the_same_in_float32_and_float64(term, in_tenths, tmp_path):
    typed = DATA["month"] / 10
    stored = typed.astype(np.float32)
    expected = smf.ols(f"y ~ {in_tenths}", DATA).fit().fittedvalues
    for fit in with_copies(lf.ols(f"y ~ {term}", DATA.assign(v=stored)).fit(), tmp_path):
        for new in (stored, stored.astype(np.float64), typed):
            assert_allclose(fit.predict({"v": new}), expected)
    for fit in with_copies(lf.ols(f"y ~ {term}", DATA.assign(v=typed)).fit(), tmp_path):
        assert_allclose(fit.predict({"v": stored}), expected)


def test_float32_becomes_the_decimal_that_it_prints_as():
    rng = np.random.default_rng(0)
    spread = rng.normal(size=500) * 10.0 ** rng.integers(-9, 12, 500)
    stored = np.r_[spread, spread.round(2), 0, np.inf, np.nan].astype(np.float32)
    converted = ColumnType.of(spread).converted(stored, "v", exact=True)
    np.testing.assert_array_equal(converted, [float(str(value)) for value in stored])


@pytest.mark.parametrize("term", ["C(v, Treatment(0.3))", "C(v, levels=[0.3, 0.1, 0.7])"])
def test_a_float32_level_is_named_by_its_decimal(term, tmp_path):
    typed = DATA.assign(v=np.array([0.1, 0.3, 0.7])[_row % 3])
    expected = smf.ols(f"y ~ x * {term}", typed).fit()
    stored = typed.astype({"v": np.float32})
    for fit in with_copies(lf.ols(f"y ~ x * {term}", stored).fit(), tmp_path):
        assert_allclose(np.sort(fit.params), np.sort(expected.params))
        assert_allclose(fit.predict(typed), expected.fittedvalues)
        assert_allclose(fit.slopes("x", at={"v": 0.3}).estimate, expected.params["x"])


def test_a_float32_group_is_named_by_its_decimal():
    stored = DATA.assign(v=(DATA["month"] / 10).astype(np.float32))
    expected = smf.ols("y ~ x", DATA[DATA["month"] == 3]).fit()
    assert_allclose(lf.ols("y ~ x", stored).fit_by("v")[0.3].params, expected.params)
