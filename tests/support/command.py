"""Finds the repository and plait's build folder, which PLAIT_TEST_BUILD may name, and runs the built command."""

import os
import subprocess
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("PLAIT_TEST_BUILD", REPOSITORY / "build")).resolve()
PLAIT = str(BUILD / "bin" / "plait")
_SHAKESPEARE = REPOSITORY.parent / "shared/data/shakespeare.txt"
TEXT = _SHAKESPEARE if _SHAKESPEARE.exists() else REPOSITORY / "docs/pytorch.md"  # for the examples to train on
PATIENCE = 60


def environment(**variables):
    return {name: value for name, value in os.environ.items() if not name.startswith("PLAIT_")} | variables


def plait(*arguments, under=(), variables=None, **options):
    """Runs the command to its end. `under` is a command that starts it, such as taskset."""
    if "input" not in options:
        options["stdin"] = subprocess.DEVNULL
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    command = [str(word) for word in (*under, PLAIT, *arguments)]
    return subprocess.run(command, env=environment(**variables or {}), timeout=PATIENCE, check=False, **options)


def output(*arguments, **options):
    result = plait(*arguments, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout
