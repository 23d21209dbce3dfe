"""Errors that a user can mend, and the wording they share."""

import re
from collections.abc import Iterable
from difflib import get_close_matches


class UserError(ValueError):
    """Bad input. The command line prints the message alone, with no traceback."""


def some(items: Iterable[object], most: int = 5) -> str:
    """List the first few items, and count the rest."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def fold(name: str) -> str:
    """Reduce a name to what spellings of it share: letter case, spaces, hyphens and underscores aside."""
    return "_".join(name.casefold().replace("_", " ").replace("-", " ").split())


def words_of(name: str) -> list[str]:
    """The words of a column's or file's name, in lower case: `PatientID` has two."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def choose(name: str, known: Iterable[str], what: str) -> str:
    """Return the known name that `name` spells, or raise an error that lists the nearest ones."""
    names = list(known)
    if name in names:
        return name
    folded = {fold(option): option for option in names}
    if fold(name) in folded:
        return folded[fold(name)]
    nearest = [folded[match] for match in get_close_matches(fold(name), folded, n=3)]
    hint = f"Nearest: {some(nearest)}." if nearest else f"Known: {some(names, 40) or 'none'}."
    raise UserError(f"Unknown {what} {name!r}. {hint}")


def first_line(error: BaseException) -> str:
    """The gist of another library's error."""
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__


def require_once(given: dict[str, object], option: str, value: object) -> None:
    """Note an option's value, and refuse a second name or seed, since both may be meant. A number replaces another."""
    earlier = given.setdefault(option, value)
    if earlier != value and (not isinstance(value, int | float) or option.endswith("seed")):
        raise UserError(
            f"{option} is given twice, as {earlier} and as {value}. Give it once, with a list if it takes several."
        )
