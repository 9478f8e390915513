"""Runs plait bench for the tests in this folder, as it is or with shim.c between it and the library."""

import functools
import json
import os
import subprocess
import tempfile
from pathlib import Path

from command import REPOSITORY, output, plait
from drivers import stand_in

BRIEF = ["-n", 2, "-w", 0]


def bench(*arguments, **options):
    return json.loads(output("bench", *arguments, "--json", **options))


def rows(table):
    return [line.split() for line in table.splitlines() if not line.startswith("#")]


@functools.cache
def shim_folder():
    folder = tempfile.TemporaryDirectory()
    flags = ["-shared", "-fPIC", "-D_GNU_SOURCE", f"-I{REPOSITORY}/include"]
    source = Path(__file__).with_name("shim.c")
    subprocess.run(["cc", *flags, source, "-o", f"{folder.name}/shim.so", "-ldl"], check=True)
    return folder


def shim():
    return Path(shim_folder().name, "shim.so")


def run_with_shim(fault, *arguments, **variables):
    variables |= stand_in() | {
        "LD_PRELOAD": str(shim()),
        "ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0",
        "PLAIT_TEST_SHIM": fault,
    }
    return plait("bench", *arguments, variables=variables)


def sweep_with_shim(fault, *arguments):
    return run_with_shim(fault, "-b", "96K", "-e", "96K", *BRIEF, *arguments)
