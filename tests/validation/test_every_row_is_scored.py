"""Rows that their training rows leave open, splitters, weights and scales, against plain refits."""

import warnings

import numpy as np
import pandas as pd
import patsy
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from sklearn import model_selection

import linform as lf
from linform import limits
from linform.linalg import dummy_regression
from linform.validation.training import Refits
from support.absorbed import jobs, without_singletons
from support.panels import panel
from support.partitions import as_parquet, cut

quiet = pytest.mark.filterwarnings("ignore::linform.LinformWarning")


def by_label(labels):
    labels = np.asarray(labels)
    return [(np.flatnonzero(labels != own), np.flatnonzero(labels == own)) for own in set(labels)]


def shortest(x, y, w):
    """The intercept and slopes of the shortest solution on standardised columns."""
    means = w @ x[:, 1:] / w.sum()
    deviations = np.where(np.ptp(x[:, 1:], axis=0) > 0, x[:, 1:] - means, 0)
    scales = np.sqrt(w @ deviations**2)
    scales[scales == 0] = 1
    root, level = np.sqrt(w), w @ y / w.sum()
    slopes = np.linalg.lstsq(root[:, None] * deviations / scales, root * (y - level), 1e-11)[0]
    return np.append(level - means @ (slopes / scales), slopes / scales)


def expected_errors(formula, data, splits, factor="f", weights=None, logged=False):
    """e_out and its standard error. An unseen level is set to each training row's in turn."""
    y, x = patsy.dmatrices(formula, data)
    info, y, x = x.design_info, np.ravel(y), np.asarray(x)
    w, levels = np.ones(len(y)) if weights is None else data[weights].to_numpy(), data[factor]
    sums = []
    for train, held in splits:
        train = train[w[train] > 0]
        coef, new = shortest(x[train], y[train], w[train]), x[held].copy()
        for place in np.flatnonzero(~levels.iloc[held].isin(levels.iloc[train])):
            copies = data.iloc[[held[place]] * len(train)].assign(**{factor: levels.array[train]})
            new[place] = w[train] @ patsy.dmatrix(info, copies) / w[train].sum()
        errors = y[held] - new @ coef
        if logged:
            smearing = np.average(np.exp(y[train] - x[train] @ coef), weights=w[train])
            errors = np.exp(y[held]) - smearing * np.exp(new @ coef)
        sums.append((w[held] @ errors**2, w[held].sum()))
    squared, total = np.array([each for each in sums if each[1]]).T
    e_out, k = squared.sum() / total.sum(), len(total)
    return e_out, np.sqrt(k / (k - 1) * ((squared - total * e_out) ** 2).sum()) / total.sum()


@pytest.fixture
def refits(monkeypatch):
    """The folds that were fitted afresh."""
    codes, errors = [], Refits.errors

    def recording(self, chosen):
        codes.extend(chosen)
        return errors(self, chosen)

    monkeypatch.setattr(Refits, "errors", recording)
    return codes


@pytest.mark.parametrize("rare", ["a rare reference", "rare"])
@pytest.mark.parametrize(
    ("folds", "method"), [("g", "qr"), ("g", "normal"), ("g", "gd"), ("loo", "qr")]
)
def test_a_rare_level_is_averaged_and_counted(rare, folds, method):
    data = panel(4, 15)
    data.loc[7, "f"] = rare
    with pytest.warns(lf.RankDeficiencyWarning, match=r"1 row for 'y ~ x \+ f' \(index 7\)"):
        table = lf.cross_validate(["y ~ x", "y ~ x + f"], data, folds, method=method)
    splits = by_label(data["g"] if folds == "g" else data.index)
    for formula, found in table.iterrows():
        expected = expected_errors(formula, data, splits)
        assert_allclose(found.iloc[1:], expected, rtol=1e-5 if method == "gd" else 1e-9)


