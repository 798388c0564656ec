"""Naming the extra to install, when a feature's packages are missing."""

from importlib.util import find_spec

from reidsdk.errors import NotInstalledError


def require(extra: str, purpose: str, *packages: str) -> None:
    """Raises `NotInstalledError` unless each of `packages` can be imported."""
    if missing := [name for name in packages if not find_spec(name)]:
        raise NotInstalledError(
            f"{purpose} needs {', '.join(missing)}; run `pip install 'reidsdk[{extra}]'`"
        )
