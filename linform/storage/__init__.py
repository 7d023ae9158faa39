"""Saved fits: a versioned JSON file of plain data, which holds no rows and no code."""

from linform.storage.files import load, save

__all__ = ["load", "save"]
