"""The order, coding and names of a design's columns. patsy decides all three.

patsy sees no data. `design_matrix_builders` is handed a stand-in for each variable, which has the
variable's name and the names of its columns, but no rows and no levels. A factor of a million
levels thus costs a million names, where patsy's own contrast matrix would be a million squared.
Of a run of plain columns, such as ``x1 + ... + x5000``, patsy is shown only the first.
"""

from collections import Counter
from collections.abc import Mapping, Sequence, Set
from functools import cached_property
from itertools import accumulate, chain, count, groupby
from math import prod
from operator import mul
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import patsy
import patsy.builtins

from linform import limits
from linform.design.contrasts import Contrast
from linform.errors import FormulaError
from linform.expressions.nodes import Node, columns_of
from linform.formula.parser import Codes as Codes

# Bounds on patsy's search for codings that are not redundant. Each allows it a second or two.
_MOST_MARGINS = 200_000
_MOST_COMPARISONS = 80_000_000
_NO_FACTORS: frozenset[str] = frozenset()
_SAME_NAME = (
    "Two columns of the design would have the same name. Rename the levels, or the columns of a "
    "contrast, that print alike."
)


class Variable(NamedTuple):
    """A factor if it has a ``contrast``, and otherwise ``width`` columns of numbers.

    Attributes
    ----------
    code
        The expression as patsy spells it.
    kind
        ``number``, ``boolean``, ``date``, ``duration`` or ``label``.
    float32
        Whether it was stored in float32, and so carries that much rounding.
    """

    code: str
    node: Node
    kind: str
    width: int = 1
    contrast: Contrast | None = None
    float32: bool = False

    @property
    def levels(self) -> Sequence[Any] | None:
        return self.contrast.levels if self.contrast else None

    def n_columns(self, full: bool) -> int:
        """Under the full or the reduced coding, which differ only for a factor."""
        return self.contrast.width(full) if self.contrast else self.width


class Subterm(NamedTuple):
    """Every product of one column from each variable, the leftmost varying fastest.

    A term may need several: in ``1 + a:b``, patsy codes ``a:b`` as reduced b, and then as reduced
    a times full b. ``full`` holds the factors that take their full coding, ``widths`` each
    variable's number of columns, and ``start`` the subterm's first column in the design.
    """

    codes: Codes
    full: frozenset[str]
    widths: tuple[int, ...]
    start: int


class Term(NamedTuple):
    """One term of the formula, and the ``span`` of its columns. The intercept has no ``codes``."""

    name: str
    codes: Codes
    span: slice
    subterms: tuple[Subterm, ...]


class Instruments(NamedTuple):
    """The part ``endogenous ~ terms`` of a formula, and the ``variables`` that only it uses.

    A loaded fit has no ``variables``.
    """

    endogenous: tuple[Codes, ...]
    terms: tuple[Codes, ...]
    variables: Mapping[str, Variable]