@quiet
@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    "formula",
    ["y ~ x + C(g)", "y ~ x * C(g, Sum)", "y ~ x + trait + C(g)", "y ~ x + f + C(g) + spike"],
)
@pytest.mark.parametrize("ids", [4, 14])
def test_a_fold_for_each_level(formula, ids, weights, refits):
    data = panel(ids, 6).query("index % 11 > 0")
    data = data.assign(trait=1e3 * np.sin(data["g"]), spike=data["z"] * (data["g"] == 2))
    data.loc[data.index[0], "w"] = 0
    found = lf.cross_validate(formula, data, folds="g", weights=weights)
    expected = expected_errors(formula, data, by_label(data["g"]), "g", weights)
    assert_allclose(found.iloc[0, 1:], expected, rtol=1e-8)
    assert len(refits) == (4 if ids == 4 else 0)


@quiet
@pytest.mark.parametrize(("ids", "rows"), [(200, 5), (80, 100), (20, 2000)])
def test_many_levels_need_no_refit_however_many_rows_each_has(ids, rows, refits):
    data = panel(ids, rows)
    found = lf.cross_validate("y ~ x + C(g)", data, folds="g")
    within = data[["x", "y"]] - data.groupby("g")[["x", "y"]].transform("mean")
    squares = []
    for train, held in by_label(data["g"]):
        (x, y), rest, own = within.iloc[train].to_numpy().T, data.iloc[train], data.iloc[held]
        slope = x @ y / (x @ x)
        squares += list((own.y - rest.y.mean() - slope * (own.x - rest.x.mean())) ** 2)
    assert_allclose(found["e_out"], np.mean(squares), rtol=1e-9)
    assert not refits


@quiet
@pytest.mark.parametrize("formula", ["y ~ x + C(g) + C(firm)", "y ~ x * C(g)", "y ~ C(g) * f"])
@pytest.mark.parametrize("layout", ["some levels", "half a level", "across levels"])
def test_folds_of_unequal_sizes_that_hold_or_cross_the_levels(formula, layout, refits):
    data = panel(24, 18).sample(frac=0.9, random_state=0).reset_index(drop=True)
    data["fold"] = {
        "some levels": data["g"] % 15,
        "half a level": 2 * data["g"] + (data["g"] > 8) * (data.index % 2),
        "across levels": np.where(data["g"] < 3, data["g"], data.index % 30),
    }[layout]
    data["y"] = np.exp(data["y"] / 9)
    formula = formula.replace("y ~", "np.log(y) ~")
    found = lf.cross_validate(formula, data, "fold", weights="w", scale="response")
    expected = expected_errors(formula, data, by_label(data["fold"]), "g", "w", logged=True)
    assert_allclose(found.iloc[0, 1:], expected, rtol=1e-8)
    assert len(refits) < 5


def test_the_warning_counts_the_rows_of_all_deleted_folds():
    data = panel(30, 8).sort_values("g", ignore_index=True).query("index % 7 > 0")
    with pytest.warns(lf.RankDeficiencyWarning, match=rf"{len(data)} rows for .*\(index 1, 2, 3"):
        lf.cross_validate("y ~ x + C(g)", data, folds="g")


@quiet
def test_a_wild_value_is_not_taken_for_an_open_direction():
    data = panel(12, 6)
    data.loc[3, "x"] = 1e7
    found = lf.cross_validate("y ~ x + C(g)", data, folds="g")
    expected = expected_errors("y ~ x + C(g)", data, by_label(data["g"]), "g")
    assert_allclose(found.iloc[0, 1:], expected, rtol=1e-7)


@quiet
@pytest.mark.parametrize("folds", ["loo", "firm"])
@pytest.mark.parametrize("method", ["qr", "pinv"])
def test_more_columns_than_rows(folds, method):
    data = panel(1, 14)
    wide = np.random.default_rng(0).normal(size=(14, 20)) * np.logspace(-2, 2, 20)
    data[[f"v{j}" for j in range(20)]] = wide
    formula = "y ~ " + " + ".join(f"v{j}" for j in range(20))
    splits = by_label(data.index if folds == "loo" else data[folds])
    found = lf.cross_validate(formula, data, folds, method=method)
    assert_allclose(found.iloc[0, 1:], expected_errors(formula, data, splits), rtol=1e-8)


