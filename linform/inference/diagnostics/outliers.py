"""Tests whether each row is an outlier, allowing for the number of rows tested."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtr
from statsmodels.stats.multitest import multipletests, multitest_alias

from linform.data.changes import compared_once
from linform.errors import LinformError, check_choice
from linform.inference.covariance.covariance import check_alpha
from linform.inference.diagnostics.influence import Influence
from linform.inference.estimate import Estimate


@compared_once()
def outlier_test(
    estimate: Estimate, method: str, alpha: float, labels: Any, order: bool, cutoff: float | None
) -> pd.DataFrame:
    """An externally studentised residual follows Student's t on df_resid - 1 degrees of freedom.

    A row that has none, for a weight of 0 or a leverage of 1, is not counted among the tests.
    """
    check_choice("method", method, multitest_alias)
    check_alpha(alpha)
    residuals = np.asarray(Influence(estimate).resid_studentized_external)
    index = estimate.rows.index() if labels is None else pd.Index(labels)
    if len(index) != len(residuals):
        raise LinformError(
            f"labels must have one entry for each of the {len(residuals):,} rows used."
        )
    p = 2 * stdtr(estimate.df_resid - 1, -np.abs(residuals))
    adjusted, is_tested = p.copy(), ~np.isnan(p)
    if is_tested.any():
        # These two adjust each p-value alone, so they are spared the sorting.
        is_sorted = multitest_alias[method] in ("b", "s")
        adjusted[is_tested] = multipletests(p[is_tested], alpha, method, is_sorted=is_sorted)[1]
    table = pd.DataFrame(
        {"student_resid": residuals, "unadj_p": p, f"{method}(p)": adjusted}, index
    )
    if order:
        table = table.sort_values("student_resid", ascending=False, key=np.abs)
    return table if cutoff is None else table[table[f"{method}(p)"] < cutoff]
