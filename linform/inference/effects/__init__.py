"""How the fitted function moves with a column."""
