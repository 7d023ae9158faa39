"""The spline bases against patsy's and R's, which a saved fit's coefficients refer to."""

import numpy as np
import patsy
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import BSpline

import linform as lf
from linform.expressions import splines

KNOTS = np.array([-1.0, -0.4, 0.5, 0.6, 2.0, 3.5, 4.0])


@pytest.mark.parametrize(("origin", "unit"), [(0, 1), (2000, 1), (0, 1e-9), (0, 1e9)])
@pytest.mark.parametrize(
    ("cyclic", "count"), [(False, 3), (False, 7), (True, 2), (True, 3), (True, 4), (True, 7)]
)
def test_cubic_splines_within_and_beyond_their_knots(cyclic, count, origin, unit):
    knots = origin + unit * KNOTS[:count]
    x = np.append(origin + unit * np.linspace(-7.03, 11, 60), knots)
    reference = patsy.cc if cyclic else patsy.cr
    expected = reference(x, knots=knots[1:-1], lower_bound=knots[0], upper_bound=knots[-1])
    found = splines.cubic_basis({"knots": knots.tolist(), "cyclic": cyclic}, x)
    assert_allclose(found, expected, rtol=1e-11, atol=1e-11)


def test_a_natural_spline_on_two_knots_is_a_line():
    found = splines.cubic_basis({"knots": [0, 2], "cyclic": False}, np.array([-2, 1, np.nan, 4]))
    assert_allclose(found, [[2, -1], [0.5, 0.5], [np.nan, np.nan], [-1, 2]])


@pytest.mark.parametrize("n_constraints", [0, 1, 2])
def test_tensor_products(n_constraints):
    rng = np.random.default_rng(0)
    bases = rng.normal(size=(9, 3)), rng.normal(size=9), rng.normal(size=(9, 2))
    constraints = rng.normal(size=(n_constraints, 6)).tolist() or None
    expected = patsy.te(*bases, constraints=constraints)
    assert_allclose(splines.tensor({"constraints": constraints}, *bases), expected, atol=1e-14)


# From R: predict(splines::ns(NS_FITTED, ...), NS_NEW). With df=4 a quantile falls on the bound.
NS_FITTED = np.array([0, 0, 0, 0, 1, 2.5, 3, 4.5, 7, 8, 11, 20])
NS_NEW = np.array([-3, 0.7, 6, 25])
NS_IN_R = {
    "df=1": [[-0.1202675589], [0.0280624304], [0.2405351177], [1.0022296572]],
    "df=2": [
        [-0.3207141535, 0.1721955187],
        [0.0745189245, -0.0398427416],
        [0.4799321679, -0.1716783938],
        [0.0386710756, 1.3819215701],
    ],
    "df=4": [
        [0, 0.9995710042, -2.3519317746, 1.3523607704],
        [0.0419941122, -0.1844068189, 0.4342240781, -0.2496788449],
        [0.6211254466, 0.3076177355, 0.1125822191, -0.0499937668],
        [0, -0.6827956989, 0.4301075269, 1.252688172],
    ],
    "knots=[9, 2]": [
        [0.2469219533, -0.6509760586, 0.4040541054],
        [-0.0559416457, 0.1499943891, -0.0930999657],
        [0.1093045941, 0.5779228088, -0.3411956569],
        [-0.7021772939, 0.4875583204, 1.2146189736],
    ],
    "df=3, include_intercept=True, lower_bound=1, upper_bound=10": [
        [-1.7127804839, 0.8562573364, -0.5053321985],
        [-0.5156570179, 0.6080439091, -0.3588455857],
        [0.4379511501, 0.3662098593, 0.0715992816],
        [-3.1056188392, 0.5393418204, 3.6325195814],
    ],
    "knots=[1, 2, 3, 5, 9]": [
        [0, 0, 0, 0.979286453, -2.3146770706, 1.3353906177],
        [0.0571666667, 0, 0, -0.1911784775, 0.4518764015, -0.2606979239],
        [0, 0.1607142857, 0.7152661064, 0.1086676451, 0.0347713058, -0.0194193431],
        [0, 0, 0, -0.7632093933, 0.4403131115, 1.3228962818],
    ],
}


@pytest.mark.parametrize("settings", NS_IN_R)
def test_ns_has_the_columns_of_r(settings, tmp_path):
    fit = lf.ols(f"y ~ 0 + ns(x, {settings})", {"x": NS_FITTED, "y": np.sin(NS_FITTED)}).fit()
    fit.save(tmp_path / "fit.json")
    expected = NS_IN_R[settings] @ fit.params.to_numpy()
    assert_allclose(lf.load(tmp_path / "fit.json").predict({"x": NS_NEW}), expected, atol=1e-9)
    rise = fit.predict({"x": NS_NEW + 1e-5}) - fit.predict({"x": NS_NEW - 1e-5})
    assert_allclose(fit.slopes("x", at={"x": NS_NEW})["estimate"], rise / 2e-5, rtol=1e-6)


def test_ns_refuses_a_column_whose_quantiles_are_all_on_a_bound():
    with pytest.raises(lf.LinformError, match="falls on a bound"):
        lf.ols("y ~ ns(x, df=2)", {"x": [0, 0, 0, 0, 1, 2], "y": [1, 2, 3, 4, 5, 7]})


@pytest.mark.parametrize("degree", [0, 1, 3, 5])
@pytest.mark.parametrize("knots", [KNOTS, KNOTS + 1e6, [0, 0, 1, 1, 1, 2], [0, 1, 2, 2]])
def test_b_splines_are_scipys_also_where_knots_are_tied(knots, degree):
    x = np.append(np.linspace(knots[0], knots[-1], 30), knots)
    coefficients = np.eye(len(knots) + degree - 1)
    expected = BSpline(np.pad(knots, degree, mode="edge"), coefficients, degree)(x)
    found = splines.b_basis({"knots": knots, "degree": degree, "include_intercept": True}, x)
    assert_allclose(found, expected, rtol=1e-13)


def test_a_lone_number_as_knots_is_refused():
    with pytest.raises(lf.FormulaError, match=r"list of places.*give df"):
        lf.ols("y ~ bs(x, knots=2)", {"x": KNOTS, "y": KNOTS})
