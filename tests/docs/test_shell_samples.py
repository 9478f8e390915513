"""Runs the manual's commands, a page in one shell, as a user who has installed plait in ~/.local."""

import gzip
import os
import re
import sys
import tarfile

import pytest
from command import BUILD, REPOSITORY
from manual import find, output, samples_in

SHELL = samples_in("sh", "console")
MPICH = 'mpiexec() { mpiexec.mpich "$@"; }\n'

# A command takes the first row that matches, in either table.
NOT_RUN = {
    r"make install ": "it would configure the build folder anew; the fixture runs its last step",
    r"make |cmake --build build ": "it builds, or runs tests; CI itself comes through the same Makefile",
    r"pip install |python3 -m venv ": "it downloads PyTorch; `make test-installs` does that",
    r".*(node0|gpu-host)|srun ": "it needs other hosts; tests/launchers makes some, and runs these launchers",
    r".*(torchrun|python) .*\.py": "each process would import PyTorch; tests/torch runs the examples and samples",
    r"gpu/run ": "it needs a GPU; tests/scripts/test_gpu_run.py tests its parts",
    r"plait status": "it would ask the jobs of other tests; tests/tools/test_status.py has its own",
    r"plait plot build/bench\.json": "it needs the results of `make bench`; tests/bench draws such a file",
    r".*build/bin/test_": "ctest runs that program",
}
# These run, with flags at the end that keep them short.
RUN = {
    r".*plait bench (replay|--trace-path)": "--num-replays 1",
    r"plait bench embedding": "--rows 100 --batch-size 8 -n 1",
    r"(PLAIT_\w+=\S+ |mpiexec -n \d+ )*plait bench": "--sizes 1K -n 2 -w 0",
    r"((PLAIT|FI)_\w+=\S+ |build/bin/)*plait (run|plot|info|tune .*--time)|export |ln -s |cc |cmake ": "",
}


def commands(sample):
    lines = sample.code.splitlines()
    typed = [line[2:] for line in lines if line.startswith("$ ")] if sample.language == "console" else lines
    return list(filter(None, (re.sub(r"(^| +)# .*", "", line) for line in typed)))


def is_excused(command):
    return any(re.match(pattern, command) for pattern in NOT_RUN)


def flags_for(command):
    """None unless the command is run."""
    rows = [] if is_excused(command) else RUN.items()
    return next((flags for pattern, flags in rows if re.match(pattern, command)), None)


def runs(sample):
    return [f"{command} {flags_for(command)}" for command in commands(sample) if flags_for(command) is not None]


def shown_output(sample):
    """Patterns for the lines that follow the commands of a session, whose hosts and pids vary."""
    if sample.language == "console" and not is_excused(commands(sample)[-1]):
        for line in sample.code.splitlines():
            if not line.startswith("$ "):
                yield re.sub(r"(host|pid)\\ \w+", r"\1 [^,)]+", re.escape(line)).replace(r"\.\.\.", ".*")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Holds the installation, and the files that the commands name."""
    home = tmp_path_factory.mktemp("home")
    output("cmake", "--install", BUILD, "--prefix", home / ".local")
    (home / "build").symlink_to(BUILD)
    (home / "examples").symlink_to(REPOSITORY / "examples")
    (home / "my_program").symlink_to(BUILD / "bin/example_allreduce")
    (home / "total.c").write_text(find("c", "getting-started").code)
    (home / "CMakeLists.txt").write_text(find("cmake", "getting-started").code)
    output(home / ".local/bin/plait", "bench", "allreduce", "-e", "16", "-J", "a.json", "-J", "b.csv", folder=home)

    trace = b'[{"comms": "all_reduce", "in_msg_size": 4, "out_msg_size": 4, "dtype": "float"}]'
    (home / "traces").mkdir()
    (home / "traces/rank-0.json").write_bytes(trace)
    (home / "resnet.json.gz").write_bytes(gzip.compress(trace))
    with tarfile.open(home / "dlrm_pytorch_et.tar.gz", "w:gz") as archive:
        archive.add(home / "traces", "traces")
    return home


def test_each_command_is_run_or_has_a_reason():
    typed = [command for sample in SHELL for command in commands(sample)]
    assert [command for command in typed if flags_for(command) is None and not is_excused(command)] == []


@pytest.mark.parametrize("page", sorted({sample.page.stem for sample in SHELL if runs(sample)}))
def test_the_commands_of_a_page_succeed_and_print_what_it_shows(page, home):
    samples = [sample for sample in SHELL if sample.page.stem == page]
    # `set -e` would overlook a failure in front of &&.
    checked = "".join(f"{command} || exit\n" for sample in samples for command in runs(sample))
    variables = {"HOME": str(home), "PATH": f"{home}/.local/bin:{os.environ['PATH']}", "PYTHON": sys.executable}
    printed = output("bash", "-xc", MPICH + checked, folder=home, **variables)
    for line in (line for sample in samples for line in shown_output(sample)):
        assert re.search(f"^{line}$", printed, re.MULTILINE), printed
