"""Price 47 houses in Portland by their size and bedrooms: a first look at linform."""

from pathlib import Path

import pandas as pd

import linform as lf

houses = pd.read_csv(Path(__file__).parents[1] / "data" / "portland.csv")

model = lf.ols("price ~ size + bedrooms + I(size**2)", houses)
fit = model.fit()
print(fit.summary())

print("\nThree solvers, on the data in its own units:\n")
fits = {method: model.fit(method) for method in ("qr", "pinv", "gd")}
columns = {method: {**each.params, "E_in": each.e_in} for method, each in fits.items()}
print(pd.DataFrame(columns).to_string(float_format="{:,.10g}".format), end="\n\n")

fit.compare_statsmodels()

house = fit.get_prediction({"size": [1650], "bedrooms": [3]}).summary_frame().iloc[0]
print(
    f"\nA house of 1,650 square feet with 3 bedrooms should fetch ${house['mean']:,.0f}\n"
    f"(95% prediction interval: ${house['obs_ci_lower']:,.0f} to ${house['obs_ci_upper']:,.0f})."
)
