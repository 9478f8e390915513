"""Finds the manual's pages and their samples, and runs commands for the tests in this folder."""

import os
import re
import subprocess
import textwrap
from dataclasses import dataclass
from pathlib import Path

from command import REPOSITORY

PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]
FENCE = re.compile(r"^ *```(\S*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class Sample:
    page: Path
    line: int
    language: str
    code: str

    def __repr__(self):
        return f"{self.page.name}:{self.line}"


SAMPLES = [
    Sample(page, fence.string.count("\n", 0, fence.start(2)) + 1, fence[1], textwrap.dedent(fence[2]))
    for page in PAGES
    for fence in FENCE.finditer(page.read_text())
]


def samples_in(*languages):
    return [sample for sample in SAMPLES if sample.language in languages]


def find(language, page, words=""):
    """A test names its sample by some of its words, so that pages need no marks and may be rearranged."""
    found = [sample for sample in samples_in(language) if sample.page.stem == page and words in sample.code]
    assert len(found) == 1, f"{page}.md must have one {language} sample with {words!r}, but has {found}"
    return found[0]


def output(*command, folder=None, **variables):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("PLAIT_", "LD_"))}
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    result = subprocess.run(command, cwd=folder, env=inherited | variables, text=True, timeout=300, **streams)
    assert result.returncode == 0, result.stdout
    return result.stdout
