"""Removes each wait for the device from the library in turn, and demands that the C tests notice.

The waits are those marked by WAIT_POINT (src/device/driver/wait_point.h). One library is built, in which an environment
variable chooses the wait to leave out.
"""

import json
import os
import re
import select
import shlex
import signal
import subprocess
from pathlib import Path

import pytest
from command import BUILD, REPOSITORY

LIBRARY = BUILD / "lib" / "libplait.so"

# Every call of the driver is marked. Its waits are told from the others by their names.
DRIVER_WAIT = r"cu[A-Z]\w*(?:Wait|Synchronize)[A-Za-z0-9]*"
LABEL = rf"wait point (?:{DRIVER_WAIT}|device_\w+) [^\0]+"

# A queue that two streams share can stand in for the wait between them, so a removal may need several seeds to show.
SEEDS = range(12)
HUNG = 20


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds libplait, linked again with a device layer whose waits can be removed."""
    folder = tmp_path_factory.mktemp("library")
    library = LIBRARY.resolve().relative_to(BUILD)
    changes = {str(library): str(folder / LIBRARY.readlink())}
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        if Path(entry["file"]).is_relative_to(REPOSITORY / "src/device") and "plait_objects" in entry["command"]:
            words = shlex.split(entry["command"])
            output = words.index("-o") + 1
            original, words[output] = words[output], str(folder / f"{len(changes)}.o")
            changes[original] = words[output]
            header = Path(__file__).with_name("removable_waits.h")
            subprocess.run([*words, "-O0", "-w", "-include", header], cwd=BUILD, check=True)
    link = subprocess.check_output(["ninja", "-t", "commands", "-s", library], cwd=BUILD, text=True)
    words = [changes.get(word, word) for word in shlex.split(link.split("&&")[1]) if "--dependency-file" not in word]
    subprocess.run(words, cwd=BUILD, check=True)
    return folder


def strings_in(folder, pattern):
    return sorted(set(re.findall(rf"\0({pattern})(?=\0)", (folder / LIBRARY.readlink()).read_text("latin-1"))))


def has_kernels():
    return json.loads(subprocess.check_output([BUILD / "bin/plait", "info", "--json"]))["cuda"]["kernels"]


def first_failure(folder, removed, seed, seconds=None):
    """The first test that fails without the wait `removed`, or None. One that takes `seconds` has hung."""
    environment = os.environ | {
        "LD_LIBRARY_PATH": f"{folder}:{BUILD}/cuda-stand-in",
        "CUDA_DEVICE_MAX_CONNECTIONS": "8",
        "PLAIT_STAND_IN_SEED": str(seed),
        "PLAIT_TEST_REMOVED_WAIT": removed,
    }
    command = ["stdbuf", "-oL", BUILD / "bin" / "test_cuda_order"]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, bufsize=0) as run:
        while True:
            if not select.select([run.stdout], [], [], seconds)[0]:
                run.send_signal(signal.SIGALRM)
            line = run.stdout.readline().decode()
            if line.startswith("[  FAILED  ]"):
                run.kill()
                return line.split()[-1]
            if not line:
                break
    assert run.returncode == 0, "the program could not run"
    return None


def test_every_kind_of_wait_is_marked(folder):
    marked = {label.split()[2] for label in strings_in(folder, LABEL)}
    loaded = {symbol.partition("_")[0] for symbol in strings_in(folder, rf"{DRIVER_WAIT}(?:_v\d)?")}
    assert loaded >= {"cuStreamWaitEvent", "cuStreamWaitValue32", "cuStreamSynchronize"}
    assert marked >= loaded | {"device_wait_event", "device_wait_value", "device_op_lacks"}


def test_the_library_passes_with_all_its_waits(folder):
    assert first_failure(folder, "", SEEDS[0]) is None


def test_removing_any_wait_turns_a_test_red(folder):
    labels = strings_in(folder, LABEL)
    if not has_kernels():  # a library that was built without nvcc never takes the direct path
        labels = [label for label in labels if not re.search(r"lacks [12] |wait_event .*/commands\.c", label)]
    failures = {}
    for label in labels:
        failures[label] = next(filter(None, (first_failure(folder, label, seed, HUNG) for seed in SEEDS)), None)
        print(f"without {label}, {failures[label]} fails")
    assert failures
    assert not [label for label in labels if not failures[label]], "no test needs these waits"
