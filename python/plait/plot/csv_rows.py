"""Reads a CSV file's rows, also after a spreadsheet has saved it."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import permutations

from . import PlotError

DELIMITERS = ",;\t"
HEADER = {"mode", "ranks"}  # columns by which it is known
TEXT_COLUMNS = {"tag", "version", "conditions.host_names"}
HEADER_WITHIN = 20  # lines; a title may stand above it
SPACES = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
# By decimal mark: a number's form, and the table that turns it into Python's.
NOTATIONS = {
    mark: (
        re.compile(rf"[+-]?(?:(?:[1-9]\d?\d?(?:[{groups}]\d{{3}})+|\d+)(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?"),
        str.maketrans(mark, ".", groups),
    )
    for mark, groups in [(".", "," + SPACES), (",", "." + SPACES)]
}


def column_name(cell: str) -> str:
    return "_".join(cell.lower().split())


def find_header(name: str, lines: list[str]) -> tuple[int, str]:
    """The header's index and its delimiter."""
    for index, line in enumerate(lines[:HEADER_WITHIN]):
        for delimiter in DELIMITERS:
            if {column_name(cell).strip('"') for cell in line.split(delimiter)} >= HEADER:
                return index, delimiter
    raise PlotError(
        f'{name} is neither JSON nor CSV with the columns "mode" and "ranks"; plait bench -J FILE writes them'
    )


def records(name: str, lines: list[str], start: int, delimiter: str) -> Iterator[tuple[str, dict[str, str]]]:
    """Each row's place and cells. A header may come again, with other columns, as where files were joined."""
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    columns: list[str] = []
    try:
        for padded in reader:
            place, cells = f"{name}, line {start + reader.line_num}", [cell.strip() for cell in padded]
            if set(heading := list(map(column_name, cells))) >= HEADER:
                columns = heading
                if twice := [column for column, count in Counter(columns).items() if column and count > 1]:
                    raise PlotError(f'{place} has more than one column "{twice[0]}"')
            elif any(cells):
                if len(cells) < len(columns) or any(cells[len(columns) :]):
                    cause = "it is cut off" if len(cells) < len(columns) else "a delimiter lacks its quotes"
                    raise PlotError(f"{place} has {len(cells)} fields and its header {len(columns)}: perhaps {cause}")
                yield place, dict(zip(columns, cells, strict=False))
    except csv.Error as error:
        raise PlotError(f"{name}, line {start + reader.line_num} is broken CSV: {error}") from error


def decimal_marks(cells: set[str], delimiter: str) -> list[str]:
    """Those that a file may be using. Unless another cell tells, 1.234 could be about one or about a thousand."""
    fitting = {mark: set(filter(form.fullmatch, cells)) for mark, (form, _) in NOTATIONS.items()}
    proven = [mark for mark, other in permutations(NOTATIONS) if fitting[mark] - fitting[other]]
    as_written = delimiter == "," and not any("," in cell for cell in fitting[","])
    return proven or (["."] if as_written else list(NOTATIONS))


def cell_value(place: str, column: str, cell: str, marks: list[str]) -> str | float | None:
    if column in TEXT_COLUMNS:
        # plait bench puts an apostrophe before text that a spreadsheet would run as a formula.
        return re.sub(r"^'(?=[=+@\t\r-])", "", cell)
    notations = (NOTATIONS[mark] for mark in marks)
    numbers = {float(cell.translate(table)) for form, table in notations if form.fullmatch(cell)}
    if len(numbers) > 1:
        choices = " or ".join(f"{number:g}" for number in sorted(numbers))
        raise PlotError(
            f"{place}: {cell} could be {choices}; save the file with commas between fields and decimal points"
        )
    return numbers.pop() if numbers else cell or None


def read_csv_rows(name: str, text: str) -> Iterator[tuple[str, dict[str, object]]]:
    """Each row's place and fields, with numbers as floats and None for an empty cell."""
    lines = io.StringIO(text, newline="").readlines()
    start, delimiter = find_header(name, lines)
    rows = list(records(name, lines, start, delimiter))
    marks = decimal_marks({row[column] for _, row in rows for column in row.keys() - TEXT_COLUMNS}, delimiter)
    for place, row in rows:
        yield place, {column: cell_value(place, column, cell, marks) for column, cell in row.items()}