class DesignColumns:
    """The ``terms`` in the order of their columns, and those columns' ``names``.

    Terms that are ``instruments`` follow the exogenous ones, and the ``endogenous`` come last.
    Each of these two sets is coded as it would be beside the exogenous terms alone.
    """

    def __init__(
        self,
        term_codes: Sequence[Codes],
        variables: Sequence[Variable],
        instruments: Sequence[Codes] = (),
        endogenous: Sequence[Codes] = (),
    ) -> None:
        self._term_codes = term_codes
        self.instruments, self.endogenous = frozenset(instruments), frozenset(endogenous)
        self._variables = by_code = {variable.code: variable for variable in variables}
        self.contrasts = {v.code: v.contrast for v in variables if v.contrast}
        _refuse_long_search(term_codes, set(self.contrasts))
        # A design that may be refused for its width is counted before any name is spelt.
        widths = {code: variable.n_columns(full=True) for code, variable in by_code.items()}
        most = sum([prod([widths[code] for code in codes]) for codes in term_codes])
        named = most <= limits.DIRECT_COLUMNS
        self.terms, names = self._coded(named)
        self._names = names if named else None

    def _coded(self, named: bool) -> tuple[tuple[Term, ...], list[str]]:
        exogenous = set(self._term_codes) - self.instruments - self.endogenous
        terms: list[Term] = []
        names: list[str] = []
        plain = self._plain_terms()
        for own in (exogenous, self.instruments, self.endogenous):
            if own.isdisjoint(self._term_codes):
                continue
            listed = [codes for codes in self._term_codes if codes in exogenous or codes in own]
            shown, followers = _first_of_each_run(listed, plain & own)
            info = _ask_patsy(shown, self._variables, named)
            spelt = info.column_names
            if not {(name,) for name in spelt}.isdisjoint(chain.from_iterable(followers.values())):
                raise FormulaError(_SAME_NAME)
            for term, codings in info.term_codings.items():
                coded = _term(term, codings, start=terms[-1].span.stop if terms else 0)
                if coded.codes in own:
                    terms.append(coded)
                    names += spelt[info.term_slices[term]]
                    rest = followers.get(coded.codes, [])
                    terms += map(_plain_term, rest, count(coded.span.stop))
                    names += chain.from_iterable(rest)
        return tuple(terms), names

    def _plain_terms(self) -> set[Codes]:
        """Those that are one column of numbers, which no other term uses."""
        uses = Counter(chain.from_iterable(self._term_codes))
        return {
            (code,)
            for code, variable in self._variables.items()
            if uses[code] == variable.width == 1 and not variable.contrast
        }

    @property
    def names(self) -> list[str]:
        if self._names is None:
            self._names = self._coded(named=True)[1]
        return self._names

    def without_intercept(self) -> "DesignColumns":
        """The other columns, coded as they are beside the intercept."""
        rest = object.__new__(DesignColumns)
        rest._variables, rest.contrasts, rest._names = (
            self._variables,
            self.contrasts,
            self.names[1:],
        )
        rest.terms = tuple(
            term._replace(
                span=slice(term.span.start - 1, term.span.stop - 1),
                subterms=tuple(each._replace(start=each.start - 1) for each in term.subterms),
            )
            for term in self.terms[1:]
        )
        return rest

    @cached_property
    def index(self) -> pd.Index:
        return pd.Index(self.names)

    @cached_property
    def widest(self) -> str:
        """Says which term brings the most columns, if one stands out."""
        if not self.terms:
            return ""
        term = max(self.terms, key=lambda term: term.span.stop - term.span.start)
        width = term.span.stop - term.span.start
        levels = {code: self._variables[code].levels for code in term.codes}
        factors = [f"{code} has {len(own):,} levels" for code, own in levels.items() if own]
        if len(factors) == len(term.codes) == 1:
            return factors[0]
        detail = f", as {' and '.join(factors)}" if factors else ""
        return f"{term.name} has {width:,} columns{detail}" if width > 1 else ""

    @cached_property
    def data_columns(self) -> list[str]:
        """The columns of the data that the variables read."""
        return columns_of(*(variable.node for variable in self._variables.values()))


def strides(sizes: Sequence[int]) -> list[int]:
    """Those of a flat index in which the first place varies fastest: (2, 3, 4) has 1, 2, 6."""
    return [*accumulate(sizes, mul, initial=1)][:-1]


