"""Ill-conditioned regressions of full rank, each with its columns in exact fractions."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from hypothesis import strategies as st

import linform as lf
from support.exact import ExactFit, fractions

# Where a variable lies, and how widely: ordinary, years, date ordinals, epoch seconds, tiny.
PLACES = [(0, 1), (5, 4), (2000, 25), (738_000, 400), (1.7e9, 1e6), (3e-7, 1e-7), (-40, 3)]
N_ROWS = 60


@dataclass(frozen=True)
class HardProblem:
    """``columns`` maps the design's column names to their exact values."""

    formula: str
    data: pd.DataFrame
    columns: dict
    weighted: bool

    def fit(self, copies, method="qr"):
        data = pd.concat([self.data] * copies, ignore_index=True)
        if self.weighted:
            return lf.wls(self.formula, data, weights="w").fit(method)
        return lf.ols(self.formula, data).fit(method)

    def exact(self, names, copies):
        weights = self.data["w"] if self.weighted else None
        return ExactFit.of([self.columns[name] for name in names], self.data["y"], weights, copies)


def _power(name, exponent):
    return name if exponent == 1 else f"I({name} ** {exponent})"


def _powers(draw, rng, data):
    """Any powers in any order: with gaps, or descending."""
    exponents = draw(
        st.integers(1, 7).map(lambda degree: range(1, degree + 1))
        | st.lists(st.integers(1, 7), min_size=1, max_size=5, unique=True)
    )
    columns = {_power("x", exponent): fractions(data["x"]) ** exponent for exponent in exponents}
    return draw(st.sampled_from(["", "0 + "])) + " + ".join(columns), columns


def _raw_poly(draw, rng, data):
    degree = draw(st.integers(2, 3))
    call = f"poly(x, z, degree={degree}, raw=True)"
    x, z = fractions(data["x"]), fractions(data["z"])
    monomials = [x**i * z**j for j in range(degree + 1) for i in range(degree + 1 - j)][1:]
    return call, {f"{call}[{number}]": values for number, values in enumerate(monomials)}


def _interactions(draw, rng, data):
    x, z = fractions(data["x"]), fractions(data["z"])
    pool = {"x": x, "z": z, "x:z": x * z, "I(x ** 2)": x**2, "I(x ** 2):z": x**2 * z}
    pool |= {"I(z ** 2 / 100)": z**2 / 100, "I(x * z ** 2)": x * z**2}
    chosen = draw(st.lists(st.sampled_from(list(pool)), min_size=2, max_size=6, unique=True))
    return " + ".join(chosen), pool


def _by_factor(draw, rng, data):
    slopes = {_power("x", exponent): fractions(data["x"]) ** exponent for exponent in (1, 2, 3)}
    columns = dict(slopes)
    for level in "abc":
        member = fractions((data["g"] == level).astype(int))
        for name in (f"g[{level}]", f"g[T.{level}]"):
            columns |= {name: member} | {f"{name}:{s}": member * v for s, v in slopes.items()}
    cubic = " + ".join(slopes)
    forms = ["g * ({})", "g + g:({})", "0 + g + g:({})", "0 + g + {}", "g:({})", "0 + g:({})"]
    return draw(st.sampled_from(forms)).format(cubic), columns


def _near_copies(draw, rng, data):
    gap = 10.0 ** -draw(st.integers(2, 9))
    data["u"] = data["x"] * (1 + gap * rng.normal(size=N_ROWS))
    data["v"] = data["x"] - 3 * data["u"] + gap * data["x"] * rng.normal(size=N_ROWS)
    return "x + z + u + v", {name: fractions(data[name]) for name in "xzuv"}


@st.composite
def hard_problems(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    data = pd.DataFrame({"g": np.resize([*"abc"], N_ROWS), "w": rng.lognormal(0, 2, N_ROWS)})
    signal = 0
    for name in "xz":
        centre, spread = draw(st.sampled_from(PLACES))
        unit = rng.uniform(-1, 1, N_ROWS)
        data[name] = centre + spread * unit
        signal += np.polyval(rng.normal(size=draw(st.integers(1, 4))), unit) * (
            name == "x" or draw(st.booleans())
        )
    offset = draw(st.sampled_from([0, 0, 1e6, 1e12]))
    noise = draw(st.sampled_from([1e4, 1, 1e-3, 1e-8, 1e-13, 1e-16]))
    data["y"] = offset + signal + max(noise, offset * 1e-14) * rng.normal(size=N_ROWS)
    family = draw(st.sampled_from([_powers, _raw_poly, _interactions, _by_factor, _near_copies]))
    terms, columns = family(draw, rng, data)
    columns["Intercept"] = fractions(np.ones(N_ROWS))
    return HardProblem(f"y ~ {terms}", data, columns, draw(st.booleans()))
