"""From a formula and data to named columns, and from rows to blocks of them."""
