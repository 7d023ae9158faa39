"""Saved fits: a versioned JSON file of plain data, which holds no rows and no code.

The record ``fit`` of version 2 has these parts. `migrations` brings version 1 to them.

- ``design``: the ``formula``; the columns' ``names``; ``terms``, as lists of variables;
  ``responses`` and ``variables``, each with its expression and any levels and contrasts;
  ``states``, what each transform learnt; ``row_bound``, the terms that depend on other rows;
  ``centres``; each column's fitted type in ``column_types``; the ``absorbed`` factors with their
  levels and effects; the ``instruments``' terms.
- ``solution``: the fields of `Solution`, with the same fit on the centred columns as
  ``centred_coef``.
- ``least_squares``: the fields of `LeastSquares`, such as ``R`` and the coefficients'
  ``directions``. It is null for a design too wide to factor, which has a ``null_vector`` if its
  columns are dependent.
- ``covariance``: its ``kind``, ``df`` and ``meat``. With D the directions, the coefficients'
  covariance is D · meat · Dᵀ. A null meat is the residual variance times the identity. Where a row
  of D is not orthogonal to ``undefined`` or ``cancelled``, the variance is unknown.
- ``satterthwaite``: under CR2, ``coefficient_df``, and either the matrices Ω and K or the overall F
  test.
- ``two_stages``: after ``lf.iv``, ``first_stage_f``, the two ``specification_tests``, and
  ``first_stages``, each a record of its own. The factor is then that of the projected regressors.
- ``statistics``: counts of rows, sums of squares, Duan's ``smearing`` factor, and in
  ``level_weights`` the fitted rows' weight in each combination of a term's levels.
- ``notes``: the warnings, each as its class and message.

The smearing factor, the level weights, the specification tests and the first stages are null if the
data was gone by the time of saving. `values` says how arrays, levels and constants are written, and
`expressions` how a formula's code is.
"""

from linform.storage.files import load, save

__all__ = ["load", "save"]
