"""Rows in many groups, and what a separate fit to each group says."""

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

GLANCE = [
    *("nobs", "df_model", "df_resid", "ssr", "scale", "rsquared", "rsquared_adj"),
    *("fvalue", "f_pvalue", "llf", "aic", "bic"),
]


def panel(n_groups=12, size=40, seed=0, levels=3):
    """Shuffled rows, in which every group has every level of ``f``."""
    rng, n = np.random.default_rng(seed), n_groups * size
    g, place = np.divmod(np.arange(n), size)
    x, z = rng.normal(size=(2, n))
    data = pd.DataFrame({"g": g, "x": x, "z": z + 5, "w": rng.uniform(0.2, 3, n)})
    data["f"] = [f"level {code:02}" for code in place % levels]
    data["firm"] = place % 7
    data["y"] = g + (1 + g / 5) * x - z + place % levels + rng.normal(size=n)
    return data.take(rng.permutation(n))


def assert_matches_statsmodels(fits, formula, data, by="g", weights=None, **options):
    tidy, glance = fits.tidy(), fits.glance()
    groups = data.groupby(by)
    assert list(fits) == [group for group, _ in groups]
    for number, (_, rows) in enumerate(groups):
        model = smf.wls(formula, rows, weights=rows[weights] if weights else 1.0)
        expected = model.fit(**{"use_t": True, **options})
        size = len(expected.params)
        table = tidy.iloc[number * size : (number + 1) * size, -6:]
        assert list(table.index) == list(expected.params.index)
        columns = expected.params, expected.bse, expected.tvalues, expected.pvalues
        assert_allclose(table, np.column_stack([*columns, expected.conf_int()]), rtol=1e-8)
        statistics = [np.squeeze(getattr(expected, name)) for name in GLANCE]
        assert_allclose(glance[GLANCE].iloc[number], statistics, rtol=1e-8)
