"""Groups in Parquet files and Dask frames are fitted as in memory."""

import warnings

import dask
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import linform as lf
from linform.data.parquet import ParquetSource
from linform.groups import separate
from support.panels import panel
from support.partitions import as_dask, as_parquet, computed, cut


@pytest.fixture(autouse=True)
def _one_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture
def data():
    """Sorted, so that groups first appear late; with easy, distant, deficient and empty ones."""
    data = panel(10, 24).sort_values("g").reset_index(drop=True)
    data["name"] = [f"group {g}" for g in data["g"]]
    data.loc[data["g"] == 1, "x"] += 1000
    data.loc[data["g"].isin([2, 7]), "f"] = "level 01"
    data.loc[data["g"] == 3, "y"] = np.nan
    data.loc[[0, 200], "name"] = None
    return data


def grouped(source, **options):
    with warnings.catch_warnings(action="ignore", category=lf.LinformWarning):
        return lf.wls("y ~ x + f", source, weights="w").fit_by("name", **options)


@pytest.mark.parametrize("kind", ["parquet", "dask", "polars"])
@pytest.mark.parametrize("options", [{}, {"cov_type": "cluster", "cov_kwds": {"groups": "firm"}}])
def test_sources_agree(data, kind, options, tmp_path):
    pieces = cut(data, [30, 30, 72, 96, 170])
    sources = {
        "parquet": lambda: as_parquet(pieces, tmp_path),
        "dask": lambda: as_dask(pieces),
        "polars": lambda: pl.from_pandas(data),
    }
    fits, expected = grouped(sources[kind](), **options), grouped(data, **options)
    assert fits.failures == expected.failures
    assert_frame_equal(fits.tidy(), expected.tidy(), rtol=1e-8)
    assert_frame_equal(fits.glance(), expected.glance(), rtol=1e-8)
    assert_allclose(computed(fits["group 1"].resid), expected["group 1"].resid, atol=1e-9)
    augmented = computed(fits["group 7"].augment())
    assert_allclose(augmented["leverage"], expected["group 7"].augment()["leverage"])


@pytest.mark.parametrize("most_rows", [10, 50])
def test_groups_are_gathered_in_lots_or_left_where_they_are(data, most_rows, tmp_path, monkeypatch):
    monkeypatch.setattr(separate, "GATHERED_ROWS", most_rows)
    fits = grouped(as_parquet(cut(data, [100]), tmp_path), cov_type="HC1")
    assert_frame_equal(fits.tidy(), grouped(data, cov_type="HC1").tidy(), rtol=1e-8)


def test_passes_do_not_grow_with_the_groups(tmp_path, monkeypatch):
    passes, reduce = [], ParquetSource.reduce
    monkeypatch.setattr(ParquetSource, "reduce", lambda *args: passes.append(1) or reduce(*args))
    panel(30, 10).to_parquet(tmp_path / "rows.parquet")
    fits = lf.ols("y ~ x", tmp_path / "rows.parquet").fit_by("g")
    fits.tidy()
    assert len(passes) == 3
    assert [fit.nobs for fit in fits.values()] == [10] * 30
    assert len(passes) == 4


def test_a_file_that_changes_is_refused_and_is_no_groups_failure(data, tmp_path, monkeypatch):
    gather = separate.SeparateFits._gather

    def rewrite_and_gather(*args):
        data[:5].to_parquet(tmp_path / "part-0.parquet")
        return gather(*args)

    monkeypatch.setattr(separate.SeparateFits, "_gather", rewrite_and_gather)
    with pytest.raises(lf.DataError, match=r"part-0.parquet' changed"):
        grouped(as_parquet([data], tmp_path), cov_type="HC1")


@pytest.mark.parametrize("kind", ["pandas", "parquet", "dask"])
@pytest.mark.parametrize("method", ["qr", "lsmr"])
def test_a_group_can_be_grouped_again(kind, method, tmp_path):
    data = panel(3, 24).assign(half=lambda rows: np.arange(len(rows)) % 2)
    pieces = cut(data, [30])
    sources = {"pandas": data, "parquet": as_parquet(pieces, tmp_path), "dask": as_dask(pieces)}
    fit = lf.ols("y ~ x", sources[kind]).fit_by("g")[1].model.fit_by("half", method)[1]
    own = data[(data["g"] == 1) & (data["half"] == 1)]
    assert fit.nobs == len(own)
    assert_allclose(fit.params, np.polyfit(own["x"], own["y"], 1)[::-1], rtol=1e-6)
