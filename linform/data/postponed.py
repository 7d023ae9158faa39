"""Long sequences that are counted now and built later, so that a refusal pays for none of it."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, TypeVar

from linform import limits

T = TypeVar("T")
S = TypeVar("S", bound=Sequence[Any])


def postponed(length: int, build: Callable[[], S]) -> "S | Postponed[Any]":
    """What ``build`` gives: at once if it is short, and otherwise when an item is first read."""
    return build() if length <= limits.DIRECT_COLUMNS else Postponed(length, build)


class Postponed(Sequence[T]):
    def __init__(self, length: int, build: Callable[[], Sequence[T]]) -> None:
        self._length = length
        self._build = build

    @cached_property
    def _items(self) -> Sequence[T]:
        return self._build()

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, place: Any) -> Any:
        return self._items[place]

    def __iter__(self) -> Iterator[T]:
        return iter(self._items)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self._items), (self._items,)
