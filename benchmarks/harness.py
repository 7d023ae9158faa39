"""Runs one workload beside its peers: the same fresh data each round, and the answers checked."""

import threading
import tracemalloc
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from statistics import median
from time import perf_counter, sleep
from typing import Any

import numpy as np
import psutil

#: Takes a case and returns the call to time.
Prepare = Callable[[Any], Callable[[], Any]]

SMALL_ROWS = 10_000
# A contender gets no further round once it has had this many seconds.
_BUDGET_SECONDS = 5.0
_ROUNDS = 7
# A short job runs on several cases in a row, or it would time the refilling of the caches.
_CASES_WHEN_SMALL = 9
# OpenBLAS's threads spin for 0.1 s after a call, on the cores that the next contender needs.
_SETTLING_SECONDS = 0.12


@dataclass(frozen=True)
class Workload:
    """One job, as each tool does it.

    Attributes
    ----------
    make
        ``make(rng, rows)`` returns a case. It is called anew for each round.
    contenders
        "linform" first. Each timed call returns the same numbers in the same order, with NaN
        for any that the tool does not compute.
    bare
        The least work that the job could be, such as one ``X.T @ X``.
    expected
        The right answer for a case. Without it, the peers are checked against linform.
    goals
        How many times faster linform should be than a peer, or than the "fastest" of them.
    headline
        Whether it runs by default.
    """

    name: str
    rows: int
    make: Callable[[np.random.Generator, int], Any]
    contenders: Mapping[str, Prepare]
    rtol: float = 1e-6
    bare: Prepare | None = None
    expected: Callable[[Any], Any] | None = None
    goals: Mapping[str, float] = field(default_factory=dict)
    headline: bool = False


@dataclass
class Record:
    """What one contender did over the rounds."""

    times: list[float] = field(default_factory=list)
    peak_bytes: int = 0
    worst_error: float = 0.0
    failure: str | None = None

    @property
    def seconds(self) -> float:
        # The first round warms the caches. It counts only if there was no time for another.
        return median(self.times[1:] or self.times)

    @property
    def is_done(self) -> bool:
        return self.failure is not None or sum(self.times) > _BUDGET_SECONDS


@dataclass(frozen=True)
class Outcome:
    workload: Workload
    rows: int
    records: dict[str, Record]
    bare: Record | None


def fresh_names(rng: np.random.Generator, rows: int, count: int, stem: str = "x") -> list[str]:
    """Column names. A large workload gets new ones each round, so that parsing counts."""
    tag = "" if rows <= SMALL_ROWS else f"_{rng.integers(16**6):06x}"
    return [f"{stem}{number}{tag}" for number in range(count)]


def measure(workload: Workload, rows: int, seed: int = 0) -> Outcome:
    """Give the contenders rounds in turn, so that a busy spell slows them all alike."""
    rng = np.random.default_rng(seed)
    records = {name: Record() for name in workload.contenders}
    bare = Record() if workload.bare else None
    count = _CASES_WHEN_SMALL if rows <= SMALL_ROWS else 1
    with warnings.catch_warnings(action="ignore"):
        for _ in range(_ROUNDS):
            if all(record.is_done for record in records.values()):
                break
            cases = [workload.make(rng, rows) for _ in range(count)]
            _play_round(workload, cases, records)
            for case in cases:
                if bare and not bare.is_done:
                    _timed(workload.bare(case), bare)
        case = workload.make(rng, rows)
        for name, record in records.items():
            if record.failure is None and len(record.times) > 1:
                _trace_memory(workload.contenders[name](case), record)
    return Outcome(workload, rows, records, bare)


def relative_error(answer: Any, expected: Any) -> float:
    """The worst disagreement among the numbers that the answer gives."""
    answer, expected = np.asarray(answer, float), np.asarray(expected, float)
    given = ~np.isnan(answer)
    if answer.shape != expected.shape or not given.any() or np.isnan(expected[given]).any():
        return np.inf
    answer, expected = answer[given], expected[given]
    # A number that is near zero by chance is measured against its fellows.
    floor = max(1e-3 * np.median(np.abs(expected)), np.finfo(float).tiny)
    return float(np.max(np.abs(answer - expected) / np.maximum(np.abs(expected), floor)))


def _play_round(workload: Workload, cases: list[Any], records: dict[str, Record]) -> None:
    expected = [workload.expected(case) if workload.expected else None for case in cases]
    for name, record in records.items():
        for number, case in enumerate(cases):
            # linform's answer is needed for as long as any peer runs.
            if record.failure or (record.is_done and name != "linform"):
                break
            try:
                run = workload.contenders[name](case)
                if workload.rows > SMALL_ROWS:
                    sleep(_SETTLING_SECONDS)
                answer = _timed(run, record)
            except Exception as error:
                record.failure = f"{type(error).__name__}: {error}".splitlines()[0]
                break
            if expected[number] is None:
                expected[number] = answer
            record.worst_error = max(record.worst_error, relative_error(answer, expected[number]))


def _timed(run: Callable[[], Any], record: Record) -> Any:
    with _resident_memory(record, watch=not record.times):
        start = perf_counter()
        answer = run()
        record.times.append(perf_counter() - start)
    return answer


@contextmanager
def _resident_memory(record: Record, watch: bool) -> Iterator[None]:
    """Sample the process's growth, which takes in what Rust and LAPACK allocate."""
    if not watch:
        yield
        return
    process, finished = psutil.Process(), threading.Event()
    before = process.memory_info().rss

    def sample() -> None:
        while not finished.wait(0.002):
            record.peak_bytes = max(record.peak_bytes, process.memory_info().rss - before)

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield
    finally:
        finished.set()
        sampler.join()


def _trace_memory(run: Callable[[], Any], record: Record) -> None:
    """Count Python's and NumPy's allocations, which the growth misses if they reuse memory."""
    tracemalloc.start()
    try:
        run()
        record.peak_bytes = max(record.peak_bytes, tracemalloc.get_traced_memory()[1])
    finally:
        tracemalloc.stop()