class _StandIn:
    """A variable with no rows, in patsy's protocols for a factor and for a contrast.

    Unless it is ``named``, it has a single column.
    """

    origin = None

    def __init__(self, variable: Variable, named: bool) -> None:
        self.variable, self.named = variable, named
        self.codings: dict[bool, patsy.ContrastMatrix] = {}

    def name(self) -> str:
        return self.variable.code

    def memorize_passes_needed(self, state: Any, environment: Any) -> int:
        return 0

    def eval(self, state: Any, data: Any) -> Any:
        if self.variable.contrast:
            return patsy.builtins.C([], self, levels=())
        return np.empty((0, self.variable.width if self.named else 1))

    def code_with_intercept(self, levels: Any) -> patsy.ContrastMatrix:
        return self._coding(full=True)

    def code_without_intercept(self, levels: Any) -> patsy.ContrastMatrix:
        return self._coding(full=False)

    def _coding(self, full: bool) -> patsy.ContrastMatrix:
        if full not in self.codings:
            assert self.variable.contrast
            suffixes = self.variable.contrast.suffixes(full) if self.named else ["[]"]
            self.codings[full] = patsy.ContrastMatrix(np.empty((0, len(suffixes))), suffixes)
        return self.codings[full]


def _first_of_each_run(
    term_codes: Sequence[Codes], plain: Set[Codes]
) -> tuple[list[Codes], dict[Codes, list[Codes]]]:
    """The terms, less the ``plain`` ones that follow another, and those by the first of their run.

    patsy keeps such a run together and in order, and it changes no other term's coding.
    """
    shown: list[Codes] = []
    followers = {}
    for is_plain, run in groupby(term_codes, plain.__contains__):
        if is_plain:
            first, *rest = run
            shown.append(first)
            followers[first] = rest
        else:
            shown += run
    return shown, followers


def _plain_term(codes: Codes, column: int) -> Term:
    subterm = Subterm(codes, _NO_FACTORS, (1,), column)
    return Term(codes[0], codes, slice(column, column + 1), (subterm,))


def _ask_patsy(
    term_codes: Sequence[Codes], variables: Mapping[str, Variable], named: bool
) -> patsy.DesignInfo:
    stand_ins = {code: _StandIn(variables[code], named) for code in set().union(*term_codes)}
    terms = [patsy.Term([stand_ins[code] for code in codes]) for codes in term_codes]
    try:
        (info,) = patsy.design_matrix_builders([terms], lambda: [{}], patsy.EvalEnvironment([]))
    except ValueError:
        raise FormulaError(_SAME_NAME) from None
    return info


def _term(term: patsy.Term, codings: Sequence[patsy.SubtermInfo], start: int) -> Term:
    """patsy's answer as plain data, with each variable at its real width."""
    subterms, stop = [], start
    for coding in codings:
        matrices = coding.contrast_matrices.items()
        full = frozenset([f.name() for f, matrix in matrices if matrix is f.codings.get(True)])
        used = [factor.variable for factor in coding.factors]
        widths = tuple([variable.n_columns(variable.code in full) for variable in used])
        subterms.append(Subterm(tuple([v.code for v in used]), full, widths, stop))
        stop += prod(widths)
    codes = tuple([factor.name() for factor in term.factors])
    return Term(term.name(), codes, slice(start, stop), tuple(subterms))


def _refuse_long_search(term_codes: Sequence[Codes], factors: set[str]) -> None:
    """To code a term of k factors, patsy lists its 2**k margins.

    Where the formula lacks some of them, it merges those in up to 6**k comparisons.
    """
    if not factors:
        return
    present = set(map(frozenset, term_codes))
    margins = comparisons = 0
    for codes in term_codes:
        crossed = factors.intersection(codes)
        if len(crossed) > limits.CROSSED_FACTORS:
            raise FormulaError(
                f"{':'.join(codes)} crosses more than {limits.CROSSED_FACTORS} factors. "
                "Combine them into one column first."
            )
        margins += 2 ** len(crossed)
        if any(frozenset(codes) - {code} not in present for code in crossed):
            comparisons += 6 ** len(crossed)
        if margins > _MOST_MARGINS or comparisons > _MOST_COMPARISONS:
            which = "" if margins > _MOST_MARGINS else " that lack their lower terms"
            raise FormulaError(
                f"{':'.join(codes)} is one of too many interactions of factors{which}. Ask for "
                "fewer, or combine the factors into one column."
            )
