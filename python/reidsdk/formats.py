"""The version check that every stored format shares."""

from reidsdk.errors import ReidError


def check_version(source: object, found: object, newest: int, error: type[ReidError]) -> None:
    """Raises `error` unless `found` is a version from 1 to `newest`."""
    if found not in range(1, newest + 1):
        raise error(
            f"{source}: its format version is {found}, and this reidsdk reads up to version "
            f"{newest}; upgrade reidsdk"
        )
