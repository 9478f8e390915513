"""Keeps the rows that --only asks for."""

import re
from argparse import ArgumentTypeError
from collections.abc import Sequence
from typing import NamedTuple

from . import PlotError
from .results import Row
from .units import parse_size


class Choice(NamedTuple):
    field: str
    values: frozenset[str]  # as `plain` gives them
    typed: str

    def ranges(self) -> list[range]:
        """Of values such as 2, 4-7 or 4:7, with both their ends."""
        ranges = []
        for word in self.typed.partition("=")[2].split(","):
            if not (match := re.fullmatch(r"(\d{1,9})(?:[-:](\d{1,9}))?", word.strip())):
                raise PlotError(f"--only {self.typed}: give numbers or ranges, as in {self.field}=1,4-7")
            ranges.append(range(int(match[1]), int(match[2] or match[1]) + 1))
        return ranges


def plain(word: str) -> str:
    return re.sub(r"[\s_-]", "", word.lower())


def parse_choice(text: str) -> Choice:
    field, _, values = text.partition("=")
    field, words = field.strip().lower().replace("-", "_"), [plain(word) for word in values.split(",")]
    if not field or not all(words):
        raise ArgumentTypeError(f"{text!r} is not FIELD=VALUES, such as type=float32,bfloat16")
    return Choice(field, frozenset([str(parse_size(word)) for word in words] if field == "size" else words), text)


def choose(rows: list[Row], choices: Sequence[Choice]) -> list[Row]:
    """A row without the field stays, so that a choice for one kind of file does not empty another."""
    for field, values, typed in choices:
        present = dict.fromkeys(filter(None, (row.text(field) for row in rows)))
        if not present:
            raise PlotError(f'--only {typed}: no result has a field "{field}"')
        if not values <= set(map(plain, present)):
            raise PlotError(f"--only {typed}: the results have only {', '.join(present):.400}")
        rows = [row for row in rows if plain(row.text(field)) in values or not row.text(field)]
    return rows
