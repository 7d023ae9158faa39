import numpy as np
import pandas as pd
import pytest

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
