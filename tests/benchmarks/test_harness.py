"""The benchmark notices wrong answers and failures, whatever the times."""

import numpy as np
import pytest

import speed
from harness import Workload, fresh_names, measure, relative_error


def giving(change):
    return lambda case: lambda: change(case)


def outcome_of(contenders, **options):
    workload = Workload(
        "Trial", 3, lambda rng, rows: rng.uniform(1, 2, rows), contenders, **options
    )
    return measure(workload, workload.rows)


def test_every_round_has_fresh_data_that_all_contenders_share():
    own, peer = [], []
    contenders = {
        "linform": giving(lambda case: own.append(case[0]) or case),
        "pyfixest": giving(lambda case: peer.append(case[0]) or case),
    }
    assert speed.is_sound(outcome_of(contenders))
    assert own == peer
    assert len(set(own)) == len(own) > 2


def test_a_disagreement_is_a_fault_unless_linform_has_the_known_answer():
    contenders = {"linform": giving(np.copy), "statsmodels": giving(lambda case: case * 1.01)}
    disputed = outcome_of(contenders)
    assert not speed.is_sound(disputed)
    assert speed.cells(disputed)[-1] == "statsmodels is off by 1e-02"
    assert speed.is_sound(outcome_of(contenders, expected=np.copy))
    assert not speed.is_sound(outcome_of(contenders, expected=lambda case: case * 1.01))


def test_a_failure_is_reported_and_the_rest_go_on():
    broken = giving(lambda case: case[99])
    outcome = outcome_of({"linform": giving(np.copy), "pyfixest": broken})
    assert speed.is_sound(outcome)
    assert "pyfixest raised IndexError" in speed.cells(outcome)[-1]
    assert not speed.is_sound(outcome_of({"linform": broken, "pyfixest": giving(np.copy)}))


def test_peak_memory_counts_what_is_freed_again():
    outcome = outcome_of({"linform": giving(lambda case: case + np.ones(10**6).sum())})
    assert outcome.records["linform"].peak_bytes >= 8 * 10**6


@pytest.mark.parametrize(
    ("answer", "expected", "error"),
    [
        ([1.5, np.nan], [1, 2], 0.5),
        ([np.nan, np.nan], [1, 2], np.inf),
        ([1, 2], [1, np.nan], np.inf),
        ([1], [1, 1], np.inf),
    ],
)
def test_only_a_peer_may_leave_numbers_out(answer, expected, error):
    assert relative_error(answer, expected) == error


def test_only_large_workloads_get_new_names():
    rng = np.random.default_rng(0)
    assert fresh_names(rng, 100, 2) == fresh_names(rng, 100, 2)
    assert fresh_names(rng, 10**6, 2) != fresh_names(rng, 10**6, 2)
