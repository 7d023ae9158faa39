"""Columns and per-row arguments that other tools misread, each against a clean fit elsewhere."""

import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import linform as lf

ROWS = 24


@pytest.fixture
def frame():
    rng = np.random.default_rng(1)
    x, g = rng.integers(0, 4000, ROWS) / 100, np.tile(["north", "south", "west"], ROWS // 3)
    columns = {"x": x, "k": rng.integers(0, 50, ROWS), "b": rng.random(ROWS) < 0.5, "g": g}
    columns |= {"w": rng.uniform(1, 3, ROWS), "firm": rng.permutation(ROWS) % 6}
    return pd.DataFrame(columns).assign(y=x + rng.normal(size=ROWS))


def assert_agrees(fit, expected):
    pd.testing.assert_series_equal(fit.params, expected.params, rtol=1e-9, check_names=False)
    assert_allclose(fit.bse, expected.bse, rtol=1e-9)


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame.convert_dtypes(),
        lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
        lambda frame: frame.convert_dtypes().astype(object),
        lambda frame: frame.assign(x=[Decimal(str(value)) for value in frame["x"]]),
        lambda frame: frame.to_dict("list"),
        lambda frame: frame.to_dict(),
    ],
    ids=["nullable", "arrow", "object", "Decimal", "lists", "dicts"],
)
def test_any_storage_gives_the_fit_of_plain_dtypes(frame, convert):
    gaps = frame.astype({"b": object})
    for row, name in enumerate("xkbgy"):
        gaps[name] = gaps[name].mask(gaps.index == row)
    formula = "y ~ x + I(k**2) + b + g"
    fit = lf.ols(formula, convert(gaps), missing="drop").fit()
    assert_agrees(fit, smf.ols(formula, frame[5:]).fit())
    assert fit.dropped.tolist() == list("xkbgy")


@pytest.mark.parametrize(
    "spelling",
    ["{}", "{},5", "$1,2{:02}", "{} %", "({})", "−{}", "{} 000", "'{}", "{}.5 kg", "2024-03-{:02}"],
)
def test_text_that_is_mostly_numbers_or_dates_is_refused(frame, spelling):
    frame["t"] = [spelling.format(row + 1) for row in range(ROWS)]
    with pytest.raises(lf.DataError, match=r"pd\.to_.*C\(t\)") as refusal:
        lf.ols("y ~ t", frame).fit()
    assert repr(frame["t"][0]) in str(refusal.value)


@pytest.mark.parametrize("rows", [ROWS, 5000])
@pytest.mark.parametrize("stray", ["?", "#DIV/0!", "about 7", " "])
def test_one_stray_cell_is_shown(stray, rows):
    cells = [f"{row}.5" for row in range(rows)]
    cells[-7] = stray
    for formula in ("y ~ t", "t ~ y", "y ~ log(t)", "y ~ I(t * 2)"):
        with pytest.raises(lf.LinformError, match=r"pd\.to_numeric") as refusal:
            lf.ols(formula, {"t": cells, "y": range(rows)}).fit()
        assert repr(stray) in str(refusal.value)


