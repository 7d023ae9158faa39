from pathlib import Path

import pytest

import linform as lf
from nist import correct_digits, read_reference

# NIST's files are not part of the project. The test runs where they lie beside the checkout.
FOLDER = Path(__file__).parents[3] / "shared" / "nist"


@pytest.mark.parametrize("method", ["qr", "pinv"])
@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.dat")), ids=lambda path: path.stem)
def test_certified_values(path, method):
    certified = read_reference(path)
    fit = lf.ols(certified.formula, certified.data).fit(method)
    assert correct_digits(fit.params, certified.coefficients) >= 13
    assert correct_digits(fit.bse, certified.standard_errors) >= 10
    assert correct_digits(fit.scale**0.5, certified.residual_sd) >= 10
    assert correct_digits(fit.rsquared, certified.rsquared) >= 10
