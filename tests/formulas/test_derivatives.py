"""Each function's derivative, against differences of the function itself."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import linform as lf
from linform.expressions.derivatives import PARTIALS, RESCALINGS, STEPS
from linform.expressions.functions import PURE, SEQUENCES
from linform.expressions.transforms import STATISTICS, TRANSFORMS

UFUNCS = [name for name in PARTIALS | RESCALINGS if isinstance(getattr(np, name, None), np.ufunc)]


def test_every_function_has_one_rule():
    assert sorted([*PARTIALS, *RESCALINGS, *STEPS, *SEQUENCES, "column"]) == sorted(PURE)
    for name in TRANSFORMS.keys() - STATISTICS:
        assert TRANSFORMS[name].derivative or TRANSFORMS[name].is_step({}), name


@pytest.mark.parametrize("name", UFUNCS)
def test_numpys_functions(name):
    function, step = getattr(np, name), 1e-6
    args = np.array([[0.31, 0.82, 0.57], [0.45, 0.35, 0.13]])[: function.nin] + (name == "arccosh")
    partials = PARTIALS[name](*args) if name in PARTIALS else [RESCALINGS[name]]
    for found, unit in zip(partials, np.eye(function.nin)[:, :, None], strict=True):
        rise = function(*(args + step * unit)) - function(*(args - step * unit))
        assert_allclose(rise / (2 * step), found, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize(
    "terms",
    [
        "x.clip(upper=z)",
        "z.clip(upper=x)",
        "z.clip(x, 4)",
        "np.clip(x, None, 5)",
        "x.clip(7, 3)",
        "np.interp(x, xp=[2, 5, 8], fp=[0, 1, 4], left=0)",
        "x.replace(-9, 0) + np.nan_to_num(np.log(x - 3))",
        "np.log(x - 3).fillna(value=x)",
        "np.fmax(np.log(x - 3), x / 9)",
        "poly(x, z, degree=2, raw=True)[:, 3]",
        "standardize(cr(x, df=3))[:, 0]",
        "I(cr(z, df=3) + x)[:, 1]",
        "0 + I(cr(x, df=3) * z)",
        "0 + te(cr(x, df=3), x, cc(z, df=3))",
        "0 + cr(x, df=2)",
        "0 + cc(x, df=1)",
        "0 + cc(x, df=2)",
    ],
)
def test_the_slope_is_that_of_the_predictions(terms):
    rng, step = np.random.default_rng(0), 1e-6
    x, z = rng.uniform(1, 9, 80), rng.normal(3, 1, 80)
    frame = pd.DataFrame({"x": x, "z": z, "y": np.sin(x) + z})
    fit = lf.ols(f"y ~ {terms}", frame).fit()
    rise = fit.predict(frame.assign(x=x + step)) - fit.predict(frame.assign(x=x - step))
    assert_allclose(fit.slopes("x").estimate, rise.mean() / (2 * step), rtol=1e-6)


@pytest.mark.parametrize("term", ["x.clip(lower=4)", "np.interp(x, [4, 9], [0, 5])"])
def test_a_corner_has_the_mean_of_its_two_slopes(term):
    x = np.arange(9.0)
    fit = lf.ols(f"y ~ {term}", {"x": x, "y": 2 * np.maximum(x, 4)}).fit()
    assert_allclose(fit.slopes("x", at={"x": [0, 4, 8]}).estimate, [0, 1, 2])
