"""Markdown tables, and their places in a page."""

import re
from collections.abc import Iterable, Sequence

from bench import BenchError


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Padded, so that it also reads well in a terminal."""
    lines = [header, *rows]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    padded = ([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in padded)


def figure(value: float) -> str:
    """Three significant digits, or a whole number, and never an exponent."""
    return f"{value:,.{0 if value >= 99.95 else 1 if value >= 9.995 else 2}f}"


def replace_section(page: str, name: str, text: str) -> str:
    """Puts text between the section's markers, which are added at the end if the page lacks them."""
    begin, end = f"<!-- bench:{name} -->", f"<!-- /bench:{name} -->"
    section = f"{begin}\n{text}\n{end}"
    replaced, count = re.subn(f"{re.escape(begin)}.*?{re.escape(end)}", lambda _: section, page, flags=re.DOTALL)
    if count == 0 and (begin in page or end in page):
        raise BenchError(f"the page needs {begin} followed by {end}, or neither")
    return replaced if count else f"{page.rstrip()}\n\n{section}\n".lstrip()
