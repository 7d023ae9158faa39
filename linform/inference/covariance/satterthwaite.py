"""Degrees of freedom for tests under CR2, matched to the variance of the estimated variance.

Let the errors be independent and normal, with variances inverse to the weights. Along q directions
D (q, p), the adjusted total scores of clusters g and h then have the covariance

    P_gg = D Ω_g Dᵀ,    P_gh = -D K_g K_hᵀ Dᵀ,

with Ω_g and K_g from `covariance.hat_blocks`. Scale D so that Σ P_gg = I. A Wishart matrix has the
same total variance as the estimate if its degrees of freedom are

    η = q (q + 1) / ΣΣ [tr(P_gh P_gh) + tr(P_gh)²].

For q = 1 that is Satterthwaite's rule; for more, it is the test that clubSandwich calls HTZ. See
Pustejovsky and Tipton (2018), J. Bus. Econ. Stat. 36.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dpstrf

from linform.arrays import Floats, Mask
from linform.errors import LinformError

# A direction with a smaller share of its variance in the residuals has no degrees of freedom.
_UNSEEN_SHARE = 1e-12
# A cluster with a larger sum of squares in K would swamp the others in a sum over them all.
_DOMINANT = 100
_CELLS_AT_ONCE = 2**20


@dataclass(frozen=True, eq=False)
class ScoreCovariances:
    """What η needs of the clusters.

    Each sum in η is quadratic in a stack of matrices, so a stack of more matrices than each has
    entries is held as a shorter one with the same sums of products.

    Attributes
    ----------
    total, own
        Σ Ω_g (p, p), and the stack of the Ω_g.
    shared
        The stack of the K_g (p, m). The first ``n_apart`` are paired with the others one by one.
        The rest are paired all at once, each with itself too.
    self_pairs
        The stack of K_g K_gᵀ for that rest, to take those pairs out again.
    """

    total: Floats
    own: Floats
    shared: Floats
    n_apart: int
    self_pairs: Floats

    @property
    def size(self) -> int:
        return self.own.size + self.shared.size + self.self_pairs.size

    def df(self, tests: Floats) -> Floats:
        """(r,): η for each of r sets of directions (r, q, p)."""
        step = max(_CELLS_AT_ONCE // (max(self.own.size, self.shared.size) // len(self.total)), 1)
        chunks = np.split(tests, range(step, len(tests), step))
        return np.concatenate([self._df(chunk) for chunk in chunks])

    def _df(self, tests: Floats) -> Floats:
        q = tests.shape[1]
        tests, known = self._standardised(tests)
        variance = np.zeros(len(tests))
        for sign, stack in (1, self.own), (-1, self.self_pairs):
            variance += sign * _variance(_along(tests, stack) @ tests.swapaxes(1, 2)[:, None])
        shared = _along(tests, self.shared)
        for g in range(self.n_apart):
            variance += 2 * _variance(shared[:, g + 1 :] @ shared[:, g, None].swapaxes(2, 3))
        variance += _variance_of_all_pairs(shared[:, self.n_apart :])
        df: Floats = q * (q + 1) / np.where(known, variance, np.nan)
        return df

    def _standardised(self, tests: Floats) -> tuple[Floats, Mask]:
        """The directions with Σ P_gg = I, and for which tests there are such."""
        sizes = np.abs(tests).max(axis=2, keepdims=True)
        tests = np.divide(tests, sizes, out=np.zeros(tests.shape), where=sizes > 0)
        variances, axes = np.linalg.eigh(tests @ self.total @ tests.swapaxes(1, 2))
        seen = variances > _UNSEEN_SHARE
        axes /= np.sqrt(np.where(seen, variances, np.inf))[:, None, :]
        return axes.swapaxes(1, 2) @ tests, np.asarray(seen.all(axis=1))


class ScoreCovarianceSum:
    """Gathers the `ScoreCovariances` of ``count`` clusters, some at a time."""

    def __init__(self, count: int, p: int, m: int) -> None:
        self._total = np.zeros((p, p))
        # With so few clusters, their pairs are fewer than those of K's columns.
        self._all_apart = count <= m
        self._apart: list[Floats] = []
        self._own, self._self_pairs = _Stack(count, p, p), _Stack(count, p, p)
        self._pooled = _Stack(0 if self._all_apart else count, p, m)

    @staticmethod
    def stack_size(count: int, p: int, m: int) -> int:
        """How many numbers the largest stack holds."""
        return min(count, p * m) * p * m

    def add(self, own: Floats, shared: Floats) -> None:
        self._total += own.sum(axis=0)
        self._own.add(own)
        apart = self._all_apart | (np.square(shared).sum(axis=(1, 2)) > _DOMINANT)
        self._apart.append(shared[apart])
        pooled = shared[~apart]
        self._pooled.add(pooled)
        self._self_pairs.add(pooled @ pooled.swapaxes(1, 2))

    def result(self) -> ScoreCovariances:
        return ScoreCovariances(
            total=self._total,
            own=self._own.matrices(),
            shared=np.concatenate([*self._apart, self._pooled.matrices()]),
            n_apart=sum(map(len, self._apart)),
            self_pairs=self._self_pairs.matrices(),
        )


@dataclass(frozen=True, eq=False)
class Satterthwaite:
    """A fit's degrees of freedom, in any direction.

    Attributes
    ----------
    root, coefficients
        The coefficients' directions (p, p), and their degrees of freedom.
    covariances
        None in a loaded fit, if they were too large to save.
    overall_test
        The overall F and its denominator's degrees of freedom, which are then saved instead.
    """

    root: Floats
    coefficients: Floats
    covariances: ScoreCovariances | None
    overall_test: tuple[float, float] | None = None

    @classmethod
    def of(cls, covariances: ScoreCovariances, root: Floats) -> "Satterthwaite":
        return cls(root, covariances.df(root[:, None]), covariances)

    def each(self, directions: Floats) -> Floats:
        """(r,): for testing each of the directions (r, p) alone."""
        if np.array_equal(directions, self.root, equal_nan=True):
            return self.coefficients.copy()
        return self._covariances().df(directions[:, None])

    def joint(self, directions: Floats) -> float:
        """η for testing independent directions (q, p) together."""
        return float(self._covariances().df(directions[None])[0])

    def _covariances(self) -> ScoreCovariances:
        if self.covariances is None:
            raise LinformError(
                "Under CR2 each test and interval has its own degrees of freedom. With this many "
                "columns and clusters, a saved fit keeps only those of its summary. Fit the model "
                "again on the data."
            )
        return self.covariances


def hotelling_f(wald: float, q: int, eta: float) -> tuple[float, float]:
    """Wald's F for q constraints, times (η - q + 1) / η, is F on η - q + 1 degrees of freedom."""
    df = eta - q + 1
    return (wald * df / eta, df) if df > 0 else (np.nan, np.nan)


