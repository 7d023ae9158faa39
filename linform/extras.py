"""Imports of the optional dependencies."""

from importlib import import_module
from types import ModuleType


def require(module: str, extra: str) -> ModuleType:
    """Import a module that an extra provides, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs {module.partition('.')[0]}, from linform's '{extra}' extra. "
            f'In your clone of linform, run: pip install ".[{extra}]"'
        ) from error
