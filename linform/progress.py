"""A progress bar that shows itself only on long work that someone is watching."""

import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from time import monotonic
from typing import TypeVar

T = TypeVar("T")

PATIENCE_SECONDS = 2.0


@dataclass(slots=True)
class Options:
    """Settings for the whole process, as ``lf.options``.

    Attributes
    ----------
    progress : bool or None
        ``None`` shows a bar on long work in a terminal or notebook. ``True`` and ``False``
        force it on and off.

    Examples
    --------
    >>> lf.options.progress = False
    >>> lf.options.progress = None
    """

    progress: bool | None = None


options = Options()


def track(steps: Iterable[T], label: str, total: int | None = None) -> Iterator[T]:
    """Yield the steps, under a bar once they have taken long enough."""
    remaining = iter(steps)
    if options.progress is False:
        yield from remaining
        return
    deadline = monotonic() + (0 if options.progress else PATIENCE_SECONDS)
    done = 0
    while monotonic() < deadline:
        try:
            yield next(remaining)
        except StopIteration:
            return
        done += 1
    if options.progress or "ipykernel" in sys.modules or (sys.stderr and sys.stderr.isatty()):
        from tqdm import tqdm

        remaining = tqdm(remaining, label, total, leave=False, initial=done)
    yield from remaining
