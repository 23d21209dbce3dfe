"""GitHub's Markdown, in which a user's text stays text."""

import re
from collections.abc import Iterable, Sequence

# Brackets that make no link and underscores within a word are harmless, and left for those who read the file raw.
MARKUP = re.compile(r"[\\`*<>|&~$#]|(?<=\])[(:]|(?<![^\W_])_|_(?![^\W_])")


def escape(text: object) -> str:
    """Text on one line, which acts as neither Markdown nor HTML."""
    return MARKUP.sub(r"\\\g<0>", " ".join(str(text).split()))


def table(header: Sequence[str], rows: Iterable[Sequence[str]], numeric: Sequence[bool]) -> str:
    """A table whose `numeric` columns align right."""
    top, *body = ([escape(cell) for cell in row] for row in (header, *rows))
    rule = ["---:" if right else "---" for right in numeric]
    return "\n".join(f"| {' | '.join(row)} |" for row in (top, rule, *body))
