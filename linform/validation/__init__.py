"""The error of formulas on rows that their coefficients have not seen."""
