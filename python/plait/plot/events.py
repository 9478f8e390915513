"""Reads a trace's events one by one, so that the file need not fit into memory."""

import json
import re
from collections.abc import Iterator
from typing import Any

from . import PlotError
from .source import Source

# Brackets pass too, so that files may be joined end to end, and so do the zeros that a crashed host leaves.
BETWEEN_EVENTS = re.compile(r"[\s,\[\]\0\ufeff]*")
LONGEST_EVENT = 1 << 20
LONGEST_TOKEN = len("\\u0000")


def read_events(source: Source) -> Iterator[Any]:
    """An unfinished last event, as a killed job leaves it, is dropped and sets the source's cut_off."""
    decode, skip = json.JSONDecoder().raw_decode, BETWEEN_EVENTS.match
    text, lines, fault = "", 0, None
    for piece in source.pieces():
        text += piece
        position, fault = 0, None
        try:
            while (position := skip(text, position).end()) < len(text):  # type: ignore[union-attr]
                event, position = decode(text, position)
                yield event
        except json.JSONDecodeError as error:
            fault = f"{source.path}, line {lines + error.lineno} is broken JSON: {error.msg}"
            at_end = error.msg.startswith("Unterminated") or len(text[error.pos :].rstrip("\0\r\n")) <= LONGEST_TOKEN
            if not at_end or len(text[position:].rstrip("\0")) > LONGEST_EVENT:
                raise PlotError(fault) from error
        except (RecursionError, ValueError) as error:
            raise PlotError(f"{source.path} nests too deeply or has too long a number: {error}") from error
        lines += text.count("\n", 0, position)
        text = text[position:].rstrip("\0")
    source.cut_off |= bool(fault)
