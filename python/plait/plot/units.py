"""Sizes and times as people type and read them."""

import re
from argparse import ArgumentTypeError

TIME_UNITS = {"s": 1_000_000, "ms": 1000}
TYPED_TIME_UNITS = TIME_UNITS | {"": 1_000_000, "us": 1, "µs": 1, "min": 60_000_000, "h": 3_600_000_000}


def parse_time(text: str) -> float:
    """In µs."""
    match = re.fullmatch(r"\s*(\d{1,18}\.?\d*|\.\d+)\s*(\D*?)\s*", text.lower())
    if not match or match[2] not in TYPED_TIME_UNITS:
        raise ArgumentTypeError(f"{text!r} is not a time such as 1.5s, 200ms or 2min")
    return float(match[1]) * TYPED_TIME_UNITS[match[2]]


def parse_size(text: str) -> int:
    if not (match := re.fullmatch(r"(\d{1,18}(?:\.\d+)?)(?:([KMG])I?)?B?", text.upper())):
        raise ArgumentTypeError(f"{text!r} is not a size such as 8, 64k or 1MiB")
    return int(float(match[1]) * (1 << 10 * " KMG".index(match[2] or " ")))


def figure(value: float) -> str:
    """Three significant digits, or a whole number."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:.3g}"


def size_text(size: float) -> str:
    power = next((power for power in (4, 3, 2, 1) if size >= 1024**power), 0)
    return f"{figure(size / 1024**power)} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def time_unit(microseconds: float) -> tuple[int, str]:
    """The one that suits this time: its µs and its name."""
    return next(((scale, name) for name, scale in TIME_UNITS.items() if microseconds >= 0.9995 * scale), (1, "µs"))


def time_text(microseconds: float) -> str:
    scale, unit = time_unit(microseconds)
    return f"{figure(microseconds / scale)} {unit}"
