"""A caller's function keeps its fitted behaviour on new rows, or they are refused."""

import importlib.util
import pickle
import sys
import threading
import warnings
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.preprocessing import StandardScaler

import linform as lf

X = np.linspace(1, 9, 50)
DATA = pd.DataFrame({"x": X, "y": 2 * X + np.sin(X)})
SCALER = StandardScaler()


def line_at(new, x=X):
    return np.polyval(np.polyfit(x, DATA.y, 1), new)


def scaled(x):
    return SCALER.transform(x.to_numpy()[:, None])


@pytest.mark.parametrize("term", ["scaled(x)", "SCALER.transform(np.c_[x, x][:, :1])"])
def test_a_scaler_that_is_refitted_later(term):
    SCALER.fit(X[:, None])
    fit = lf.ols(f"y ~ {term}", DATA).fit()
    SCALER.fit(100 * X[:, None])
    for copy in (fit, pickle.loads(pickle.dumps(fit))):
        assert_allclose(copy.predict({"x": [4.0]}), line_at(4))


def test_a_dict_that_is_filled_later():
    settings = {}

    def shifted(x):
        return x + settings.get("shift", 0)

    fit = lf.ols("y ~ shifted(x)", DATA).fit()
    settings["shift"] = 5
    assert_allclose(fit.predict({"x": [4.0]}), line_at(4))


def test_a_function_that_cannot_be_copied_is_refused_once_it_changes():
    lock, settings = threading.Lock(), {"shift": 0}

    def shifted(x):
        with lock:
            return x + settings["shift"]

    fit = lf.ols("y ~ shifted(x)", DATA).fit()
    assert_allclose(fit.predict({"x": [4.0]}), line_at(4))
    settings["shift"] = 5
    with pytest.raises(lf.FormulaError, match="changed since the fit"):
        fit.predict({"x": [4.0]})


def test_copying_a_function_leaves_the_callers_class_alone():
    class Shift:
        def __call__(self, x):
            return x + 1

    shift, method = Shift(), Shift.__call__  # noqa: F841
    lf.ols("y ~ shift(x)", DATA)
    assert Shift.__call__ is method


@pytest.mark.parametrize("index", [range(50), range(100, 150)])
def test_a_function_that_reads_the_index(index):
    def drifting(x):
        return x + x.index

    fit = lf.ols("y ~ drifting(x)", DATA.set_axis(index)).fit()
    with pytest.raises(lf.FormulaError, match="the index"):
        fit.predict({"x": [4.0]})


@pytest.mark.filterwarnings("ignore:Parsing dates")
def test_dates_whose_format_pandas_guesses_from_the_first_row():
    days = pd.date_range("2024-01-13", periods=50, freq="MS") + pd.Timedelta(days=19)
    data = DATA.assign(day=days.strftime("%d/%m/%Y"))
    guessed = lf.ols("y ~ pd.to_datetime(day).dt.month", data).fit()
    with pytest.raises(lf.FormulaError, match="other rows"):
        guessed.predict({"day": ["01/06/2024"]})
    stated = lf.ols("y ~ pd.to_datetime(day, format='%d/%m/%Y').dt.month", data).fit()
    assert_allclose(stated.predict({"day": ["01/06/2024"]}), line_at(6, days.month))


@pytest.mark.parametrize("streamed", [False, True])
def test_a_function_meets_real_rows_only(streamed, tmp_path, capsys):
    def noted(x):
        print(*x)
        return x

    DATA.to_parquet(tmp_path / "rows.parquet")
    fit = lf.ols("y ~ noted(x)", tmp_path / "rows.parquet" if streamed else DATA).fit()
    fit.predict({"x": [4.5]})
    fit.save(tmp_path / "fit.json")
    assert set(map(float, capsys.readouterr().out.split())) == {*X, 4.5}


def test_a_function_runs_under_the_callers_warning_filters(capsys):
    def noted(x):
        print(id(warnings.filters))
        return x

    lf.ols("y ~ noted(x)", DATA).fit().predict({"x": [4.0]})
    assert set(capsys.readouterr().out.split()) == {str(id(warnings.filters))}


def test_a_loaded_fit_holds_the_new_rows_against_each_other(tmp_path):
    def imputed(x):
        return x.fillna(x.mean())

    lf.ols("y ~ imputed(x)", DATA).fit().save(tmp_path / "fit.json")
    loaded = lf.load(tmp_path / "fit.json", functions={"imputed": imputed})
    assert_allclose(loaded.predict({"x": [4.0, 5.0]}), line_at([4, 5]))
    with pytest.raises(lf.FormulaError, match="other rows"):
        loaded.predict({"x": [4.0, np.nan]})


def test_partitions_that_a_function_treats_differently(tmp_path):
    def as_share(x):
        return x / 100 if x.max() > 1 else x

    DATA.assign(x=X / 10).to_parquet(tmp_path / "0.parquet")
    DATA.assign(x=X + 1).to_parquet(tmp_path / "1.parquet")
    with pytest.raises(lf.FormulaError, match="read in pieces"):
        lf.ols("y ~ as_share(x)", tmp_path)


def test_a_table_that_a_function_in_another_file_reads(tmp_path):
    path = tmp_path / "prices.py"
    path.write_text("RATES = {}\ndef priced(x):\n    return x * x.map(RATES).fillna(1)\n")
    spec = importlib.util.spec_from_file_location("prices", path)
    prices = importlib.util.module_from_spec(spec)
    with mock.patch.dict(sys.modules, prices=prices):
        spec.loader.exec_module(prices)
        fit = lf.ols("y ~ prices.priced(x)", DATA).fit()
        prices.RATES[4.0] = 100
        assert_allclose(fit.predict({"x": [4.0]}), line_at(4))


def test_the_slope_of_a_function_of_a_float32_column():
    def cubed(x):
        return x**3

    data = DATA.astype({"x": np.float32})
    x = data["x"].to_numpy(np.float64)
    expected = np.polyfit(x**3, data["y"], 1)[0] * np.mean(3 * x**2)
    assert_allclose(lf.ols("y ~ cubed(x)", data).fit().slopes("x").iloc[0, 0], expected)
