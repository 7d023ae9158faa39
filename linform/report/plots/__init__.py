"""The plots of a fit. Only drawing one imports matplotlib."""

from typing import TYPE_CHECKING, Any, cast

from numpy.typing import NDArray

from linform.inference.covariance.choice import for_pickle
from linform.inference.covariance.covariance import Covariance
from linform.inference.estimate import Estimate
from linform.report.plots.added_variable import draw_partial
from linform.report.plots.axes import matplotlib
from linform.report.plots.coefficients import draw_coefficients
from linform.report.plots.descent import draw_contour, draw_cost
from linform.report.plots.diagnostics import draw_diagnostics
from linform.report.plots.fitted import draw_fit
from linform.report.plots.penalty import draw_path

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Plots:
    """``fit.plot``. Each method draws on ``ax``, or on a new figure, and returns what it drew on.

    They need the ``plot`` extra.

    Examples
    --------
    >>> ax = lf.ols("price ~ size", houses).fit().plot.fit()
    >>> ax.figure.savefig("fit.png")
    """

    def __init__(self, estimate: Estimate, covariance: Covariance) -> None:
        self._estimate, self._covariance = estimate, covariance

    def __reduce__(self) -> tuple[Any, ...]:
        return Plots, for_pickle(self._estimate, self._covariance)

    def __repr__(self) -> str:
        return "<Plots: fit(), partial(), diagnostics(), coefficients(), cost(), contour(), path()>"

    def fit(
        self,
        x: str | None = None,
        y: str | None = None,
        *,
        at: Any = None,
        alpha: float = 0.05,
        interval: str = "confidence",
        steps: Any = None,
        ax: Any = None,
    ) -> "Axes":
        """The data with the fitted curve and its confidence band, or with the fitted surface.

        Parameters
        ----------
        x : str, optional
            The column to plot along; by default the first continuous one. A factor or a 0/1
            column gets a mean and an interval for each level.
        y : str, optional
            A second column. A continuous one gives the surface over both, and a factor a curve
            for each of its levels.
        at : dict, optional
            One value each for other columns. The rest are held at their median or their most
            common level.
        alpha : float
            The band covers with probability ``1 - alpha``.
        interval : {"confidence", "prediction"}
            Whether the band is for the mean, or for a new row (of average weight).
        steps : list of int, optional
            For a descent: draw the curve as it stood at these steps, in place of the final one.
        ax : matplotlib Axes, optional
            On flat axes a surface is drawn as filled contours.

        Examples
        --------
        >>> fit = lf.ols("price ~ poly(size, 2) + bedrooms", houses).fit()
        >>> fit.plot.fit("size", at={"bedrooms": 4}).get_ylabel()
        'price'
        >>> fit.plot.fit("size", "bedrooms").get_zlabel()
        'price'
        """
        x, y, ax = _names_and_axes(x, y, ax)
        return cast(
            "Axes", draw_fit(self._estimate, self._covariance, x, y, at, alpha, ax, steps, interval)
        )

    def partial(self, x: str, *, ax: Any = None) -> "Axes":
        """The added-variable plot: the response against one column, both net of the others.

        The line's slope is the coefficient. Past 1,000 rows, binned means are drawn too.

        Parameters
        ----------
        x : str
            A coefficient, or a term that has only one.
        ax : matplotlib Axes, optional

        Examples
        --------
        >>> lf.ols("price ~ size + bedrooms", houses).fit().plot.partial("size").get_title()
        'Slope 139.2 (standard error 14.8)'
        """
        self._estimate.require_one_stage("plot.partial", "Draw it for a fit in first_stage.")
        return cast("Axes", draw_partial(self._estimate, self._covariance, x, ax))

    def diagnostics(self, ax: Any = None, *, labelled: int = 3) -> NDArray[Any]:
        """R's four panels: residuals vs fitted, normal Q-Q, scale-location, and leverage.

        Parameters
        ----------
        ax : four matplotlib Axes, optional
            By default a new 2 by 2 array of them.
        labelled : int
            How many of the worst rows each panel names, by their index labels.

        Examples
        --------
        >>> lf.ols("price ~ size", houses).fit().plot.diagnostics().shape
        (2, 2)
        """
        self._estimate.require_one_stage("plot.diagnostics", "Use check(), or plot augment().")
        return cast(NDArray[Any], draw_diagnostics(self._estimate, ax, labelled))

    def coefficients(self, ax: Any = None, *, terms: Any = None, alpha: float = 0.05) -> "Axes":
        """Each coefficient with its confidence interval.

        Parameters
        ----------
        ax : matplotlib Axes, optional
        terms : str or list of str, optional
            The coefficients, terms or variables to show. One factor whose levels are numbers or
            dates is drawn as an event study. By default up to 40 are shown, regressors before
            dummies, each per a power of ten if their units differ widely.
        alpha : float
            The intervals cover with probability ``1 - alpha``.

        Examples
        --------
        >>> ax = lf.ols("price ~ size + bedrooms", houses).fit().plot.coefficients()
        >>> [label.get_text() for label in ax.get_yticklabels()]
        ['size (per 1,000)', 'bedrooms']
        """
        return cast("Axes", draw_coefficients(self._estimate, self._covariance, ax, terms, alpha))

    def cost(self, ax: Any = None) -> "Axes":
        """The cost J = SSR/2N after each iteration, with a dotted line at the least possible.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            Pass the same one to several fits, and call its ``legend()``, to compare solvers.

        Examples
        --------
        >>> lf.ols("price ~ size", houses).fit("gd").plot.cost().get_ylabel()
        'J = SSR/2N'
        """
        self._estimate.require_one_stage("plot.cost", "Use plot.fit().")
        return cast("Axes", draw_cost(self._estimate, ax))

    def contour(
        self, x: str | None = None, y: str | None = None, *, scaled: bool = False, ax: Any = None
    ) -> "Axes":
        """Contours of the cost J over two coefficients, with the solver's path.

        At each point the other coefficients take the values that fit best. A model with one
        coefficient gets its parabola.

        Parameters
        ----------
        x, y : str, optional
            The coefficients. By default the first two, after the intercept if there are more.
        scaled : bool
            Draw in the solver's own coordinates, with one unit for both axes. A direct solver's
            are taken to be the standardised columns.
        ax : matplotlib Axes, optional
            On three-dimensional axes the cost is drawn as a bowl.

        Examples
        --------
        >>> lf.ols("price ~ size", houses).fit("gd").plot.contour().get_xlabel()
        'Intercept'
        """
        self._estimate.require_one_stage("plot.contour", "Use plot.coefficients().")
        return cast("Axes", draw_contour(self._estimate, *_names_and_axes(x, y, ax), scaled))

    def path(self, ax: Any = None) -> NDArray[Any]:
        """For ridge and the lasso: the slopes and the held-out error against alpha.

        The alpha that was chosen is marked. The slopes are those of the standardised columns.

        Parameters
        ----------
        ax : two matplotlib Axes, optional
            By default a new array of them, one above the other.

        Examples
        --------
        >>> lf.ols("price ~ size + bedrooms", houses).fit("lasso").plot.path()[1].get_xlabel()
        'alpha'
        """
        self._estimate.require_one_stage("plot.path", "Use plot.coefficients().")
        return cast(NDArray[Any], draw_path(self._estimate, ax))


def _names_and_axes(x: Any, y: Any, ax: Any) -> tuple[Any, Any, Any]:
    """The first argument may also be both names in a list or, as in the other plots, the axes."""
    if y is None and isinstance(x, list | tuple) and len(x) in (1, 2):
        x, y = (*x, None)[:2]
    elif ax is None and isinstance(x, matplotlib("axes").Axes):
        x, ax = None, x
    return x, y, ax
