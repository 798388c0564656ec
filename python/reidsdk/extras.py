"""Naming the extra to install, when a feature's packages are missing."""

from importlib.util import find_spec

from reidsdk.errors import ReidError


def require(extra: str, purpose: str, *packages: str) -> None:
    """Raises unless each of `packages`, which `purpose` needs, can be imported."""
    if missing := [name for name in packages if not find_spec(name)]:
        raise ReidError(
            f"{purpose} needs {', '.join(missing)}; run `pip install 'reidsdk[{extra}]'`"
        )
