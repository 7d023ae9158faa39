"""What to write in place of the attributes of statsmodels' results that a ``Fit`` lacks."""

INSTEAD = {
    **{f"HC{n}_se": f'fit.get_robustcov_results("HC{n}").bse' for n in range(4)},
    **{f"cov_HC{n}": f'fit.get_robustcov_results("HC{n}").cov_params()' for n in range(4)},
    "summary2": "fit.summary(), or fit.tidy() for the coefficient table",
    "mse_model": "fit.ess / fit.df_model",
    "mse_total": "(fit.ess + fit.ssr) / (fit.df_model + fit.df_resid)",
    "k_constant": "fit.rank - fit.df_model",
    "normalized_cov_params": "fit.model.fit().cov_params() / fit.scale",
    "wresid": "fit.resid, times the root of the weights if there are any",
    "resid_pearson": "fit.resid / fit.scale**0.5, times the root of the weights if there are any",
    "wald_test": "fit.f_test(...)",
    "wald_test_terms": "lf.anova_lm(fit, typ=3)",
    "compare_lr_test": "fit.compare_f_test(restricted), or 2 * (fit.llf - restricted.llf)",
    "compare_lm_test": "fit.compare_f_test(restricted)",
    "outlier_test": "fit.get_influence().summary_frame(), or fit.check()",
    "remove_data": "fit.save(path) and lf.load(path), which keep no rows",
}