@pytest.mark.parametrize(
    "levels",
    [
        ["10 mg", "20 mg", "40 mg"],
        ["18-25", "26-40", "65+"],
        ["<25", "25-40", ">40"],
        ["2018-19", "2019-20", "2020-21"],
        ["Q1", "Q2", "Q3"],
        ["Jan", "Feb", "Mar"],
        ["Market 10", "Market 11", "Market 12"],
        ["1st", "2nd", "3rd"],
        ["nan", "NA", "None"],
    ],
    ids=lambda levels: levels[0],
)
def test_real_categories_are_not_taken_for_numbers(frame, levels):
    frame["g"] = levels * (ROWS // 3)
    means = frame.groupby("g")["y"].mean()
    pd.testing.assert_series_equal(
        lf.ols("y ~ 0 + g", frame).fit().params, means.rename("g[{}]".format), check_names=False
    )


@pytest.mark.parametrize("rows", [40, 9000])
def test_numbers_are_seen_behind_a_word_that_fills_most_rows(rows):
    cells = ["not detected" if row % 3 < 2 else f"0.{row}" for row in range(rows)]
    with pytest.raises(lf.DataError, match=r"looks like numbers\. One cell is 'not detected'"):
        lf.ols("y ~ t", {"t": cells, "y": range(rows)})


def test_a_level_stored_both_as_number_and_as_text_is_refused(frame):
    with pytest.raises(lf.DataError, match="both 7 and the text '7'"):
        lf.ols("y ~ C(g)", frame.assign(g=[7, "7", "7b"] * (ROWS // 3)))


def test_numbers_declared_a_category_are_one(frame):
    frame["g"] = ["12", "7", "007"] * (ROWS // 3)
    assert_agrees(lf.ols("y ~ C(g)", frame).fit(), smf.ols("y ~ C(g)", frame).fit())
    frame["g"] = frame["g"].astype("category")
    assert_agrees(lf.ols("y ~ g", frame).fit(), smf.ols("y ~ g", frame).fit())


@pytest.mark.parametrize("twin", ["North", "north ", "north\xa0", "\u200bnorth"])
def test_levels_that_look_alike_are_named(frame, twin):
    frame.loc[[0, 3], "g"] = twin
    with pytest.warns(lf.LinformWarning, match="case or padding") as caught:
        lf.ols("y ~ g", frame).fit()
    assert repr(twin) in str(caught[0].message)
    assert "'north'" in str(caught[0].message)


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_dates_and_durations_are_in_days(frame, unit):
    span = pd.to_timedelta(frame["k"] * 6, "h").dt.as_unit(unit)
    for t, days, said in [
        (span, frame["k"] / 4, "days"),
        ((pd.Timestamp("2020-01-01") + span).dt.as_unit(unit), 18262 + frame["k"] / 4, "1970"),
    ]:
        fit = lf.ols("y ~ t", frame.assign(t=t)).fit()
        assert_agrees(fit, smf.ols("y ~ t", frame.assign(t=days)).fit())
        assert said in fit.summary().as_text()


def test_a_response_may_be_boolean_but_not_a_label(frame):
    expected = smf.ols("b ~ x", frame.astype({"b": float})).fit()
    for dtype in (bool, "boolean", object):
        assert_agrees(lf.ols("b ~ x", frame.astype({"b": dtype})).fit(), expected)
    for data in (frame, frame.astype({"g": "category"}), frame.assign(g=pd.Categorical(frame.k))):
        with pytest.raises(lf.DataError, match="response g must be numbers"):
            lf.ols("g ~ x", data).fit()


def test_levels_without_a_usable_row_get_no_column(frame):
    frame["g"] = pd.Categorical(frame["g"], ["unused", "west", "south", "north"])
    frame.loc[frame["g"] == "west", "x"] = np.nan
    clean = frame.dropna().assign(g=lambda rows: rows["g"].cat.remove_unused_categories())
    assert_agrees(
        lf.ols("y ~ g + x", frame, missing="drop").fit(), smf.ols("y ~ g + x", clean).fit()
    )


@pytest.mark.parametrize("rows", [12_000, 1_000_001])
def test_an_identifier_as_a_factor_is_refused_with_its_level_count(rows):
    data = {"y": np.arange(rows), "customer": [f"c{row}" for row in range(rows)]}
    with pytest.raises(lf.LinformError, match=f"customer has {rows:,} levels"):
        lf.ols("y ~ customer", data).fit()


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("C(a, Sum) * x", "6,000 levels, and the design 12,000 columns"),
        ("C(a, Helmert):C(b)", "6,000 levels"),
        ("C(a, Poly)", "6,000 levels.*degree 50"),
        ("C(a):C(b)", r"C\(a\) has 6,000 levels and C\(b\) has 5,000 levels"),
    ],
)
def test_large_factors_are_refused_before_any_large_allocation(terms, message):
    row = np.arange(12_000)
    data = {"y": row, "x": row % 7, "a": row % 6000, "b": row % 5000}
    tracemalloc.start()
    try:
        with pytest.raises(lf.LinformError, match=message):
            lf.ols(f"y ~ {terms}", data).fit()
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("subset", [lambda rows: rows["k"] > 9, (np.arange(3, 20),)])
def test_a_subset_picks_what_it_picks_in_statsmodels(frame, subset):
    assert_agrees(lf.ols("y ~ x", frame, subset).fit(), smf.ols("y ~ x", frame, subset).fit())


def test_a_dict_may_hold_long_text_arrays_and_either_byte_order():
    g = np.tile(["a", "bb", "c"], 12_000)
    y = np.arange(len(g)).astype(">f8")
    fit = lf.ols("y ~ 0 + g", {"g": g, "y": y}, subset=y < 35_001).fit()
    assert_allclose(fit.params, [17_499, 17_500, 17_501])


INDEXES = {
    "repeated": pd.Index(np.arange(ROWS) % 5),
    "unsorted": pd.Index([f"r{row * 7 % ROWS}" for row in range(ROWS)], name="row"),
    "levels": pd.MultiIndex.from_product([["b", "a"], range(ROWS // 2)], names=["outer", "inner"]),
    "dates": pd.date_range("2020-01-01", periods=ROWS)[::-1],
}


@pytest.mark.parametrize("index", INDEXES)
def test_any_index_comes_back(frame, index):
    frame.loc[4, "x"] = np.nan
    expected = smf.wls("y ~ x + g", frame.dropna(), weights=frame.dropna()["w"]).fit()
    frame.index = INDEXES[index]
    fit = lf.wls("y ~ x + g", frame, weights=frame["w"], missing="drop").fit()
    assert_allclose(fit.resid, expected.resid, atol=1e-10)
    pd.testing.assert_index_equal(fit.resid.index, frame.dropna().index)
    pd.testing.assert_index_equal(fit.predict(frame).index, frame.index)
    assert fit.dropped.index.tolist() == [frame.index[4]]


@pytest.mark.parametrize("index", ["unsorted", "levels", "dates"])
def test_series_in_another_order_are_aligned_and_follow_dropped_rows(frame, index):
    frame.loc[[4, 9], "x"] = np.nan
    clean = frame[frame["k"] > 5].dropna()
    expected = smf.wls("y ~ x", clean, weights=clean["w"]).fit(
        cov_type="cluster", cov_kwds={"groups": clean["firm"]}
    )
    frame.index = INDEXES[index]
    other = frame.sample(frac=1, random_state=0)
    model = lf.wls("y ~ x", frame, other["k"] > 5, weights=other["w"], missing="drop")
    assert_agrees(model.fit(cov_type="cluster", cov_kwds={"groups": other["firm"]}), expected)


@pytest.mark.parametrize(
    ("labels", "message"),
    [(INDEXES["repeated"], "repeated index labels"), (range(ROWS), "lacks the rows 0")],
)
def test_series_that_cannot_be_aligned_are_refused(frame, labels, message):
    frame.index = labels
    other = frame.iloc[:0:-1]
    for attempt in (
        lambda: lf.wls("y ~ x", frame, weights=other["w"]),
        lambda: lf.ols("y ~ x", frame, other["b"]),
        lambda: lf.ols("y ~ x", frame).fit(cov_type="cluster", cov_kwds={"groups": other["firm"]}),
    ):
        with pytest.raises(lf.DataError, match=message):
            attempt()


def test_a_fit_outlives_edits_to_its_frame(frame):
    expected = smf.wls("y ~ x + g", frame, weights=frame["w"]).fit()
    resid, weights = expected.resid.copy(), frame["w"].to_numpy(copy=True)
    model = lf.wls("y ~ x + g", frame, weights=weights)
    frame.loc[:5, ["x", "y"]], frame.loc[0, "g"], weights[:9] = 0.0, "west", 50
    assert_allclose(model.fit().resid, resid, atol=1e-10)


@pytest.mark.parametrize("term", ["c.fillna('0')", "c.str.strip()", "np.where(b, c, '0')"])
def test_numbers_that_a_call_leaves_as_text_are_refused(frame, term):
    data = frame.assign(c=frame.k.astype(str))
    with pytest.raises(lf.DataError, match=r"looks like numbers.*write C\("):
        lf.ols(f"y ~ {term}", data)
    assert len(lf.ols(f"y ~ C({term})", data).exog_names) > 2


def test_text_that_is_made_from_numbers_is_a_factor(frame):
    assert len(lf.ols("y ~ firm.astype(str)", frame).exog_names) == 6


def test_an_id_is_refused_without_spelling_its_names(monkeypatch):
    ids = np.random.default_rng(0).permutation(200_000) / 2
    data = pd.DataFrame({"y": ids, "id": pd.Categorical(ids)})
    monkeypatch.delattr("linform.design.contrasts.Contrast.suffixes")
    with pytest.raises(lf.LinformError, match=r"C\(id\) has 200,000 levels.*lsmr"):
        lf.ols("y ~ C(id)", data).fit()


_CODES = np.arange(ROWS) % 3
_BINS, _QUARTERS = pd.cut(_CODES, 3), pd.period_range("2020Q1", periods=3, freq="Q")[_CODES]


@pytest.mark.parametrize(
    "labels",
    [
        pa.array(_BINS),
        pd.arrays.ArrowExtensionArray(pa.array(_BINS)),
        pd.arrays.ArrowExtensionArray(pa.array(_QUARTERS.array)),
        pa.DictionaryArray.from_arrays(_CODES, np.array([0.5, 1, 2], np.float16)),
        pd.DataFrame({"name": np.array(["a", "b", "c"])[_CODES]}),
        _CODES[:, None],
    ],
    ids=["bins", "bins in pandas", "periods in pandas", "float16", "one-column frame", "matrix"],
)
def test_unusual_labels_as_a_factor_groups_and_clusters(labels, frame):
    coded = frame.assign(v=_CODES)
    fit = lf.ols("y ~ x + C(v)", {"y": frame["y"], "x": frame["x"], "v": labels}).fit()
    assert_allclose(fit.resid, smf.ols("y ~ x + C(v)", coded).fit().resid)
    model, expected = lf.ols("y ~ x", frame), smf.ols("y ~ x", coded)
    slopes = [np.polyfit(rows["x"], rows["y"], 1)[0] for _, rows in coded.groupby("v")]
    assert_allclose(model.fit_by(labels).tidy().loc["x", "estimate"], slopes)
    clustered = expected.fit(cov_type="cluster", cov_kwds={"groups": _CODES})
    assert_allclose(model.fit(cluster=labels).bse, clustered.bse)


def test_augment_on_an_arrow_table_with_bins(frame):
    data = frame.assign(bins=_BINS).set_axis(range(100, 100 + ROWS))
    augmented = lf.ols("y ~ x", pa.Table.from_pandas(data)).fit().augment()
    pd.testing.assert_series_equal(augmented["bins"], data["bins"])


def test_a_polars_series_without_a_name_is_called_as_an_array_is(frame):
    model, firm = lf.ols("y ~ x", frame), frame["firm"].to_numpy()
    unnamed = pl.Series(firm)
    assert str(model.fit(cluster=unnamed).summary()) == str(model.fit(cluster=firm).summary())
    pd.testing.assert_frame_equal(model.fit_by(unnamed).tidy(), model.fit_by(firm).tidy())
    with pytest.raises(lf.DataError, match="missing in groups, at the rows 0"):
        model.fit(cluster=pl.Series([None, *firm[1:].tolist()]))
