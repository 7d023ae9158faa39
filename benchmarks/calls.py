"""Times every public call through each kind of data, and prints a Markdown table in milliseconds.

    python benchmarks/calls.py [--rows N ...] [part of a call's name ...]

A call on a fit is timed on a fresh one, without the fitting. Read a row across to see what a kind
of data costs, and a column down to see what a call costs beside the fit.
"""

import argparse
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
from matplotlib.figure import Figure

import linform as lf

FORMULA = "y ~ a + b + c + d + I(a**2) + kind"
ROUNDS, SECONDS = 5, 0.5


def make_frame(rng, rows):
    frame = pd.DataFrame({name: rng.normal(size=rows) for name in ("a", "b", "c", "z", "y")})
    frame["d"] = frame["z"] + rng.normal(size=rows)
    frame["y"] += frame["a"] + frame["d"]
    frame["w"] = rng.uniform(0.5, 2, rows)
    frame["kind"] = rng.choice(["north", "east", "south", "west", "abroad"], rows)
    frame["firm"] = rng.integers(min(rows // 40, 3000), size=rows)
    frame["state"] = rng.integers(12, size=rows)
    frame["day"] = np.arange(rows)
    return frame


def sources(frame, folder):
    path = Path(folder, "data.parquet")
    frame.to_parquet(path, row_group_size=250_000)
    partitioned = dd.from_pandas(frame, npartitions=4).persist()
    return {"pandas": frame, "polars": pl.from_pandas(frame), "Parquet": path, "Dask": partitioned}


def from_data(call):
    return lambda data: lambda: call(data)


def fitting(formula=FORMULA, **options):
    return from_data(lambda data: lf.ols(formula, data).fit(**options).bse)


def on_fit(call, **options):
    def prepare(data):
        fit = lf.ols(FORMULA, data).fit(**options)
        return lambda: call(fit, data)

    return prepare


def drawing(plot, *arguments, panels=1):
    def draw(fit, _):
        getattr(fit.plot, plot)(*arguments, ax=Figure().subplots(panels, panels))

    return on_fit(draw)


def saved_and_loaded(fit, _):
    with TemporaryDirectory() as folder:
        fit.save(Path(folder, "fit.json"))
        return lf.load(Path(folder, "fit.json"))


def nested(data):
    small, large = lf.ols("y ~ a + b", data).fit(), lf.ols(FORMULA, data).fit()
    return lambda: large.compare_f_test(small)


CALLS = {
    "ols": fitting(),
    "wls": from_data(lambda data: lf.wls(FORMULA, data, weights="w").fit().bse),
    "iv": from_data(lambda data: lf.iv("y ~ a + b + kind | d ~ z", data).fit().bse),
    "absorbed effects": fitting("y ~ a + b + d | firm + state"),
    "a spline": fitting("y ~ bs(a, df=5) + b"),
    **{name: fitting(method=name) for name in ("pinv", "normal", "gd", "lsmr", "ridge", "lasso")},
    **{name: fitting(cov_type=name) for name in ("HC1", "HC3")},
    "clusters": fitting(cluster="firm"),
    "two-way clusters": fitting(cluster=["firm", "state"]),
    "CR2": fitting(cov_type="CR2", cluster="state"),
    "Newey-West": fitting(cov_type="HAC", cov_kwds={"maxlags": 4}),
    "fit_by": from_data(lambda data: lf.ols("y ~ a + b + d", data).fit_by("firm").tidy()),
    "fit_by, HC1": from_data(
        lambda data: lf.ols("y ~ a + b + d", data).fit_by("firm", cov_type="HC1").tidy()
    ),
    "cross_validate": from_data(lambda data: lf.cross_validate(FORMULA, data)),
    "summary": on_fit(lambda fit, _: fit.summary().as_text()),
    "tidy, glance": on_fit(lambda fit, _: (fit.tidy(), fit.glance())),
    "table": on_fit(lambda fit, _: lf.table([fit, fit, fit]).as_latex()),
    "resid": on_fit(lambda fit, _: fit.resid),
    "augment": on_fit(lambda fit, _: fit.augment()),
    "predict": on_fit(lambda fit, data: fit.predict(data)),
    "get_prediction": on_fit(lambda fit, data: fit.get_prediction(data).summary_frame()),
    "score": on_fit(lambda fit, data: fit.score(data)),
    "t_test, f_test": on_fit(lambda fit, _: (fit.t_test("b = c").pvalue, fit.f_test("kind"))),
    "wild_bootstrap": on_fit(lambda fit, _: fit.wild_bootstrap("b"), cluster="state"),
    "compare_f_test": nested,
    "anova_lm": on_fit(lambda fit, _: lf.anova_lm(fit, typ=2)),
    "slopes": on_fit(lambda fit, _: fit.slopes("a")),
    "means, pairwise": on_fit(lambda fit, _: (fit.means("kind"), fit.pairwise("kind"))),
    "delta": on_fit(lambda fit, _: fit.delta(lambda b: b["a"] / b["d"])),
    "check": on_fit(lambda fit, _: fit.check()),
    "vif": on_fit(lambda fit, _: fit.vif()),
    "get_influence": on_fit(lambda fit, _: fit.get_influence().summary_frame()),
    "outlier_test": on_fit(lambda fit, _: fit.outlier_test()),
    "plot.fit": drawing("fit", "a"),
    "plot.partial": drawing("partial", "b"),
    "plot.diagnostics": drawing("diagnostics", panels=2),
    "plot.coefficients": drawing("coefficients"),
    "save, load": on_fit(saved_and_loaded),
    "to_statsmodels": on_fit(lambda fit, _: fit.to_statsmodels()),
}


def least_time(prepare, data):
    times = []
    while len(times) < ROUNDS and sum(times) < SECONDS:
        run = prepare(data)
        start = perf_counter()
        result = run()
        if isinstance(result, dd.DataFrame | dd.Series):
            result.compute()
        times.append(perf_counter() - start)
    return min(times)


def cell(prepare, data):
    try:
        milliseconds = 1000 * least_time(prepare, data)
    except lf.LinformError:
        return "refused"
    return f"{milliseconds:,.{1 if milliseconds < 10 else 0}f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("words", nargs="*", help="part of a call's name")
    parser.add_argument("--rows", type=int, nargs="+", default=[700, 1_300_000])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", lf.LinformWarning)
    lf.options.progress = False
    for rows in arguments.rows:
        with TemporaryDirectory() as folder:
            kinds = sources(make_frame(np.random.default_rng(0), rows), folder)
            print(f"\n| {rows:,} rows |", " | ".join(kinds), "|\n|" + "---|" * (len(kinds) + 1))
            for name, prepare in CALLS.items():
                if not arguments.words or any(word in name for word in arguments.words):
                    cells = [cell(prepare, data) for data in kinds.values()]
                    print(f"| {name} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
