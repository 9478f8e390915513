"""Message sizes as people type and read them."""

import re
from argparse import ArgumentTypeError

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
UNITS = {"G": GIB, "M": MIB, "K": KIB, "": 1}


def parse_size(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?)(?:([KMG])I?)?B?", "".join(text.upper().split()))
    size = float(match[1]) * UNITS[match[2] or ""] if match else 0
    if size % 4 or not 4 <= size <= GIB:
        raise ArgumentTypeError(f"{text!r} is not a multiple of 4 bytes from 4 B to 1 GiB, such as 8, 64k or 1MiB")
    return int(size)


def format_size(size: int) -> str:
    prefix = next(prefix for prefix, unit in UNITS.items() if size % unit == 0)
    return f"{size // UNITS[prefix]} {prefix}iB" if prefix else f"{size} B"
