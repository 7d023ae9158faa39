"""A value is never taken for something else, and a refusal's remedy works."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from pandas.testing import assert_series_equal

import linform as lf

_rng, _row = np.random.default_rng(0), np.arange(40)
DATA = pd.DataFrame(
    {"y": _rng.normal(size=40), "x": _rng.normal(size=40), "t": _row % 5, "k": _row % 3 * 2 + 2}
)


def assert_as_statsmodels(formula, data=DATA):
    assert_series_equal(lf.ols(formula, data).fit().params, smf.ols(formula, data).fit().params)


def test_a_bare_and_between_numbers_is_refused():
    with pytest.raises(lf.FormulaError, match=r"write t:k\..*write I\(t & k\)"):
        lf.ols("y ~ t & k", DATA)
    with pytest.raises(lf.FormulaError, match="interaction, write a:b"):
        lf.ols("y ~ x & k", DATA)
    assert_as_statsmodels("y ~ I(t & k)")
    assert_as_statsmodels("y ~ p & q", DATA.assign(p=DATA["x"] > 0, q=DATA["t"] > 1))


@pytest.mark.parametrize("reference", [1, -1, 0])
@pytest.mark.parametrize("dtype", [int, float, "category"])
def test_a_reference_among_numbers_is_not_a_position(reference, dtype):
    with pytest.raises(lf.FormulaError, match=r"is in none of the rows used\. Choose one of 2"):
        lf.ols(f"y ~ C(k, Treatment({reference}))", DATA.astype({"k": dtype}))
    assert_as_statsmodels(f"y ~ C(k, Treatment({reference}))", DATA.assign(k=[*"abcd"] * 10))


def test_positions_are_not_read_as_labels():
    data = DATA.sort_values("x")
    mask = (data["t"] > 1).to_numpy()
    expected = smf.ols("y ~ x", data[mask]).fit().params
    positions, labels = np.flatnonzero(mask), data.index[mask].to_numpy()
    for subset in (np.where(mask), (positions,), list(labels), data.index[mask]):
        assert_series_equal(lf.ols("y ~ x", data, subset).fit().params, expected)
    for subset in (positions, labels):
        with pytest.raises(lf.DataError, match="other rows as positions than as index labels"):
            lf.ols("y ~ x", data, subset)
    in_order = data.reset_index(drop=True)
    assert_series_equal(lf.ols("y ~ x", in_order, positions).fit().params, expected)


def lag(values):
    return values.shift(1)


@pytest.mark.parametrize(
    "term", ["x.shift(1)", "log(lag(t) + 1)", "x.groupby(k).diff()", "x.rolling(3).mean()"]
)
def test_a_lag_does_not_skip_the_rows_outside_a_subset(term):
    with pytest.raises(lf.FormulaError, match="skip those that subset leaves out"):
        lf.ols(f"y ~ {term}", DATA, DATA["t"] != 2)


@pytest.mark.parametrize("term", ["x.rank()", "x.groupby(k).transform('mean')", "pd.qcut(x, 3)"])
def test_what_needs_no_order_is_taken_within_the_subset(term):
    keep = DATA["t"] != 2
    expected = smf.ols(f"y ~ {term}", DATA[keep]).fit().params
    assert_allclose(lf.ols(f"y ~ {term}", DATA, keep).fit().params, expected)


def test_dot_leaves_out_the_weights_however_they_are_given(tmp_path):
    DATA.to_parquet(tmp_path / "data.parquet")
    expected = smf.wls("y ~ x + t", DATA, weights=DATA["k"]).fit().params
    for data in (DATA, tmp_path / "data.parquet"):
        for weights in ("k", DATA["k"], DATA["k"][::-1], DATA["k"].to_numpy(float)):
            assert_series_equal(lf.wls("y ~ .", data, weights=weights).fit().params, expected)
    assert "k" in lf.wls("y ~ .", DATA, weights=1 / DATA["k"]).exog_names


@pytest.mark.parametrize("formula", ["inf ~ log(u)", "u ~ inf*nan"])
def test_inf_and_nan_name_columns(formula):
    data = DATA.assign(inf=DATA["y"], u=DATA["k"], nan=DATA["t"])
    plain = formula.replace("inf", "y").replace("nan", "t").replace("log", "np.log")
    assert_allclose(lf.ols(formula, data).fit().params, smf.ols(plain, data).fit().params)


@pytest.mark.parametrize("term", ["C(data=k, contrast=Sum)", "I(x=t**2)", "Q(name='x')"])
def test_patsys_functions_take_their_keywords(term):
    assert_as_statsmodels(f"y ~ {term}")


@pytest.mark.parametrize("terms", ["Year.Built + Overall.Qual", "log(Year.Built * Overall.Qual)"])
def test_the_advice_is_on_the_name_at_fault(terms):
    data = DATA.rename(columns={"t": "Year.Built", "k": "Overall.Qual"})
    with pytest.raises(lf.FormulaError, match=r"(?s)no column 'Year'.*the column 'Year\.Built'"):
        lf.ols(f"y ~ {terms}", data)


@pytest.mark.parametrize("dtype", [object, "category"])
def test_a_forgotten_id_is_refused(dtype):
    names = pd.Series([f"id {row}" for row in range(290)] + ["id 0"] * 10, dtype=dtype)
    data = DATA[["y", "x"]].sample(300, replace=True, random_state=0, ignore_index=True)
    data["name"] = names
    with pytest.raises(lf.FormulaError, match=r"290 levels in 300 rows.*y ~ \. - name.*C\(name\)"):
        lf.ols("y ~ .", data)
    assert lf.ols("y ~ . - name", data).exog_names == ["Intercept", "x"]
    assert len(lf.ols("y ~ C(name)", data).exog_names) == 290
    assert len(lf.ols("y ~ name", data.assign(name=names[data.index // 2].array)).exog_names) == 150


def test_a_random_slope_is_not_read_as_a_bitwise_or():
    with pytest.raises(lf.FormulaError, match=r"no random effects.*write t\*C\(k\)"):
        lf.ols("y ~ t + (t | k)", DATA)
    with pytest.raises(lf.FormulaError, match="write t:k"):
        lf.ols("y ~ x | t & k", DATA)
    assert_as_statsmodels("y ~ t*C(k)")
    assert_as_statsmodels("y ~ I(t | k)")
    assert_as_statsmodels("y ~ (p | q)", DATA.assign(p=DATA["x"] > 0, q=DATA["t"] > 1))


def test_the_level_that_sum_coding_omits_is_not_a_position_among_numbers():
    with pytest.raises(lf.FormulaError, match="Choose one of 2, 4, 6"):
        lf.ols("y ~ C(k, Sum(1))", DATA)
    assert_as_statsmodels("y ~ C(k, Sum(4))")
    assert_as_statsmodels("y ~ C(k, Sum(1))", DATA.assign(k=[*"abcd"] * 10))


_DAYS = pd.Series(pd.Timestamp("2024-01-01") + pd.to_timedelta(DATA["t"], "D"))
#: Columns in which the text stands for the rows where t is 2.
WRITTEN = {
    "date": (_DAYS, "2024-01-03"),
    "zoned": (_DAYS.dt.tz_localize("Asia/Tokyo"), "2024-01-03 00:00:00+09:00"),
    "period": (_DAYS.dt.to_period("D"), "2024-01-03"),
    "duration": (_DAYS - _DAYS.min(), "2 days"),
    "category": (_DAYS.astype("category"), "2024-01-03"),
}


@pytest.mark.parametrize("kind", WRITTEN)
@pytest.mark.parametrize("term", ["v.isin([{!r}])", "v.map({{{!r}: 1.0}}).notna()"])
def test_text_is_looked_for_among_times_as_a_time(kind, term):
    column, text = WRITTEN[kind]
    fit = lf.ols(f"y ~ {term.format(text)}", DATA.assign(v=column)).fit()
    assert_allclose(fit.params, smf.ols("y ~ I(t == 2)", DATA).fit().params)


@pytest.mark.parametrize("kind", WRITTEN)
def test_a_reference_may_be_named_as_it_prints(kind):
    column, text = WRITTEN[kind]
    data = DATA.assign(v=column)
    with pytest.raises(lf.FormulaError) as refusal:
        lf.ols("y ~ C(v, Treatment('none'))", data)
    assert repr(text) in str(refusal.value)
    fit = lf.ols(f"y ~ C(v, Treatment({text!r}))", data).fit()
    assert_allclose(fit.params, smf.ols("y ~ C(t, Treatment(2))", DATA).fit().params)


@pytest.mark.parametrize(
    ("term", "reason"),
    [
        ("k.isin(['2'])", "not of the column's type"),
        ("code.isin([2])", "not of the column's type"),
        ("code.map({2: 1}).fillna(0)", "not of the column's type"),
        ("I(day > 2020)", r"not a date.*\.dt\.year"),
        ("day.between(2019, 2025)", "not a date"),
        ("I(day == 'Easter')", "Easter"),
        ("zoned.isin([pd.Timestamp('2024-01-03')])", "time zone"),
    ],
)
def test_a_constant_that_no_cell_could_equal_is_refused(term, reason):
    data = DATA.assign(code=DATA["k"].astype(str), day=_DAYS, zoned=WRITTEN["zoned"][0])
    with pytest.raises(lf.LinformError, match=reason):
        lf.ols(f"y ~ {term}", data)


def test_a_column_of_numbers_and_text_is_searched_for_either_in_any_batch():
    data = DATA.assign(v=[t or "none" for t in DATA["t"]])
    fit = lf.ols("y ~ v.isin(['none']) + v.isin([1])", data).fit()
    expected = smf.ols("y ~ I(t == 0) + I(t == 1)", DATA).fit().fittedvalues
    assert_allclose([fit.predict(data.iloc[[row]]).iloc[0] for row in range(3)], expected[:3])


def test_the_raw_powers_of_a_matrix_are_not_those_of_its_first_column():
    with pytest.raises(lf.DataError, match="single column"):
        lf.ols("y ~ poly(np.c_[x, t], 2, raw=True)", DATA)
