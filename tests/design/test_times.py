import datetime

import numpy as np
import pandas as pd
import patsy
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import linform as lf

DAYS = pd.DataFrame({"sold": pd.date_range("2020-01-01", periods=60), "y": np.arange(60.0) % 7})


@pytest.mark.parametrize("term", ["sold", "center(sold)", "poly(sold, 2)", "bs(sold, 4)"])
def test_a_date_inside_a_transform_keeps_its_unit(term, tmp_path):
    lf.ols(f"y ~ {term}", DAYS).fit().save(tmp_path / "fit.json")
    fit = lf.load(tmp_path / "fit.json")
    assert "sold is a date, counted in days" in str(fit.summary())
    with pytest.raises(lf.DataError, match="'sold' was fitted as dates, but here it holds numbers"):
        fit.predict({"sold": [2020]})
    assert fit.predict({"sold": [None]}).isna().all()


def test_a_part_of_a_date_is_not_in_days():
    assert "counted in days" not in str(lf.ols("y ~ sold.dt.month", DAYS).fit().summary())


def test_dates_do_not_stand_in_for_numbers():
    fit = lf.ols("y ~ I(sold**2)", DAYS.assign(sold=np.arange(60))).fit()
    with pytest.raises(lf.DataError, match="fitted as numbers, but here it holds dates"):
        fit.predict(DAYS)


def test_dates_as_levels_match_by_value_in_or_out_of_a_categorical():
    plain = DAYS.assign(sold=DAYS["sold"][:3].repeat(20).to_numpy())
    coded = plain.astype({"sold": "category"})
    means = plain.groupby("sold")["y"].transform("mean")
    for fitted, new in [(plain, coded), (coded, plain)]:
        np.testing.assert_allclose(lf.ols("y ~ C(sold)", fitted).fit().predict(new), means)


def test_a_fiscal_period_keeps_its_own_quarter(tmp_path):
    data = DAYS.head(8).assign(sold=pd.period_range("2021Q1", periods=8, freq="Q-MAR"))
    model = lf.ols("y ~ sold.dt.quarter + I((sold - sold.min()).dt.days)", data)
    assert model.exog[:, 1].tolist() == [1, 2, 3, 4] * 2
    assert model.exog[:3, 2].tolist() == [0, 91, 183]  # from 1 April 2020
    model.fit().save(tmp_path / "fit.json")
    assert_allclose(lf.load(tmp_path / "fit.json").predict(data), model.exog @ model.fit().params)
    assert lf.ols("y ~ C(sold)", data).exog_names[1] == "C(sold)[T.Period('2021Q2', 'Q-MAR')]"


@pytest.mark.parametrize("term", ["C(sold)", "C(sold, Treatment(datetime.date(2020, 1, 2)))"])
def test_date_objects_name_their_levels_as_in_patsy(term):
    data = DAYS.assign(sold=[datetime.date(2020, 1, 1 + row % 3) for row in range(60)])
    fit = lf.ols(f"y ~ {term}", data).fit()
    assert list(fit.params.index) == patsy.dmatrix(term, data).design_info.column_names
    stamped = data.assign(sold=pd.to_datetime(data.sold))
    assert_allclose(fit.predict(stamped), data.groupby("sold").y.transform("mean"))


def test_dates_in_arrow_and_parquet_name_their_levels_as_in_memory(tmp_path):
    data = DAYS.assign(sold=[datetime.date(2020, 1, 1 + row % 3) for row in range(60)])
    data.to_parquet(tmp_path / "days.parquet")
    expected = patsy.dmatrix("C(sold)", data).design_info.column_names
    in_arrow = data.astype({"sold": "date32[pyarrow]"})
    for source in (in_arrow, pa.table(in_arrow), tmp_path / "days.parquet"):
        assert lf.ols("y ~ C(sold)", source).exog_names == expected
