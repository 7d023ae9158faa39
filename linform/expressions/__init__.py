"""From a formula's text to trees of expressions, and their values on any rows."""
