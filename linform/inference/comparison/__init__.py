"""A fit against statsmodels' answer to the same question."""
