"""`reidsdk gallery remove` and `reidsdk gallery expire`."""

import re
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from reidsdk.cli import options
from reidsdk.cli.console import show
from reidsdk.errors import InputError

_KEYS = "Keys, or pictures, videos and folders whose entries are to go."
_AGE = Option(metavar="AGE", help="An age: 90min, 12h, 30d, 8w or 1y.")
_TIME = Option(metavar="TIME", help="A past time: 2026-05-01T09:30.")

# No "m": taken for months, it would erase all but the last minutes.
_UNITS = {"s": 1, "min": 60, "h": 3600, "d": 86400, "w": 7 * 86400, "y": 365 * 86400}


def remove(
    path: options.Gallery,
    keys: Annotated[list[str] | None, Argument(help=_KEYS)] = None,
    person: Annotated[list[str] | None, Option(help="Erase this person; repeatable.")] = None,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
) -> None:
    """Erase people or pictures for good: indexing and restoring do not bring them back."""
    from reidsdk.gallery import Gallery
    from reidsdk.gallery.contents import erase

    with Gallery(path, threads=1) as gallery:
        count = erase(gallery, keys or None, person=person or None, dry_run=dry_run)
        _report(path, count, len(gallery), dry_run, as_json)


def expire(
    path: options.Gallery,
    older_than: Annotated[str | None, _AGE] = None,
    before: Annotated[str | None, _TIME] = None,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
) -> None:
    """Erase the entries that are older than an age, or than a time, for good."""
    from reidsdk.gallery import Gallery

    limit = _limit(older_than, before)
    with Gallery(path, threads=1) as gallery:
        _report(path, gallery.expire(limit, dry_run=dry_run), len(gallery), dry_run, as_json)


def _limit(age: str | None, before: str | None) -> datetime:
    from reidsdk.labels import as_typed_time

    now = datetime.now(UTC)
    if before is not None and age is None:
        if (limit := as_typed_time(before, "--before")) > now:
            raise InputError(f"--before {before}: that is yet to come, and would erase everything")
        return limit
    if age is None or before is not None:
        raise InputError("give either --older-than 30d or --before 2026-05-01")
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([a-z]+)", age.lower())
    if not (match and match[2] in _UNITS):
        raise InputError(f"--older-than {age}: write a number and {', '.join(_UNITS)}, as in 30d")
    return now - timedelta(seconds=min(float(match[1]) * _UNITS[match[2]], 1000 * _UNITS["y"]))


def _report(path: Path, count: int, entries: int, dry_run: bool, as_json: bool) -> None:
    result = {"gallery": path, "erased": count, "entries": entries, "dry_run": dry_run}
    would = f"Would erase {count:,} of the {entries:,} entries of {path}."
    did = f"Erased {count:,} entries. {path} holds {entries:,}."
    show(as_json, result, would if dry_run else did)
