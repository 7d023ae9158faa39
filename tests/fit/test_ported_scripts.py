"""Scripts as they are written for statsmodels, run with both libraries and compared.

A script takes ``smf``, the module that it imports, and ``own``. That stands for
``.to_statsmodels()``, and is used only where a fit is handed to a function of statsmodels'. The
script yields what it would print. The data sets are those that statsmodels ships.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api
from patsy import Diff, Helmert, Poly, Sum, Treatment  # noqa: F401 - the formulas name them
from statsmodels.iolib.summary2 import summary_col
from statsmodels.sandbox.regression.predstd import wls_prediction_std
from statsmodels.stats import diagnostic, outliers_influence, stattools

import linform as lf

SCRIPTS = []


def script(function):
    SCRIPTS.append(function)
    return function


def dataset(name):
    return getattr(sm.datasets, name).load_pandas().data


def states():
    data = dataset("statecrime").rename_axis(None)
    return data.assign(region=pd.cut(data.urban, 3, labels=["rural", "mixed", "urban"]))


def curve():
    rng = np.random.default_rng(0)
    x = np.linspace(0, 20, 50)
    spread = np.where(x > 12, 1.5, 0.5)
    y = 5 + x / 2 + np.sin(x) / 2 - (x - 5) ** 2 / 50 + spread * rng.normal(size=50)
    return pd.DataFrame({"x": x, "y": y, "spread": spread})


def drawn(figure):
    """The coordinates of every line and dot."""
    for axes in figure.axes:
        yield from (line.get_xydata() for line in axes.lines)
        yield from (np.asarray(dots.get_offsets()) for dots in axes.collections)


@script
def first_regression(smf, own):
    fit = smf.ols(formula="foodexp ~ income", data=dataset("engel")).fit()
    assert "income" in str(fit.summary(alpha=0.1))
    yield from (fit.params, fit.bse, fit.tvalues, fit.pvalues, fit.conf_int(), fit.resid)
    yield fit.rsquared, fit.rsquared_adj, fit.fvalue, fit.f_pvalue, fit.nobs, fit.mse_resid
    yield fit.predict()


@script
def formula_operators(smf, own):
    for right in ("poverty * white", "poverty:white - 1", "(poverty + white + single) ** 2"):
        yield smf.ols(f"murder ~ {right}", data=states()).fit().params


@script
def functions_in_a_formula(smf, own):
    def log_plus_one(values):
        return np.log(values) + 1

    formula = "np.sqrt(murder) ~ log_plus_one(poverty) + standardize(white) + I(single > 25)"
    fit = smf.ols(formula, data=states()).fit()
    yield fit.params
    yield fit.predict(states().tail())


@script
def contrast_codings(smf, own):
    voters = dataset("anes96")
    for coding in ("Treatment(reference=3.0)", "Sum", "Diff", "Helmert", "Poly"):
        fit = smf.ols(f"selfLR ~ C(educ, {coding})", data=voters).fit()
        yield from (fit.params, fit.bse)


@script
def prediction_out_of_sample(smf, own):
    fit = smf.ols("y ~ x + np.sin(x) + I((x - 5) ** 2)", data=curve()).fit()
    yield fit.predict(exog=pd.DataFrame({"x": np.linspace(20.5, 25, 10)}))
    yield fit.get_prediction(pd.DataFrame({"x": [21, 22]})).summary_frame(alpha=0.1)
    yield fit.get_prediction().summary_frame()["obs_ci_upper"]


@script
def prediction_bands_the_old_way(smf, own):
    fit = smf.ols("y ~ x", data=curve()).fit()
    yield wls_prediction_std(own(fit))
    yield outliers_influence.summary_table(own(fit), alpha=0.05)[1]


@script
def known_weights(smf, own):
    data = curve()
    weighted = smf.wls("y ~ x", data=data, weights=1 / data.spread**2).fit()
    plain = smf.wls("y ~ x", data=data).fit()
    yield from (weighted.bse, weighted.model.weights, weighted.cov_params(), plain.bse)
    yield from (plain.HC0_se, plain.HC1_se, plain.HC2_se, plain.HC3_se, weighted.HC3_se)
    yield weighted.get_prediction().conf_int(obs=True, alpha=0.2)


@script
def weights_from_the_residuals(smf, own):
    data = dataset("engel")
    first = smf.ols("foodexp ~ income", data).fit()
    data["spread"], data["fitted"] = first.resid.abs(), first.fittedvalues
    spread = smf.ols("spread ~ fitted - 1", data).fit().fittedvalues
    second = smf.wls("foodexp ~ income", data, weights=spread**-2).fit(method="pinv")
    yield second.params
    yield second.llf, second.fvalue, second.df_resid, second.scale, second.rsquared


@script
def two_way_anova(smf, own):
    voters = dataset("anes96")
    fit = smf.ols("selfLR ~ C(vote, Sum) * C(educ, Sum)", data=voters).fit()
    for kind in (1, 2, 3):
        yield sm.stats.anova_lm(own(fit), typ=kind)
    yield sm.stats.anova_lm(own(fit), typ=2, robust="hc3")


@script
def analysis_of_covariance(smf, own):
    parallel = smf.ols("murder ~ poverty + region", states()).fit()
    separate = smf.ols("murder ~ poverty * region", states()).fit()
    yield sm.stats.anova_lm(own(parallel), own(separate))
    yield separate.compare_f_test(parallel)


@script
def linear_hypotheses(smf, own):
    fit = smf.ols("STACKLOSS ~ AIRFLOW + WATERTEMP + ACIDCONC", dataset("stackloss")).fit()
    yield float(fit.f_test("(AIRFLOW = WATERTEMP), (ACIDCONC = 0)").pvalue)
    yield float(fit.f_test(np.eye(4)[2:]).fvalue)
    yield fit.t_test("AIRFLOW = 0.5").summary_frame()
    for use_f in (None, False):
        test = fit.wald_test("WATERTEMP = 1, ACIDCONC = 0", use_f=use_f, scalar=True)
        yield test.statistic, float(test.pvalue), test.df_denom


@script
def residual_diagnostics(smf, own):
    fit = smf.ols("murder ~ poverty + np.log(single)", states()).fit()
    yield stattools.durbin_watson(fit.resid), *stattools.jarque_bera(fit.resid)
    yield tuple(stattools.omni_normtest(fit.resid))
    yield tuple(diagnostic.het_breuschpagan(fit.resid, fit.model.exog))
    yield tuple(diagnostic.het_white(fit.resid, fit.model.exog))
    yield np.linalg.cond(fit.model.exog), fit.condition_number


@script
def specification_tests(smf, own):
    fit = smf.ols("foodexp ~ income", dataset("engel")).fit()
    yield tuple(diagnostic.linear_rainbow(own(fit)))
    yield tuple(diagnostic.linear_harvey_collier(own(fit)))
    yield float(diagnostic.linear_reset(own(fit), power=2, use_f=True).pvalue)


@script
def influence_and_outliers(smf, own):
    data = states()
    fit = smf.ols("murder ~ poverty + single + region", data).fit()
    influence = fit.get_influence()
    yield influence.summary_frame()
    yield outliers_influence.OLSInfluence(own(fit)).dfbetas
    yield fit.outlier_test()
    yield fit.outlier_test("fdr_bh", order=True, cutoff=0.9)
    typical = np.asarray(influence.cooks_distance[0]) < 4 / fit.nobs
    yield smf.ols(fit.model.formula, data=data, subset=typical).fit().params


@script
def collinearity(smf, own):
    model = smf.ols("TOTEMP ~ GNPDEFL + UNEMP + ARMED + POP", dataset("longley"))
    yield [outliers_influence.variance_inflation_factor(model.exog, i) for i in range(1, 5)]
    yield pd.Series(model.exog.mean(axis=0), model.exog_names)


@script
def regression_plots(smf, own):
    fit = smf.ols("murder ~ poverty + single", states()).fit()
    yield from drawn(sm.graphics.influence_plot(own(fit), criterion="cooks"))
    yield from drawn(sm.graphics.plot_fit(own(fit), "poverty"))
    yield from drawn(sm.graphics.plot_ccpr(own(fit), "single"))
    yield from drawn(sm.graphics.plot_partregress_grid(own(fit)))
    yield from drawn(sm.qqplot(fit.resid, line="s"))
    plt.close("all")


@script
def robust_errors(smf, own):
    model = smf.ols("murder ~ poverty + region", states())
    yield model.fit(cov_type="HC1").bse
    yield model.fit(cov_type="HC3", use_t=True).conf_int()
    yield model.fit().get_robustcov_results(cov_type="HC2").pvalues
    yield sm.stats.sandwich_covariance.cov_white_simple(own(model.fit()))


@script
def panel_with_dummies(smf, own):
    firms = dataset("grunfeld")
    model = smf.ols("invest ~ value + capital + C(firm)", data=firms)
    fit = model.fit(cov_type="cluster", cov_kwds={"groups": firms.year.astype(int)}, use_t=True)
    yield pd.DataFrame({"coef": fit.params, "se": fit.bse, "p": fit.pvalues})


@script
def difference_in_differences(smf, own):
    firms = dataset("grunfeld")
    firms["treated"], firms["after"] = firms.firm.str.startswith("General"), firms.year > 1945
    fit = smf.ols("np.log(invest) ~ treated * after", data=firms).fit(cov_type="HC1")
    effect = "treated[T.True]:after[T.True]"
    yield fit.params[effect], fit.bse[effect]


@script
def time_series_with_lags(smf, own):
    growth = np.log(dataset("macrodata")[["realinv", "realgdp"]]).diff()
    growth["lagged"] = growth.realgdp.shift()
    model = smf.ols("realinv ~ realgdp + lagged", data=growth, missing="drop")
    fit = model.fit(cov_type="HAC", cov_kwds={"maxlags": 4})
    yield from (fit.bse, fit.fittedvalues, diagnostic.acorr_ljungbox(fit.resid, lags=[4]))
    yield sm.stats.sandwich_covariance.cov_hac(own(fit), nlags=2)


@script
def splines(smf, own):
    for term in ("bs(x, df=6)", "bs(x, knots=(5, 10), degree=1)", "cr(x, df=4) - 1"):
        fit = smf.ols(f"y ~ {term}", curve()).fit()
        yield from (fit.params, fit.predict(pd.DataFrame({"x": [1.5, 17]})))


@script
def forward_selection(smf, own):
    data, chosen = states(), ["1"]
    for _ in range(3):
        others = [name for name in ("hs_grad", "poverty", "single", "white") if name not in chosen]
        fits = {
            name: smf.ols(f"murder ~ {' + '.join([*chosen, name])}", data).fit() for name in others
        }
        chosen.append(min(fits, key=lambda name: fits[name].aic))
        yield pd.Series({name: fit.bic for name, fit in fits.items()})


@script
def training_and_test_rows(smf, own):
    firms = dataset("grunfeld")
    train, test = firms[firms.year < 1951], firms[firms.year >= 1951]
    fit = smf.ols("np.log(invest) ~ np.log(value) + I(capital / 1000) + firm", data=train).fit()
    yield np.sqrt(((np.log(test.invest) - fit.predict(test)) ** 2).mean())


@script
def one_regression_for_each_group(smf, own):
    firms = dataset("grunfeld").groupby("firm")[["invest", "value"]]
    yield firms.apply(lambda firm: smf.ols("invest ~ value", firm).fit().params)


@script
def tables_for_a_paper(smf, own):
    fits = [
        smf.ols(f"murder ~ {right}", states()).fit() for right in ("poverty", "poverty + white")
    ]
    yield summary_col([own(fit) for fit in fits], stars=True).as_text()
    summary = fits[1].summary()
    assert len(summary.tables) == 3
    assert "white" in str(summary.tables[1])
    assert "<table" in summary.tables[1].as_html()
    yield " ".join(f"{row[0]} {float(row[3]):.0f}" for row in summary.tables[1].data[1:])


# statsmodels' own functions announce changes to come, with either library's fit.
@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("run", SCRIPTS)
def test_a_script_gives_the_same_results(run):
    theirs = list(run(statsmodels.formula.api, lambda fit: fit))
    assert theirs
    for found, expected in zip(run(lf, lf.Fit.to_statsmodels), theirs, strict=True):
        if isinstance(expected, pd.DataFrame):
            pd.testing.assert_frame_equal(found, expected, rtol=1e-7, check_frame_type=False)
        elif isinstance(expected, pd.Series):
            pd.testing.assert_series_equal(found, expected, rtol=1e-7)
        elif isinstance(expected, str):
            assert found == expected
        else:
            np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-12)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    "function",
    [
        sm.stats.anova_lm,
        sm.graphics.influence_plot,
        outliers_influence.summary_table,
        sm.stats.sandwich_covariance.cov_white_simple,
    ],
)
def test_a_function_of_statsmodels_that_fails_on_a_fit_names_the_remedy(function):
    fit = lf.ols("murder ~ poverty", states()).fit()
    with pytest.raises(AttributeError, match=r"fit\.to_statsmodels\(\)"):
        function(fit)
    function(fit.to_statsmodels())


def test_an_attribute_that_only_statsmodels_has_names_its_replacement(houses):
    fit = lf.ols("price ~ size", houses).fit()
    with pytest.raises(AttributeError, match=r'get_robustcov_results\("HC3"\)\.cov_params'):
        _ = fit.cov_HC3
    with pytest.raises(AttributeError, match="rsquare"):
        _ = fit.rsquare
    with pytest.raises(AttributeError, match=r"model\.fit\(\)\.summary"):
        fit.model.summary()
    with pytest.raises(AttributeError, match=r"fit\.tidy\(\)"):
        fit.summary().as_csv()
    with pytest.raises(AttributeError, match=r"Use as_latex\(\)"):
        lf.table([fit]).to_latex()


def test_rows_without_weight_are_not_counted_among_the_outlier_tests(houses):
    found = lf.wls("price ~ size", houses, weights=1.0 * (houses.index >= 7)).fit().outlier_test()
    expected = statsmodels.formula.api.ols("price ~ size", houses[7:]).fit().outlier_test()
    pd.testing.assert_frame_equal(found, expected.reindex(houses.index))


def test_new_rows_are_passed_once(houses):
    with pytest.raises(lf.LinformError, match="once"):
        lf.ols("price ~ size", houses).fit().predict(houses, exog=houses)
