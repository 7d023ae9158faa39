"""Designs wide enough for the triangular algebra to go by bands."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import linform as lf
from support.solving import quietly

LEVELS = 1100


@pytest.mark.parametrize(("extra", "arrays"), [("", 5), (" + constant_within", 7)])
def test_a_large_factor_gives_the_within_estimate_in_few_arrays(extra, arrays):
    rng = np.random.default_rng(0)
    g = np.arange(5 * LEVELS) % LEVELS
    x, noise = rng.normal(size=(2, len(g)))
    data = pd.DataFrame({"g": g, "x": x, "y": x + np.sin(g) + noise, "constant_within": np.cos(g)})
    model = lf.ols(f"y ~ C(g) + x{extra}", data)
    quietly(lf.ols(f"y ~ C(g) + x{extra}", data[g < 200]), "qr")  # imports would count too
    tracemalloc.start()
    try:
        fit = quietly(model, "qr")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < arrays * 8 * LEVELS**2

    means = data.groupby("g").mean()
    dx, dy = (data[name].to_numpy() - means[name].to_numpy()[g] for name in "xy")
    slope = dx @ dy / (dx @ dx)
    variance = ((dy - slope * dx) ** 2).sum() / (len(g) - LEVELS - 1)
    gaps = (means - means.iloc[0])[1:]
    assert_allclose(fit.params[1 : LEVELS + 1], [*(gaps.y - slope * gaps.x), slope], rtol=1e-8)
    units = [*(2 / 5 + gaps.x**2 / (dx @ dx)), 1 / (dx @ dx)]
    assert_allclose(fit.bse[1 : LEVELS + 1] ** 2, variance * np.array(units), rtol=1e-9)
