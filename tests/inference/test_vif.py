from fractions import Fraction

import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.api as sm
from statsmodels.stats.outliers_influence import variance_inflation_factor

import linform as lf


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    x = rng.normal(5, 1, 200)
    return pd.DataFrame(
        {
            "x": x,
            "z": x + rng.normal(size=200),
            "g": np.array(list("abcd"))[np.digitize(x + rng.normal(size=200), [4, 5, 6])],
            "year": rng.integers(1990, 2020, 200),
            "w": rng.integers(0, 4, 200),
            "y": rng.normal(size=200),
        }
    )


def fox_monette(right_side, data, weights=None):
    """The definition, by determinants of the covariance matrix."""
    x = patsy.dmatrix(right_side, data)
    cov = np.cov(np.asarray(x).T, aweights=weights)
    columns, expected = np.arange(len(cov)), {}

    def det(some):
        return np.linalg.det(cov[np.ix_(some, some)])

    for name, span in list(x.design_info.term_name_slices.items())[1:]:
        own = columns[span]
        expected[name] = det(own) * det(np.setdiff1d(columns[1:], own)) / det(columns[1:])
    return expected


@pytest.mark.parametrize("right_side", ["C(shop) + x + z", "g + C(shop) + x * z"])
def test_a_large_factor(data, right_side):
    data = pd.concat([data, data.assign(x=data.z, z=data.w)]).assign(shop=np.arange(400) % 130)
    table = lf.ols(f"y ~ {right_side}", data).fit().vif()
    assert table["vif"].to_dict() == pytest.approx(fox_monette(right_side, data), rel=1e-8)


def test_single_columns_agree_with_statsmodels():
    data = sm.datasets.longley.load_pandas().data
    model = lf.ols("TOTEMP ~ .", data)
    x = np.asarray(model.exog)
    expected = [variance_inflation_factor(x, column) for column in range(1, 7)]
    assert model.fit().vif()["vif"].tolist() == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    "right_side", ["x", "g + x + z", "g * x", "C(g, Sum) + x * z", "x + I(x**2) + bs(z, 4)"]
)
def test_terms_agree_with_the_definition(data, right_side, weights):
    formula = f"y ~ {right_side}"
    model = lf.wls(formula, data, weights=weights) if weights else lf.ols(formula, data)
    table = model.fit().vif()
    expected = fox_monette(right_side, data, data.get(weights))
    assert table["vif"].to_dict() == pytest.approx(expected, rel=1e-8)
    np.testing.assert_allclose(table["se_factor"] ** (2 * table["df"]), table["vif"])


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("0 + g + x + z", "g + x + z"),
        ("poly(year, 5, raw=True) + x", "poly(year, 5) + x"),
        ("0 + cr(x, df=4) + z", "cr(x, df=3, constraints='center') + z"),
    ],
)
def test_the_coding_of_a_term_does_not_matter(data, one, other):
    tables = [lf.ols(f"y ~ {terms}", data).fit().vif().to_numpy() for terms in (one, other)]
    np.testing.assert_allclose(*tables, rtol=1e-10)


def test_powers_of_years_agree_with_exact_fractions(data):
    powers = np.array([[Fraction(int(year)) ** k for year in data["year"]] for k in (1, 2, 3)])
    centred = powers - powers.sum(axis=1, keepdims=True) / len(data)
    (a, b, c), (_, d, e), (_, _, f) = centred @ centred.T
    det = a * (d * f - e * e) - b * (b * f - e * c) + c * (b * e - d * c)
    expected = [a * (d * f - e * e) / det, d * (a * f - c * c) / det, f * (a * d - b * b) / det]
    table = lf.ols("y ~ year + I(year**2) + I(year**3)", data).fit().vif()
    assert table["vif"].tolist() == pytest.approx([float(each) for each in expected], rel=1e-10)


def test_without_an_intercept_it_is_uncentred(data):
    cosine = data.x @ data.z / np.linalg.norm(data.x) / np.linalg.norm(data.z)
    table = lf.ols("y ~ 0 + x + z", data).fit().vif()
    assert table["vif"].tolist() == pytest.approx([1 / (1 - cosine**2)] * 2)


@pytest.mark.filterwarnings("ignore::linform.RankDeficiencyWarning")
def test_aliased_terms_are_infinite(data):
    model = lf.ols("y ~ g + x + twice + z", data.assign(twice=2 * data.x))
    expected = {**fox_monette("g + x + z", data), "twice": np.inf}
    assert model.fit().vif()["vif"].to_dict() == pytest.approx(expected)
    assert model.fit("pinv").vif()["vif"].to_dict() == pytest.approx({**expected, "x": np.inf})


def test_it_needs_no_rows(data, tmp_path):
    fit = lf.ols("y ~ g + x * z", data).fit()
    fit.save(tmp_path / "fit.json")
    pd.testing.assert_frame_equal(lf.load(tmp_path / "fit.json").vif(), fit.vif())
    assert lf.ols("y ~ 1", data).fit().vif().empty
