"""What stays out of a saved fit."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import linform as lf

DATA = pd.DataFrame({"y": np.random.default_rng(0).normal(size=60), "firm": np.arange(60) // 6})
SALARIES = {firm: 1000.5 + firm**2 for firm in range(10)} | {99: 87654.25}
BY_FIRM = pd.Series(SALARIES)


@pytest.mark.parametrize("name", ["SALARIES", "BY_FIRM", "BY_FIRM.to_dict()", "{**SALARIES}"])
def test_a_lookup_of_the_callers_is_passed_again(name, tmp_path):
    path = tmp_path / "fit.json"
    lf.ols(f"y ~ firm.map({name})", DATA).fit().save(path)
    assert "87654" not in path.read_text()
    with pytest.raises(lf.LinformError, match="Pass it again") as refusal:
        lf.load(path)
    loaded = eval(str(refusal.value).partition("again: ")[2].rstrip("."))
    expected = smf.ols("y ~ firm.map(SALARIES)", DATA).fit().fittedvalues
    assert_allclose(loaded.predict(DATA), expected)
