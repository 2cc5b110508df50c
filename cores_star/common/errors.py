"""The one exception that users are meant to read, and help in wording it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path


class CoresStarError(Exception):
    """Bad input, or a run that cannot go on. The message names the cause and the remedy."""


def listed(items: Sequence[object], most: int = 8, separator: str = ", ") -> str:
    shown = separator.join(map(str, items[:most]))
    return shown if len(items) <= most else f"{shown}{separator}and {len(items) - most:,} more"


def look_up[Item](table: Mapping[str, Item], name: str, flag: str) -> Item:
    if name not in table:
        raise CoresStarError(f"{flag} must be {' or '.join(table)}, not {name!r}.")
    return table[name]


def brief(error: BaseException) -> str:
    lines = str(error).strip().splitlines()
    return lines[0][:160] if lines else type(error).__name__


@contextmanager
def reading(path: Path, kind: str, remedy: str) -> Iterator[None]:
    """Turn whatever a parser raises on a missing, damaged or foreign file into one short error."""
    if not path.is_file():
        problem = "is a folder" if path.is_dir() else "does not exist"
        raise CoresStarError(f"The {kind} {path} {problem}. {remedy}")
    try:
        yield
    except CoresStarError:
        raise
    except Exception as error:
        raise CoresStarError(f"{path} is damaged or is not a {kind} ({brief(error)}). {remedy}") from error


def check_format_version(path: Path, found: object, newest: int) -> None:
    if not isinstance(found, int) or found < 1:
        raise ValueError(f"its format version is {found!r}")
    if found > newest:
        raise CoresStarError(
            f"{path} has format version {found}; this release reads up to {newest}. Upgrade cores-star."
        )