class _Stack:
    """Up to ``count`` matrices or, if that is less to hold, their entries' sums of products."""

    def __init__(self, count: int, rows: int, columns: int) -> None:
        self._shape, size = (rows, columns), rows * columns
        self._matrices = [np.empty((0, rows, columns))]
        self._products = np.zeros((size, size)) if count > size else None

    def add(self, matrices: Floats) -> None:
        if self._products is None:
            self._matrices.append(matrices)
        else:
            entries = matrices.reshape(-1, len(self._products))
            self._products += entries.T @ entries

    def matrices(self) -> Floats:
        if self._products is None:
            return np.concatenate(self._matrices)
        factor, pivots, rank, _ = dpstrf(self._products)
        entries: Floats = np.triu(factor[:rank]).take(pivots.argsort(), axis=1)
        return entries.reshape(rank, *self._shape)


def _along(tests: Floats, stack: Floats) -> Floats:
    """(r, n, q, m): each set of directions (r, q, p) times each of n matrices (p, m)."""
    r, q, p = tests.shape
    products = tests.reshape(r * q, p) @ stack
    return products.reshape(len(stack), r, q, stack.shape[2]).swapaxes(0, 1)


def _variance(covariances: Floats) -> Floats:
    """(r,): Σ tr(PP) + tr(P)² over the n matrices P of (r, n, q, q)."""
    traces = np.einsum("rnii->rn", covariances)
    variance: Floats = np.einsum("rnij,rnji->r", covariances, covariances)
    variance += np.einsum("rn,rn->r", traces, traces)
    return variance


def _variance_of_all_pairs(factors: Floats) -> Floats:
    """`_variance` of P = k_g k_hᵀ for all g and h of (r, n, q, m), in time linear in n."""
    r, n, q, m = factors.shape
    variance, flat = np.zeros(r), factors.reshape(r, n, q * m)
    for row in range(q if n else 0):
        products = (factors[:, :, row].swapaxes(1, 2) @ flat).reshape(r, m, q, m)
        variance += np.einsum("ratb,ratb->r", products, products + products.swapaxes(1, 3))
    return variance
