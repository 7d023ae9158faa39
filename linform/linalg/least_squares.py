"""The finished factorisation X = QR, with the solution, and the questions that inference asks."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse.linalg import svds

from linform.arrays import Floats, Indices, Mask
from linform.linalg.conditioner import Conditioner
from linform.linalg.double_double import DoubleDouble
from linform.linalg.layout import Layout
from linform.linalg.null_space import Dependencies
from linform.linalg.projection import Projection
from linform.linalg.triangular import row_norms

# Up to this size a full SVD is quicker than an iteration for the largest singular value.
_SMALL_MATRIX = 100
# A difference of null vectors' entries below this share of them is rounding.
_CANCELLED = 1e-9
# The name under which each array is saved, with its field and its axes.
_SAVED = {
    "R": ("r", "pp"),
    "R_inverse": ("inverse", "pp"),
    "directions": ("root", "pp"),
    "coef": ("coef", "pk"),
    "centred_coef": ("centred_coef", "pk"),
    "conditioned_coef": ("conditioned_coef", "pk"),
    "Qt_y": ("effects", "pk"),
    "Qt_1": ("constant_effects", "p"),
    "ssr": ("ssr", "k"),
    "null_space": ("null_space", "pd"),
    "centred_null_space": ("centred_null", "pd"),
    "null_rounding": ("null_rounding", "d"),
}


@dataclass(frozen=True, eq=False)
class LeastSquares:
    """The least-squares fit of k responses Y on p columns X, of which d depend on earlier ones.

    Q has orthonormal columns under the weights. Inference is worked out on Q, where nothing
    cancels: any estimate is ``direction @ QᵀY`` for some *direction* of length p, and its variance
    is ``direction @ Cov(Qᵀy) @ direction``. A column that is not ``kept`` has a coefficient of
    zero, and a column of zeros in Q.

    Attributes
    ----------
    coef, ssr
        (p, k) and (k,).
    root
        (p, p): the coefficients' directions. ``coef = root @ QᵀY``, and ``root @ rootᵀ = (XᵀX)⁻¹``.
    effects, constant_effects
        QᵀY (p, k) and Qᵀ1 (p,). Column j adds ``effects[j] ** 2`` to the explained sum of squares.
    null_space
        (p, d): ``X @ null_space = 0``. Each vector is 1 at its own column of `left_out`, and 0 at
        the others.
    exchanged
        `left_out`, if `leaving_out` has made it differ from `dependent`.
    omits_columns
        Whether R lacks a notable part of some dependent column. That takes earlier columns so alike
        that their rounding could account for it. Only solvers ask, so it is not saved.
    digits
        How many digits of max(|coefficient|, standard error) the error estimate vouches for.

    The other fields are for this package alone.

    r, inverse
        (p, p): R and its inverse, for the conditioned columns. No dependent one is replaced.
    conditioned_coef
        (p, k): the coefficients of the conditioned responses on the conditioned columns.
    conditioned_effects
        (p, k): Qᵀ times the conditioned responses.
    centred_coef, centred_null
        The solution and the null space on the centred columns.
    centred_null_low
        What float64 lost from ``centred_null``. Only solvers need it, so it is not saved.
    null_rounding
        (d,): the norm to which each null vector can be said to vanish.
    dependencies
        Where centring draws on a dependent column, what a solver needs to leave it out. Not saved.
    """

    layout: Layout
    conditioner: Conditioner
    kept: Mask
    coef: Floats
    ssr: Floats
    root: Floats
    effects: Floats
    constant_effects: Floats
    null_space: Floats
    digits: float
    r: Floats
    inverse: Floats
    conditioned_coef: Floats
    centred_coef: Floats
    centred_null: Floats
    centred_null_low: Floats
    null_rounding: Floats
    conditioned_effects: Floats
    dependencies: Dependencies | None
    exchanged: Indices | None = None
    omits_columns: bool = False

    def to_arrays(self) -> dict[str, Floats]:
        """All but the layout, under the names that a saved fit uses."""
        conditioner = self.conditioner
        return {key: getattr(self, field) for key, (field, _) in _SAVED.items()} | {
            "digits": np.array(self.digits),
            "dependent": self.dependent,
            "left_out": self.left_out,
            "replaced": conditioner.replaced,
            "remainders": conditioner.combinations.high,
            "remainders_low": conditioner.combinations.low,
            "double_double": np.array(conditioner.precise),
        }

    @classmethod
    def from_arrays(cls, layout: Layout, arrays: Mapping[str, Floats]) -> "LeastSquares":
        """The inverse of `to_arrays`. An array of the wrong shape raises ``ValueError``."""
        p, k = layout.n_columns, layout.n_responses
        kept, replaced = np.ones(p, bool), np.arange(p + k)[arrays["replaced"].astype(int)]
        kept[arrays["dependent"].astype(int)] = False
        sizes = {"p": p, "k": k, "d": p - int(kept.sum()), "c": p + k, "m": len(replaced)}

        def checked(key: str, axes: str) -> Floats:
            if arrays[key].shape != tuple(sizes[axis] for axis in axes):
                raise ValueError(
                    f"{key} has the shape {arrays[key].shape}, which does not suit the design"
                )
            return arrays[key]

        remainders = DoubleDouble(checked("remainders", "cm"), checked("remainders_low", "cm"))
        return cls(
            layout,
            Conditioner(layout.coding, replaced, remainders, bool(arrays["double_double"])),
            kept,
            digits=float(arrays["digits"]),
            conditioned_effects=checked("R", "pp") @ checked("conditioned_coef", "pk"),
            centred_null_low=np.zeros((p, sizes["d"])),
            dependencies=None,
            omits_columns=False,
            exchanged=np.arange(p)[checked("left_out", "d").astype(int)],
            **{field: checked(key, axes) for key, (field, axes) in _SAVED.items()},
        )

    @property
    def rank(self) -> int:
        return len(self.kept) - len(self.dependent)

    @cached_property
    def dependent(self) -> Indices:
        return (~self.kept).nonzero()[0]

    @property
    def left_out(self) -> Indices:
        """(d,): the columns whose coefficients are zero. At first they are the `dependent` ones."""
        return self.dependent if self.exchanged is None else self.exchanged

    def leaving_out(self, column: int, dependency: int) -> "LeastSquares":
        """The same fit and Q, with this column left out in place of one that it depends with.

        It is one step of Gauss-Jordan elimination, with the pivot ``null_space[column,
        dependency]``. The result is for inference: a solver needs the original.
        """
        null = self.null_space[:, dependency] / self.null_space[column, dependency]
        steps = np.outer(null, self.null_space[column])
        null_space = self.null_space - steps
        null_space[np.abs(null_space) <= _CANCELLED * np.abs(steps)] = 0
        null_space[:, dependency] = null
        exchanged = self.left_out.copy()
        exchanged[dependency] = column
        coef, root = (each - np.outer(null, each[column]) for each in (self.coef, self.root))
        return replace(self, coef=coef, root=root, null_space=null_space, exchanged=exchanged)

    @cached_property
    def unit_errors(self) -> Floats:
        """(p,): the standard errors at a residual variance of 1."""
        return row_norms(self.root)

    def vanishing(self) -> Indices:
        """The dependent columns that are zero by themselves, with no help from the others."""
        columns: Indices = self.dependent[np.count_nonzero(self.null_space, axis=0) == 1]
        return columns

    def projection(self, response: int = 0) -> Projection:
        """Gives any block's residuals and rows of Q."""
        return Projection(self.conditioner, self.residual_coef[:, response], self.basis)

    def response_coef(self, less: float) -> Floats:
        """Gives the first response less a constant, on a projection's blocks."""
        layout, coef = self.layout, np.zeros(len(self.residual_coef))
        coef[layout.response_feature()] = 1
        coef[layout.ones] = layout.offsets[0] - less
        return coef

    def fitted_coef(self, less: float) -> Floats:
        """Gives the first response's fitted values less a constant, on a projection's blocks."""
        coef: Floats = self.response_coef(less) - self.residual_coef[:, 0]
        return coef

    def on_plain_features(self, coef: Floats) -> Floats:
        """A combination of a projection's features, as one of the design's own."""
        layout = self.layout
        extra = self.conditioner.combinations.high @ coef[layout.n_features :]
        plain: Floats = coef[: layout.n_features] + layout.coding @ extra
        return plain

    def condition_number(self) -> float:
        """Of X in its own units: the norm of R times that of its inverse."""
        if len(self.dependent):
            return np.inf
        return _spectral_norm(self.centred_r @ self.layout.centring) * _spectral_norm(self.root)

    def sequential_effects(self, response: int = 0) -> Floats:
        """(p,): ``effects``, without the rounding that a large mean leaves in the later ones."""
        effects, constant = self.centred_effects[:, response].copy(), self.layout.constant
        if constant is not None:
            # The offset has a share in the columns up to the constant. The rest are orthogonal.
            early = slice(np.flatnonzero(constant)[-1] + 1)
            effects[early] = self.effects[early, response]
        return effects

    def columns_by_term(self, terms: Indices, intercept: bool) -> Floats:
        """(p, p): R for columns that span, term by term, what the user's do.

        ``terms`` numbers each column's term. Within a term the columns stay centred, which spares
        the powers in ``poly(year, 5, raw=True)`` from cancelling. With an ``intercept``, the other
        columns are given only up to a multiple of it.
        """
        r, uncentring = self.centred_r, self.layout.uncentring
        entries = uncentring.columns < len(r)
        if intercept:
            entries &= uncentring.rows > 0
        rows, columns = uncentring.rows[entries], uncentring.columns[entries]
        across = (rows != columns) & ~((terms[rows] == terms[columns]) & self.kept[rows])
        if not across.any():
            return r
        from_others = np.zeros(r.shape)
        from_others[rows[across], columns[across]] = uncentring.values.high[entries][across]
        mixed = np.unique(columns[across])
        shifts = self.layout.centring @ from_others[:, mixed]
        if intercept:
            shifts[0] = 0
        r = r.copy()
        r[:, mixed] -= r @ shifts
        return r

    @cached_property
    def residual_coef(self) -> Floats:
        """(features, k): gives the residuals from the conditioner's features."""
        identity = np.eye(self.layout.n_responses)
        return self.conditioner.coding @ np.concatenate([-self.conditioned_coef, identity])

    @cached_property
    def basis(self) -> Floats:
        """(features, p): gives Q from the conditioner's features."""
        return self.conditioner.coding @ self.layout.padded(self.inverse)

    @cached_property
    def centred_r(self) -> Floats:
        """(p, p): R for the centred columns. It may be ``r`` itself."""
        replaced = self.conditioner.among_first(len(self.r))
        if not len(replaced):
            return self.r
        r = self.r.copy()
        r[:, replaced] = self.conditioner.centred_r(self.r)
        return r

    @cached_property
    def centred_inverse(self) -> Floats:
        """(p, p): gives Q from the centred columns."""
        return self.conditioner.to_centred(self.layout.padded(self.inverse)).high[: len(self.r)]

    @cached_property
    def centred_effects(self) -> Floats:
        """(p, k): Qᵀ(Y - offsets), each entry by whichever of two ways cancels less."""
        r, shift = self.centred_r, np.outer(self.constant_effects, self.layout.offsets)
        product = r @ self.centred_coef
        by_product = np.abs(r) @ np.abs(self.centred_coef) <= row_norms(product.T) + np.abs(shift)
        return np.where(by_product, product, self.effects - shift)

    @cached_property
    def null_uncancelled(self) -> Floats:
        """(d,): the norm that each null vector's image would have if nothing in it cancelled."""
        norms: Floats = row_norms(self.centred_r.T) @ np.abs(self.centred_null)
        return norms


def _spectral_norm(matrix: Floats) -> float:
    if len(matrix) <= _SMALL_MATRIX:
        return float(np.linalg.norm(matrix, 2))
    start = np.random.default_rng(0).normal(size=len(matrix))
    return float(svds(matrix, 1, tol=1e-5, v0=start, return_singular_vectors=False)[0])
