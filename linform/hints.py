"""For scripts written for statsmodels: what to use in place of the names that linform lacks."""

from typing import Any

from linform.errors import LinformError

_FIT = {
    **{f"cov_HC{n}": f'fit.get_robustcov_results("HC{n}").cov_params()' for n in range(4)},
    "summary2": "fit.summary(), or fit.tidy() for the coefficient table",
    "mse_model": "fit.ess / fit.df_model",
    "mse_total": "(fit.ess + fit.ssr) / (fit.df_model + fit.df_resid)",
    "uncentered_tss": "(fit.model.endog**2).sum(), with the weights if there are any",
    "info_criteria": "fit.aic or fit.bic",
    "k_constant": "fit.rank - fit.df_model",
    "normalized_cov_params": "fit.model.fit().cov_params() / fit.scale",
    "wresid": "fit.resid, times the root of the weights if there are any",
    "resid_pearson": "fit.resid / fit.scale**0.5, times the root of the weights if there are any",
    "wald_test_terms": "lf.anova_lm(fit, typ=3)",
    "compare_lr_test": "fit.compare_f_test(restricted), or 2 * (fit.llf - restricted.llf)",
    "compare_lm_test": "fit.compare_f_test(restricted)",
    "remove_data": "fit.save(path) and lf.load(path), which keep no rows",
}
_MODEL = {
    **{name: f"model.fit().{name}" for name in ("params", "nobs", "df_model", "df_resid", "rank")},
    **{name: f"model.fit().{name}(...)" for name in ("summary", "predict")},
    "fit_regularized": "model.fit(lf.Ridge(alpha)) or model.fit(lf.Lasso(alpha))",
    "data": "model.exog, model.endog or model.fit().augment()",
}
_REPORT = {
    **dict.fromkeys(["as_csv", "to_csv"], "fit.tidy().to_csv(), or to_excel(path)"),
    **{f"to_{form}": f"as_{form}()" for form in ("html", "latex", "markdown")},
}
_INSTEAD = {"Fit": _FIT, "Model": _MODEL, "Report": _REPORT}
_CONVERT = "fit.to_statsmodels() gives statsmodels' own results, for its attributes and functions."


def missing_attribute(instance: Any, owner: str, name: str) -> Any:
    """The ``__getattr__`` of a class that stands where a script expects one of statsmodels'."""
    if hasattr(type(instance), name):
        # The error came from inside a property, and is raised again.
        return object.__getattribute__(instance, name)
    instead = _INSTEAD[owner].get(name)
    advice = _CONVERT if instead is None else f"Use {instead}. {_CONVERT}"
    raise AttributeError(f"A linform {owner} has no {name}. {advice}", name=name, obj=instance)


def new_or_exog(new: Any, exog: Any) -> Any:
    if new is not None and exog is not None:
        raise LinformError("Pass the new rows once: exog is statsmodels' keyword for new.")
    return exog if new is None else new
