"""From expressions and data to named columns, and from rows to blocks of them."""