def test_a_rare_level_in_a_design_too_wide_to_factor(monkeypatch):
    data = panel(4, 60, levels=15)
    data.loc[7, "f"] = "rare"
    monkeypatch.setattr(limits, "DIRECT_COLUMNS", 5)
    with pytest.warns(lf.RankDeficiencyWarning, match="1 row for"):
        table = lf.cross_validate("y ~ x + f", data, "g", method="lsmr")
    expected = expected_errors("y ~ x + f", data, by_label(data["g"]))
    assert_allclose(table.iloc[0, 1:], expected, rtol=1e-5)
    with pytest.raises(lf.LinformError, match="lsmr"):
        lf.cross_validate("y ~ x + f", data)


@quiet
def test_each_formula_and_method_stands_alone():
    data = panel(4, 15)
    data.loc[7, "f"] = "rare"
    formulas, methods = ["y ~ x", "y ~ x + f"], ["qr", "ridge", lf.Ridge(1e-9)]
    table = lf.cross_validate(formulas, data, method=methods)
    assert table.index.names == ["formula", "method"]
    assert list(table.loc["y ~ x"].index) == ["qr", "ridge", "ridge (alpha=1e-09)"]
    alone = [lf.cross_validate(each, data, method=one) for each in formulas for one in methods]
    assert_allclose(table, pd.concat(alone))
    assert_allclose(table.iloc[3], table.iloc[5], rtol=1e-7)  # ridge averages the level too


@pytest.mark.parametrize(
    "splitter",
    [
        model_selection.KFold(4, shuffle=True, random_state=0),
        model_selection.TimeSeriesSplit(3, gap=2),
        model_selection.ShuffleSplit(3, test_size=0.3, random_state=0),
        model_selection.RepeatedKFold(n_splits=3, n_repeats=2, random_state=0),
        model_selection.LeaveOneOut(),
        model_selection.PredefinedSplit(np.arange(60) % 4 - 1),
    ],
    ids=lambda splitter: type(splitter).__name__,
)
def test_splitters_number_all_rows(splitter, tmp_path):
    data = panel(2, 30).reset_index(drop=True)
    splits = [[own[own != 5] for own in pair] for pair in splitter.split(data)]
    expected = expected_errors("y ~ x + z", data.assign(f=1), splits)
    data.loc[5, "z"] = np.nan
    for source in (data, as_parquet(cut(data, [20, 45]), tmp_path)):
        found = lf.cross_validate("y ~ x + z", source, splitter, missing="drop")
        assert_allclose(found.iloc[0, 1:], expected, rtol=1e-9)


@pytest.mark.parametrize("folds", ["g", "loo"])
@pytest.mark.parametrize("scale", ["model", "response"])
def test_weights_and_the_responses_own_units(folds, scale):
    data = panel(3, 15)
    data["price"] = np.exp(data["y"] / 4)
    data.loc[[2, 9], "w"] = 0
    formula, splits = "np.log(price) ~ x + f", by_label(data["g"] if folds == "g" else data.index)
    found = lf.cross_validate(formula, data, folds, weights="w", scale=scale).iloc[0]
    expected = expected_errors(formula, data, splits, weights="w", logged=scale == "response")
    assert_allclose(found.iloc[1:], expected, rtol=1e-9)
    everything = [(np.arange(len(data)),) * 2] * 2
    e_in, _ = expected_errors(formula, data, everything, weights="w", logged=scale == "response")
    assert_allclose(found["e_in"], e_in, rtol=1e-9)


def test_a_column_and_its_logarithm_compare_in_its_own_units():
    table = lf.cross_validate(["z ~ x", "log(z) ~ x"], panel(1), scale="response")
    assert_frame_equal(table.iloc[:1], lf.cross_validate("z ~ x", panel(1)))


def test_a_missing_weight_follows_the_rule():
    data = panel(2)
    data.loc[4, "w"] = np.nan
    with pytest.raises(lf.DataError, match="w: 1"):
        lf.cross_validate("y ~ x", data, weights="w", missing="raise")
    found = lf.cross_validate("y ~ .", data[["y", "x", "w"]], weights="w", missing="drop")
    assert_allclose(found, lf.cross_validate("y ~ x", data.dropna(), weights=data["w"].dropna()))


