"""plait.jax, in real JAX processes. scenarios.py is what they run. `make test` has only the first test."""

import os
import re
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from command import PLAIT

TESTS = Path(__file__).resolve().parents[1]
PYTHON = os.environ.get("PLAIT_TEST_JAX_PYTHON", sys.executable)


def start(launcher, *scenario, **variables):
    folders = [TESTS / "docs", TESTS / "support", *filter(None, [os.environ.get("PYTHONPATH")])]
    variables |= {"PYTHONPATH": os.pathsep.join(map(str, folders)), "JAX_PLATFORMS": "cpu"}
    command = [str(word) for word in (*launcher, PYTHON, TESTS / "jax/scenarios.py", *scenario)]
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.run(command, env=os.environ | variables, text=True, timeout=600, **streams)


def run(ranks, *scenario, launcher=(PLAIT, "run", "-n"), flags=(), **variables):
    result = start([*launcher, ranks, *flags], *scenario, **variables)
    assert (result.returncode, result.stdout.count("scenario has ended")) == (0, ranks), result.stdout


def test_the_manuals_sample_a_subgroup_float16_and_a_lacking_function():
    run(3, "quick")


class TestLong:
    @pytest.mark.parametrize(
        ("scenario", "ranks"),
        [("types", 3), ("subgroups", 4), ("compiler", 8), ("contexts", 2), ("two_devices", 2), ("early_exit", 2)],
    )
    def test_a_scenario(self, scenario, ranks):
        run(ranks, scenario)

    @pytest.mark.parametrize("flags", [[], ["--hosts", 2, "--bind", "none"]], ids=["one host", "two hosts"])
    def test_data_parallel_training_follows_one_process(self, flags):
        run(3, "training", flags=flags)

    def test_plait_may_be_imported_first_and_a_job_may_have_one_process(self):
        run(1, "launched", IMPORT_PLAIT_FIRST="1")
        run(2, "launched", IMPORT_PLAIT_FIRST="1")

    @pytest.mark.parametrize(
        "launcher",
        [
            ["mpiexec.mpich", "-launcher", "fork", "-n"],
            ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "-n"],
            [sys.executable, "-m", "torch.distributed.run", "--standalone", "--no-python", "--nproc-per-node"],
        ],
        ids=["mpich", "openmpi", "torchrun"],
    )
    def test_other_launchers(self, launcher):
        run(2, "launched", launcher=launcher)

    def test_jaxs_own_arguments_need_no_launcher(self):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        with ThreadPoolExecutor() as pool:
            for result in pool.map(lambda rank: start([], "launched", address, 2, rank), range(2)):
                assert result.returncode == 0, result.stdout

    @pytest.mark.parametrize(
        ("kind", "told"),
        [
            ("killed", "rank 1 .*has died"),
            ("raises", "rank 1 .*left"),
            ("late", "timed out.*rank 1"),
            ("count", "disagree"),
        ],
    )
    def test_an_error_names_the_rank_at_fault(self, kind, told):
        result = start([PLAIT, "run", "-n", 2, "--prefix", "--keep-going"], "fault", kind)
        assert re.search(rf'\[0\] .*plait: .*"jax\[0, 1\]".*{told}', result.stdout), result.stdout

    def test_the_benchmark_times_every_call_on_both_libraries(self, tmp_path):
        flags = ["--suites=jax", "--sizes=1k", "--rounds=1", f"--json={tmp_path}/raw.json", f"--python={PYTHON}"]
        command = [sys.executable, "-m", "bench", f"--build={PLAIT.parents[1]}", *flags]
        table = subprocess.run(command, cwd=TESTS.parent, stdout=subprocess.PIPE, text=True, check=True).stdout
        assert len(re.findall(r"\| `\w+` +\| +[\d.,]+ \([\d.,]+.\)", table)) == 5, table
