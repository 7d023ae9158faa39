"""Generated formulas: valid ones give patsy's design, and the rest a clear refusal."""

import warnings

import numpy as np
import pandas as pd
import patsy
from hypothesis import event, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import linform as lf

ROWS = 40
# Polynomials and their own terms are worked in another basis, so both kinds are here.
FACTORS = [
    "x", "z", "n", "g", "h", "p", "I(x**2)", "I(x * z)", "I(z**3)", "np.log(x)", "Q('z')", "C(n)",
    "I(x > 3)", "center(x)", "standardize(z)", "C(g, Sum)", "C(g, Treatment('b'))", "C(h, Helmert)",
    "C(n, Poly)", "C(g, Diff)", "C(g, levels=['c', 'a', 'b'])", "C(n // 2)", "bs(x, df=4)",
    "cr(z, df=3)", "cc(x, df=3, constraints='center')", "te(cr(x, df=3), cr(z, df=3))",
    "C(h, [[1], [-2]])",
]  # fmt: skip
BROKEN = [
    "", "nope", "id", "2", "0", "1", "x^2", "I(", ")", "~", "`", "'", ",", "x z", "log(z)", "C()",
    "log(g)", "I(x / 0)", "bs(x)", "bs(g, df=4)", "center(g)", "I()", "Q(x)", "C(g, 3)", "x[0]",
    "C(g, Treatment('zz'))", "C(g, levels=['a'])", "x.mean()", "I(g + x)", "I(x if)", "{x}", "-x",
    "poly(x, 99)", "lambda: 1", "I(None)", "np", "I(x, z)", "C(bs(x, df=4))", "x.T.T.nope", "$",
]  # fmt: skip


def right_sides(factors, operators=("+", "+", "+", ":", "*", "/", "-")):
    def grow(inner):
        joined = st.tuples(inner, st.sampled_from(operators), inner).map(" ".join)
        return joined | joined.map("({})".format) | joined.map("({})**2".format)

    sums = st.recursive(factors, grow, max_leaves=4)
    return st.tuples(st.sampled_from(["", "", "0 + ", "1 + "]), sums, st.sampled_from(["", " - 1"]))


def loses_terms(error):
    """The two refusals of formulas that patsy accepts."""
    return "crossed with itself" in str(error) or "leaves no term" in str(error)


def clean_frame(seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "y": rng.normal(size=ROWS),
            "x": rng.integers(8, 48, ROWS) / 8,
            "z": rng.integers(-64, 64, ROWS) / 32,
            "n": rng.permutation(np.arange(ROWS) % 4),
            "g": rng.permutation(np.resize(["b", "a", "c"], ROWS)),
            "h": rng.permutation(np.resize(["u", "v"], ROWS)),
            "p": rng.permutation(np.arange(ROWS) % 2 == 0),
        }
    )


@settings(max_examples=150)
@given(right_sides(st.sampled_from(FACTORS)).map("".join), st.integers(0, 99))
def test_generated_formulas_give_patsys_names_and_values(right, seed):
    frame = clean_frame(seed)
    try:
        model = lf.ols(f"y ~ {right}", frame)
    except lf.FormulaError as error:
        if not loses_terms(error):
            raise
        return
    expected = patsy.dmatrix(right, frame)
    assert model.exog_names == expected.design_info.column_names
    assert_allclose(model.exog, expected, rtol=1e-11, atol=1e-11)


DTYPES = {
    "x": ["float64", "float32", "Float64", "object", "double[pyarrow]"],
    "z": ["float64", "Float32"],
    "n": ["int8", "uint8", "Int64", "int64[pyarrow]", "object"],
    "g": ["object", "string", "category"],
    "h": ["string[pyarrow]", "category"],
    "p": ["bool", "boolean", "object"],
}
STATEFUL = ("center(", "standardize(", "bs(", "cr(", "cc(")


