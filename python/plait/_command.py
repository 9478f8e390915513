"""The ``plait`` that an installer puts on the PATH. It becomes the program that lies in the package."""

import os
import signal
import sys

PROGRAM = os.path.join(os.path.dirname(__file__), "bin", "plait")


def main() -> None:
    if not os.path.exists(PROGRAM):
        sys.exit("plait: this package was built without the command (PLAIT_TOOLS=OFF)")
    # The ranks must not inherit what Python has done at its start: it ignores these signals, and may set LC_CTYPE.
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    with open("/proc/self/environ", "rb") as original:
        variables = dict(entry.split(b"=", 1) for entry in original.read().split(b"\0") if entry.find(b"=") > 0)
    if sys.argv[1:2] == ["plot"] and not variables.get(b"PYTHON"):
        variables[b"PYTHON"] = os.fsencode(sys.executable)
    os.execve(PROGRAM, [PROGRAM, *sys.argv[1:]], variables)
