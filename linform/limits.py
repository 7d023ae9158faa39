"""The sizes past which linform refuses at once, before any large allocation."""

TERMS = 20_000
NESTING = 50
DEGREE = 50
DIRECT_COLUMNS = 10_000
COLUMNS = 1_000_000
ABSORBED_CELLS = 500_000_000
CROSSED_FACTORS = 10
PICKLED_CELLS = 100_000_000
