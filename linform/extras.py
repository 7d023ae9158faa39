"""Imports of the optional dependencies."""

from importlib import import_module
from types import ModuleType

#: What to ask pip for, where that is not the name of the module.
_FOR_PIP = {"sklearn": "scikit-learn", "dask": '"dask[dataframe]"'}


def require(module: str, extra: str) -> ModuleType:
    """Import a module that an extra provides, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        name = module.partition(".")[0]
        raise ImportError(
            f"This needs {name}, from linform's '{extra}' extra. Run: pip install "
            f'{_FOR_PIP.get(name, name)}, or in a clone of linform: pip install ".[{extra}]"'
        ) from error