@st.composite
def messy_frames(draw):
    """A frame of mixed dtypes with gaps, and the same values in plain dtypes."""
    clean = clean_frame(draw(st.integers(0, 99)))
    messy, gaps = clean.copy(), {}
    for name, dtypes in DTYPES.items():
        dtype = draw(st.sampled_from(dtypes))
        messy[name] = clean[name].astype(dtype)
        rows = [] if dtype in ("int8", "uint8", "bool") else draw(st.lists(ROW, max_size=2))
        if rows:
            messy.loc[rows, name] = None
        gaps[name] = rows
    return messy, clean, gaps


ROW = st.integers(0, ROWS - 1)


def patsys_design(right, clean, gaps):
    """Each factor learns from its own columns' present rows. Then rows with any gap go."""
    description = patsy.ModelDesc.from_formula(right)
    columns, dropped = {}, set()

    def evaluated(factor):
        names = compile(factor.code.replace("Q('z')", "z"), "", "eval").co_names
        absent = {row for name in names for row in gaps.get(name, ())}
        dropped.update(absent)
        if not factor.code.startswith((*STATEFUL, "te(")):
            return factor
        name = f"learnt{len(columns)}"
        values = patsy.dmatrix(f"0 + {factor.code}", clean.drop(absent), return_type="dataframe")
        columns[name] = values.reindex(clean.index).to_numpy()
        return patsy.EvalFactor(name)

    factors = {factor for term in description.rhs_termlist for factor in term.factors}
    stand_ins = {factor: evaluated(factor) for factor in factors}
    terms = [patsy.Term([stand_ins[f] for f in term.factors]) for term in description.rhs_termlist]
    kept = clean.drop(dropped)
    data = {**kept, **{name: values[kept.index] for name, values in columns.items()}}
    if not factors:
        return np.ones((len(kept), 1)), kept
    return np.asarray(patsy.dmatrix(patsy.ModelDesc([], terms), data)), kept


# A product of splines learns each from its own column, which patsy cannot be made to do.
PIECES = st.sampled_from([factor for factor in FACTORS if "te(" not in factor])


@settings(max_examples=200)
@given(
    right_sides(PIECES | PIECES.map(str) | st.sampled_from(BROKEN).map("@{}".format)).map("".join),
    messy_frames(),
)
def test_any_formula_gives_the_right_fit_or_a_refusal(marked, frames):
    """Each doubtful piece is marked by an @. Without one, the formula must fit."""
    right, (messy, clean, gaps) = marked.replace("@", ""), frames
    try:
        with warnings.catch_warnings(action="ignore", category=lf.LinformWarning):
            fit = lf.ols(f"y ~ {right}", messy).fit()
    except lf.LinformError as error:
        if "@" not in marked and not loses_terms(error):
            raise
        event("refused")
        return
    design, kept = patsys_design(right, clean, gaps)
    assert fit.fittedvalues.index.equals(kept.index)
    design = design / np.maximum(np.linalg.norm(design, axis=0), 1e-8)
    u, sizes, _ = np.linalg.svd(design, full_matrices=False)
    if ((sizes > 1e-13) & (sizes < 1e-6)).any():
        event("the rank is in doubt")
        return
    basis = u[:, sizes >= 1e-6]
    assert_allclose(fit.fittedvalues, basis @ (basis.T @ kept.y), atol=1e-7)


TOKENS = [*FACTORS[:8], *"+-*/:()[],.~`'\"=<&%@ ", "**", "C(", "I(", "log(", "1", "0", "e", "\n"]


@settings(max_examples=200)
@given(st.lists(st.sampled_from(TOKENS), max_size=8).map("".join))
def test_no_text_gives_another_kind_of_error(right):
    try:
        with warnings.catch_warnings(action="ignore", category=lf.LinformWarning):
            fit = lf.ols(f"y ~ {right}", clean_frame(0)).fit()
    except lf.LinformError:
        return
    assert np.isfinite(fit.fittedvalues).all()
