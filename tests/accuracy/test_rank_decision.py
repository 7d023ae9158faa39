"""Rank depends on the rounding of the values involved, and on neither units nor N."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import linform as lf
from support.exact import ExactFit, fractions
from support.solving import quietly


@given(
    seed=st.integers(0, 2**32),
    rows=st.sampled_from([20, 500, 30_000]),
    offset=st.sampled_from([0, 10, 1e4, 1e9]),
    units=st.lists(st.sampled_from([1e-9, 1, 1e3, 1e12]), min_size=3, max_size=3),
    share=st.sampled_from([1, 1e-3, 1e-6]),
    extra=st.sampled_from(["", " + g", " + g + I(fee**2)"]),
)
def test_a_rounded_combination_is_dependent(seed, rows, offset, units, share, extra):
    rng = np.random.default_rng(seed)
    net, fee = (
        offset + rng.lognormal(size=rows),
        share * rng.lognormal(size=rows) * (1 + offset / 1e4),
    )
    data = pd.DataFrame({"total": net + fee, "net": net, "fee": fee}) * units
    data = data.assign(y=rng.normal(size=rows), g=np.resize([*"abcdefghijklmn"], rows))
    with pytest.warns(lf.RankDeficiencyWarning):
        fit = lf.ols(f"y ~ total + net + fee{extra}", data).fit()
    assert list(fit.aliased) == ["fee"]


@given(
    seed=st.integers(0, 2**32),
    rows=st.sampled_from([20, 500, 30_000]),
    unit=st.sampled_from([1e-9, 1, 1e12]),
    gap=st.sampled_from([1e-4, 1e-7, 1e-10, 1e-12]),
)
def test_a_difference_above_the_rounding_is_not(seed, rows, unit, gap):
    rng = np.random.default_rng(seed)
    a, noise, y = rng.normal(size=(3, rows))
    fit = lf.ols("y ~ a + b", {"y": y, "a": a, "b": unit * (a + gap * noise)}).fit()
    assert fit.rank == 3


def test_float32_columns_carry_their_own_rounding():
    a, b, y = np.random.default_rng(0).lognormal(size=(3, 1000)).astype(np.float32)
    with pytest.warns(lf.RankDeficiencyWarning, match=r"total = a \+ b"):
        lf.ols("y ~ a + b + total", {"y": y, "a": a, "b": b, "total": a + b}).fit()


def test_a_column_saved_with_fifteen_digits_is_still_dependent():
    metres, y = np.random.default_rng(0).uniform(10, 14, size=(2, 1000))
    feet = [float(f"{value:.15g}") for value in metres / 0.3048**2]
    with pytest.warns(lf.RankDeficiencyWarning, match=r"feet = 10.7639 \* metres"):
        lf.ols("y ~ metres + feet", {"y": y, "metres": metres, "feet": feet}).fit()


@pytest.mark.parametrize("copies", [1, 300])
@pytest.mark.parametrize("method", ["qr", "pinv", "gd", "lsmr"])
def test_columns_that_depend_on_two_near_copies(method, copies):
    rng = np.random.default_rng(0)
    start, length, x = rng.integers([[1.6e9], [1], [0]], [[1.7e9], [30], [9]], (3, 50))
    y = length + x + rng.normal(size=50)
    data = pd.DataFrame({"start": start, "end": start + length, "length": length, "x": x, "y": y})
    data["due"] = data.end + length
    model = lf.ols("y ~ start + end + length + due + x", pd.concat([data] * copies))
    fit = quietly(model, method)
    columns = [fractions(values) for values in (np.ones(50), start, data.end, x)]
    exact = ExactFit.of(columns, y, copies=copies)
    fitted = (exact.x @ exact.coef).astype(float)
    assert fit.aliased == {"length": {"start": -1, "end": 1}, "due": {"start": -1, "end": 2}}
    np.testing.assert_allclose(fit.fittedvalues[:50], fitted, rtol=1e-6)
    np.testing.assert_allclose(model.exog[:50] @ fit.params.fillna(0), fitted, rtol=1e-6)
    assert fit.bse["x"] == pytest.approx(exact.bse[-1], rel=1e-9)