@quiet
@pytest.mark.parametrize("weights", [None, "w"])
def test_each_training_set_absorbs_its_own_effects(weights, tmp_path):
    data = jobs(0, keep=0.7).reset_index(drop=True).assign(fold=lambda rows: rows.index % 3)
    squared = 0
    for train, held in by_label(data["fold"]):
        rest = without_singletons(data.iloc[train], ["worker"])
        split = np.array(rest.index), held
        # Counting the fold twice gives a standard error, which is not needed here.
        mean, _ = expected_errors("y ~ x + g + C(worker)", data, [split] * 2, "worker", weights)
        squared += mean * (data["w"].iloc[held].sum() if weights else len(held))
    expected = squared / (data["w"].sum() if weights else len(data))
    for source in (data, as_parquet(cut(data, [30]), tmp_path)):
        found = lf.cross_validate("y ~ x + g | worker", source, "fold", weights=weights)
        assert_allclose(found["e_out"], expected, rtol=1e-9)


def test_leave_one_out_under_absorbed_effects_is_the_dummy_models():
    data = jobs(1, keep=1)
    found = lf.cross_validate("y ~ x | worker + firm", data, "loo", weights="w")
    splits = by_label(data.index)
    expected = expected_errors("y ~ x + C(worker) + C(firm)", data, splits, "worker", "w")
    assert_allclose(found.iloc[0, 1:], expected, rtol=1e-9)


def test_a_singleton_is_held_out_too():
    data = jobs(1, keep=1).query("worker > 0 or year == 2001")
    with pytest.warns(lf.RankDeficiencyWarning, match="1 row for"):
        found = lf.cross_validate("y ~ x | worker", data, "loo")
    expected = expected_errors("y ~ x + C(worker)", data, by_label(data.index), "worker")
    assert_allclose(found.iloc[0, 1:], expected, rtol=1e-9)


@pytest.mark.parametrize("folds", [3, "loo"])
@pytest.mark.parametrize("formula", ["y ~ x + educ | worker + firm", "y ~ 1 | worker + firm"])
def test_rows_across_unconnected_sets_are_scored(formula, folds):
    with warnings.catch_warnings(record=True, action="always") as caught:
        table = lf.cross_validate(formula, jobs(2, firms=9, islands=2, moves=0.25), folds)
    assert any("scored all the same" in str(each.message) for each in caught)
    assert np.isfinite(table.to_numpy()).all()
    assert (table["e_out"] > table["e_in"]).all()


@quiet
def test_leave_one_out_without_leverages_is_refused_with_a_remedy(monkeypatch):
    monkeypatch.setattr(dummy_regression, "DENSE_LEVELS", 3)
    data = jobs(1, keep=1)
    with pytest.raises(lf.LinformError, match="folds=10"):
        lf.cross_validate("y ~ x | worker + firm", data, "loo")
    assert np.isfinite(lf.cross_validate("y ~ x | worker + firm", data, folds=10)).all(axis=None)


@quiet
def test_a_row_that_alone_links_two_sets_is_refitted(refits):
    data = jobs(3, workers=20, firms=3, islands=2, keep=1).reset_index(drop=True)
    data.loc[data.index[data["worker"] == 0][0], "firm"] = 4
    link = data.index[(data["worker"] == 0) & (data["firm"] == 4)]
    found = lf.cross_validate("y ~ x | worker + firm", data, "loo")
    assert len(refits) == 1
    others = [pair for pair in by_label(data.index) if pair[1] != link]
    mean, _ = expected_errors("y ~ x + C(worker) + C(firm)", data, others, "worker")
    rest, row = lf.ols("y ~ x | worker + firm", data.drop(link)).fit(), data.loc[link[0]]
    effects = sum(rest.fixed_effects[name][row[name]] for name in ("worker", "firm"))
    error = row["y"] - rest.params["x"] * row["x"] - effects
    assert_allclose(found["e_out"], (mean * len(others) + error**2) / len(data), rtol=1e-9)
