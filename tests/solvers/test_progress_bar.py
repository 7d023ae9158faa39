import io
import itertools
import sys

import pytest

import linform as lf
from linform import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def shown(monkeypatch):
    """What reaches stderr from some work, when each look at the clock takes ``seconds``."""

    def run(work, stream, option=None, seconds=1.0):
        monkeypatch.setattr(sys, "stderr", stream)
        monkeypatch.setattr(progress, "monotonic", itertools.count(0, seconds).__next__)
        monkeypatch.setattr(lf.options, "progress", option)
        work()
        return stream.getvalue()

    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    return run


def ten_steps():
    assert list(progress.track(range(10), "Counting", 10)) == list(range(10))


def test_long_work_in_a_terminal_gets_a_bar_that_counts_the_steps_already_made(shown):
    text = shown(ten_steps, Terminal(), seconds=0.5)
    assert "Counting" in text
    assert "3/10" in text


def test_short_work_gets_none(shown):
    assert shown(ten_steps, Terminal(), seconds=0.01) == ""


def test_a_pipe_gets_none(shown):
    assert shown(ten_steps, io.StringIO()) == ""


def test_a_notebook_gets_one(shown, monkeypatch):
    monkeypatch.setitem(sys.modules, "ipykernel", object())
    assert "Counting" in shown(ten_steps, io.StringIO())


def test_it_can_be_forced_off_and_on(shown):
    assert shown(ten_steps, Terminal(), option=False) == ""
    assert "Counting" in shown(ten_steps, io.StringIO(), option=True, seconds=0.01)


@pytest.mark.parametrize(
    ("method", "label"), [("gd", "Gradient descent"), ("sgd", "Stochastic"), ("lsmr", "LSMR")]
)
def test_each_iterative_solver_shows_its_progress(method, label, shown, houses):
    model = lf.ols("price ~ size + bedrooms", houses)
    assert label in shown(lambda: model.fit(method), Terminal())
    assert shown(lambda: model.fit(method), io.StringIO()) == ""
