"""Cutting long work into parts, so that memory stays bounded."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, cast

if TYPE_CHECKING:
    from numpy.typing import NDArray

Items = TypeVar("Items", bound="Sequence[Any] | NDArray[Any]")


def slices(count: int, size: int) -> Iterator[slice]:
    """Cuts range(count) into runs of at most `size`."""
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def chunks(items: Items, size: int) -> Iterator[Items]:
    """Cuts a list or an array into runs of at most `size`."""
    return (cast(Items, items[part]) for part in slices(len(items), size))
