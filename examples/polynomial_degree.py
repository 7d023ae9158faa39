"""Choose a polynomial's degree by its error on held-out rows.

E_in falls with every degree, since the curve can follow more of the noise. E_out falls only until
the curve has the shape of the truth, here a cubic, and then rises.
"""

import numpy as np
import pandas as pd

import linform as lf

rng = np.random.default_rng(0)
x = rng.uniform(-2, 2, 40)
data = pd.DataFrame({"x": x, "y": 1 - 2 * x + 0.5 * x**2 + x**3 + rng.normal(0, 0.5, len(x))})

degrees = range(1, 13)
errors = lf.cross_validate([f"y ~ poly(x, {degree})" for degree in degrees], data, folds=10)
errors.index = pd.Index(degrees, name="degree")
print(errors.to_string(float_format="{:.3f}".format))

best = errors["e_out"].idxmin()
as_good = errors["e_out"] <= errors.loc[best, "e_out"] + errors.loc[best, "e_out_se"]
chosen = as_good.idxmax()
print(f"\nE_in is least at degree {errors['e_in'].idxmin()}, and E_out at degree {best}.")
print(f"The lowest degree within one standard error of the least E_out is {chosen}.\n")
print(lf.ols(f"y ~ poly(x, {chosen}, raw=True)", data).fit().summary())
