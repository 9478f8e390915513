"""Markdown tables, and their places in a page."""

import re
from collections.abc import Iterable, Mapping, Sequence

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


def ratio_text(ratio: float) -> str:
    return f"{figure(ratio)}\N{MULTIPLICATION SIGN}"


def split_page(page: str, name: str) -> tuple[str, str, str]:
    """What lies before, between and after the section's markers, which are added at the end if the page lacks them."""
    begin, end = f"<!-- bench:{name} -->", f"<!-- /bench:{name} -->"
    if begin not in page and end not in page:
        page = f"{page.rstrip()}\n\n{begin}{end}\n".lstrip()
    if not (parts := re.fullmatch(f"(.*?{re.escape(begin)})(.*?)({re.escape(end)}.*)", page, re.DOTALL)):
        raise BenchError(f"the page needs {begin} followed by {end}, or neither")
    return parts[1], parts[2], parts[3]


def replace_section(page: str, name: str, text: str) -> str:
    before, _, after = split_page(page, name)
    return f"{before}\n{text}\n{after}"


def replace_rows(
    page: str, name: str, header: Sequence[str], changes: Mapping[str, Sequence[str] | None], order: Sequence[str] = ()
) -> str:
    """Changes the rows of the section's table whose first cell is a key of changes; None removes one."""
    lines = split_page(page, name)[1].strip().splitlines()[2:]
    old = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    cells = {title: rest for title, *rest in old} | dict(changes)
    rows = [[title, *own] for title in dict.fromkeys([*order, *cells]) if (own := cells.get(title))]
    return replace_section(
        page, name, "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])
    )
