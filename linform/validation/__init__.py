"""The error of formulas on rows that their coefficients have not seen."""

from linform.validation.comparing import cross_validate

__all__ = ["cross_validate"]
