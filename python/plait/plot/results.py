"""Reads the JSON and CSV of `plait bench`, and the JSON of `python -m bench`, as rows of one form."""

import json
from collections import ChainMap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import PlotError
from .csv_rows import read_csv_rows
from .source import Source

FORMAT = 1
MOST_BYTES = 32 << 20
NEVER_IN_PLACE = ("barrier", "sendrecv", "alltoallv", "incast", "multicast")
LARGEST = 1e18
SHORTEST_TIME = 1e-6  # µs


@dataclass(frozen=True)
class Row:
    """One measurement, with all that its file says of it. A name with dots is a column of CSV or a path in JSON."""

    place: str
    fields: Mapping[str, Any]

    def with_fields(self, **fields: object) -> "Row":
        return Row(self.place, ChainMap(fields, self.fields))  # type: ignore[arg-type]

    def get(self, name: str) -> object:
        if name in self.fields:
            return self.fields[name]
        value: object = self.fields
        for step in name.split("."):
            value = value.get(step) if isinstance(value, Mapping) else None
        return value

    def fault(self, name: str, expected: str) -> PlotError:
        value = self.get(name)
        return PlotError(
            f'{self.place}: "{name}" ' + ("is missing" if value is None else f"is {value!r:.40}, not {expected}")
        )

    def text(self, name: str) -> str:
        """The same for a value from JSON and from CSV, and empty for none."""
        value = self.get(name)
        if isinstance(value, list | dict):
            raise self.fault(name, "a word or a number")
        return "" if value is None else f"{value:.15g}" if isinstance(value, float) else str(value).strip()

    def word(self, name: str) -> str:
        return self.text(name).lower()

    def number(self, name: str, expected: str = "a number", least: float = 0) -> float:
        value = self.get(name)
        if isinstance(value, bool) or not isinstance(value, int | float) or not least <= value <= LARGEST:
            raise self.fault(name, f"{expected} from {least:g} to {LARGEST:g}")
        return value

    def time(self, name: str) -> float:
        return self.number(name, "a time", SHORTEST_TIME)

    def size(self, name: str = "size") -> int:
        if (size := self.number(name, "a size")) % 1:
            raise self.fault(name, "a whole number of bytes")
        return int(size)

    def is_wrong(self, name: str) -> bool:
        return self.get(name) is not None and self.number(name) > 0

    def entries(self, name: str) -> Iterator[tuple[str, dict[str, Any]]]:
        """The objects in a list, with their places."""
        entries = self.get(name)
        if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
            raise self.fault(name, "a list of objects")
        return ((f"{self.place}, {name}[{index}]", entry) for index, entry in enumerate(entries))


def document_rows(document: Row, name: str) -> Iterator[Row]:
    """As in CSV, each of an overlap's collectives has a row to itself."""
    for place, entry in document.entries(name):
        row = Row(place, ChainMap(entry, document.fields))  # type: ignore[arg-type]
        if "collectives" in entry:
            yield from (
                Row(place, row.with_fields(collectives=one).fields) for place, one in row.entries("collectives")
            )
        else:
            yield row


def json_rows(path: Path, text: str) -> Iterator[Row]:
    try:
        document = json.loads(text)
    except json.JSONDecodeError as error:
        at_end = not text[error.pos :].strip() or error.msg.startswith("Unterminated")
        raise PlotError(f"{path} is {'cut off' if at_end else 'broken JSON'}: {error}") from error
    except (RecursionError, ValueError) as error:
        raise PlotError(f"{path} nests too deeply or has too long a number: {error}") from error
    fields = document if isinstance(document, dict) else {}
    suites = {name: suite for name, suite in fields.items() if isinstance(suite, dict) and "cpu_model" in suite}
    if "mode" in fields:
        as_in_csv = {name.lower(): value for name, value in fields.items()}
        yield from document_rows(Row(str(path), as_in_csv), "results")
    elif not suites:
        raise PlotError(f"{path} is JSON, but not from plait bench, python -m bench or PLAIT_TRACE")
    for name, suite in suites.items():
        if "medians" in suite:
            comparison = Row(f"{path}, {name}", suite).with_fields(mode="comparison", suite=name, format=FORMAT)
            yield from document_rows(comparison, "medians")


def placements(row: Row) -> Iterator[Row]:
    """A sweep's row holds two measurements. For a call that has no form in place, the second repeats the first."""
    if row.word("mode") != "sweep":
        yield row
    elif row.word("collective") in NEVER_IN_PLACE:
        yield row.with_fields(placement="out_of_place")
    else:
        yield from (row.with_fields(placement=placement) for placement in ("out_of_place", "in_place"))


def read_text(source: Source) -> str:
    pieces = []
    for piece in source.pieces():
        if source.bytes_read > MOST_BYTES:
            raise PlotError(f"{source.path} has over {MOST_BYTES >> 20} MiB, which is the most for results")
        pieces.append(piece)
    if source.cut_off:
        raise PlotError(f"{source.path} is cut off")
    return "".join(pieces)


def read_rows(source: Source) -> list[Row]:
    if source.is_trace():
        raise PlotError(f"{source.path} is a trace, which needs a picture of its own")
    path, text = source.path, read_text(source)
    if text.lstrip().startswith(("{", "[")):
        rows = list(json_rows(path, text))
    else:
        rows = [Row(place, fields) for place, fields in read_csv_rows(str(path), text)]
    if not rows:
        raise PlotError(f"{path} has no results that can be drawn")
    for row in rows:
        if row.get("format") != FORMAT:
            raise row.fault("format", f"{FORMAT}, the one that this version of plait reads")
    return [half for row in rows for half in placements(row)]
