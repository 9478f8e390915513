"""Sums JUnit files into one closing line, and fails if anything failed."""

import argparse
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree


def outcomes(file: Path) -> Iterator[str]:
    """Yields each test's outcome, and names the failures. A run that left no results counts as one failure."""
    try:
        cases = list(ElementTree.parse(file).iter("testcase"))
    except (OSError, ElementTree.ParseError):
        cases = []
    if not cases:
        print(f"FAILED {file.stem}: no results")
        yield "failed"
    for case in cases:
        tags = {child.tag for child in case}
        if tags & {"failure", "error"}:
            print(f"FAILED {file.stem}: {case.get('name')}")
            yield "failed"
        else:
            yield "skipped" if "skipped" in tags else "passed"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument(
        "--failed", action="append", default=[], metavar="PART", help="a part that failed, even if no file records that"
    )
    arguments = parser.parse_args()
    counts = Counter(outcome for file in arguments.files for outcome in outcomes(file))
    for part in arguments.failed:
        print(f"FAILED {part}")
    counts["failed"] = max(counts["failed"], len(arguments.failed))
    skipped = f", {counts['skipped']} skipped" if counts["skipped"] else ""
    print(f"{counts['passed']} passed, {counts['failed']} failed{skipped}")
    return 1 if counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
