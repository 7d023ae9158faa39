"""One file per format, each a function of a title and its sections."""
