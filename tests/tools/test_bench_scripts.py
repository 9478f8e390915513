"""Scripts for nccl-tests and PARAM: how they start ranks, the groups that they make, and the rows that they parse."""

import json
import os
import re
import signal
import subprocess

import pytest
from benchmarks import BRIEF, bench, rows, run_with_shim, sweep_with_shim
from command import PATIENCE, PLAIT, environment, output, plait
from drivers import no_driver, stand_in

CPU = ["--device", "cpu"]
LAUNCHERS = {
    "plait run": [PLAIT, "run"],
    "mpich": ["mpiexec.mpich"],
    "openmpi": ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe"],
}


def param_rows(*arguments):
    lines = output("bench", *arguments, *CPU, *BRIEF).splitlines()
    return [line.split() for line in lines if line.startswith("\tCOMMS-RES")]


def test_under_the_name_of_a_program_it_has_that_programs_sizes(tmp_path):
    link = tmp_path / "all_gather_perf"
    link.symlink_to(PLAIT)
    line = f"{link} -g 2 -e 3M -b 1M -n 1 -w 0"
    table = subprocess.check_output(line.split(), env=environment(**no_driver(tmp_path)), text=True, timeout=PATIENCE)
    assert [row[:2] for row in rows(table)] == [[str(size << 20), str(size << 17)] for size in (1, 2, 3)]
    assert "device: cpu" in table
    assert table.endswith("# Collective test concluded: all_gather_perf\n#\n")
    assert [row["size"] for row in bench("pt/comms.py", *CPU, *BRIEF)["results"]] == [8, 16, 32, 64]


@pytest.mark.parametrize(("program", "device"), [("reduce_perf", "cuda"), ("comms.py", "cuda"), ("reduce", "cpu")])
def test_only_the_other_tools_programs_take_a_gpu_unasked(program, device):
    report = bench(program, "-g", 2, "-e", 8, *BRIEF, variables=stand_in(2))
    assert (report["device"], report["ranks"], report["wrong"]) == (device, 2, 0)


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_each_process_of_a_launcher_starts_its_ranks_and_a_pipe_gets_only_results(launcher):
    under = [*LAUNCHERS[launcher], "-n", 2]
    report = bench("alltoall", "-g", 3, "--ss", 96, *BRIEF, under=under, variables={"TERM": "xterm"})
    assert (report["ranks"], report["results"][0]["count"], report["wrong"]) == (6, 4, 0)


def test_the_status_of_such_a_rank_reaches_the_launcher():
    under = [PLAIT, "run", "-n", 2]
    result = plait("bench", "allreduce", "-t", 2, "-e", 8, *BRIEF, under=under, variables={"NCCL_TESTS_MIN_BW": "9999"})
    assert result.returncode == 1
    assert re.search(r"# Avg bus bandwidth    : \S+ FAILED\n", result.stdout)


def test_gpus_and_threads_multiply_and_may_be_on_simulated_hosts():
    report = bench("barrier", "-g", 2, "-t", 2, "--hosts", 2, *BRIEF)
    assert (report["ranks"], report["conditions"]["hosts"]) == (4, 2)


@pytest.mark.parametrize(
    ("setting", "flags", "groups"),
    [
        ("SPLIT=MOD 2", [], [{0, 2, 4}, {1, 3, 5}]),
        ("SPLIT=/4", [], [{0, 1, 2, 3}, {4, 5}]),
        ("SPLIT=and 0x2", [], [{0, 1, 4, 5}, {2, 3}]),
        ("SPLIT=OR 0b101", [], [{0, 1, 4, 5}, {2, 3}]),
        ("SPLIT_MASK=0x5", [], [{0, 2}, {1, 3}, {4}, {5}]),
        ("SPLIT=% 2", ["-g", 2], [{0, 1, 4, 5}, {2, 3}]),
    ],
)
def test_the_split_makes_the_groups_of_nccl_tests(setting, flags, groups):
    variables = dict([f"NCCL_TESTS_{setting}".split("=")])
    result = run_with_shim("colours", "allreduce", "--ranks", 6, *flags, "-e", 8, *BRIEF, **variables)
    assert result.returncode == 0, result.stderr
    members = {}
    for rank, colour in re.findall(r"rank (\d) colour (\d)", result.stderr):
        members.setdefault(colour, set()).add(int(rank))
    assert sorted(members.values(), key=min) == groups


def test_a_mode_without_groups_warns_of_the_split():
    result = plait("bench", "pt2pt", "--ranks", 2, "-e", 8, *BRIEF, variables={"NCCL_TESTS_SPLIT": "MOD 2"})
    assert (result.returncode, result.stderr.count("NCCL_TESTS_SPLIT has no effect")) == (0, 1)


def test_endless_cycles_print_until_they_are_stopped():
    command = [PLAIT, "bench", "allreduce", "-g", "2", "-N", "0", "-b", "8", "-e", "16", "-n", "1", "-w", "0"]
    with subprocess.Popen(command, env=environment(), stdout=subprocess.PIPE, text=True) as job:
        printed = (line.split()[0] for line in job.stdout if not line.startswith("#"))
        sizes = [next(printed) for _ in range(20)]
        job.terminate()
        job.communicate(timeout=PATIENCE)
    assert sizes == ["8", "16"] * 10
    assert job.returncode in (-signal.SIGTERM, 128 + signal.SIGTERM)


@pytest.mark.parametrize(
    ("ranks", "flags"), [(1, ""), (4, "-z 0 -m 2"), (4, "--device cuda -z 0"), (8, "--reuse -u 1")]
)
def test_a_hypercube_gathers_all_blocks(ranks, flags):
    (row,) = bench("hypercube", "--ranks", ranks, "--ss", "64K", *flags.split(), *BRIEF, variables=stand_in())[
        "results"
    ]
    for half in row["out_of_place"], row["in_place"]:
        assert half["wrong"] == 0
        assert half["busbw"] == half["algbw"] == pytest.approx(65.536 * (1 - 1 / ranks) / half["time_us"], rel=1e-4)


def test_a_hypercube_sends_to_its_neighbours_and_is_checked():
    sends = set(re.findall(r"(\d)>(\d)", sweep_with_shim("trace", "hypercube", "--ranks", 4).stderr))
    assert {int(a) ^ int(b) for a, b in sends} == {0, 1, 2}
    assert sweep_with_shim("lose", "hypercube", "--ranks", 2).returncode == 1


def test_scans_are_right_for_every_reduction():
    flags = ["--collective", "scan,exscan", "-d", "int8,bfloat16,double", "-o", "all", "--ss", "4K", "-n", 1, "-w", 0]
    report = bench(*flags, "--ranks", 5)
    assert (len(report["results"]), report["wrong"]) == (2 * (7 + 5 + 5), 0)


@pytest.mark.parametrize("name", ["scan", "exscan"])
def test_a_scan_that_is_left_out_is_wrong(name):
    assert sweep_with_shim("skip", name, "--ranks", 3).returncode == 1


@pytest.mark.parametrize("flags", ["-z 0", "-z 1", "-z 0 --reuse"])
def test_the_device_times_its_calls(flags):
    line = f"allreduce --ranks 2 --ss 1M --device cuda --use-device-time {flags}"
    report = bench(*line.split(), *BRIEF, variables=stand_in())
    assert (report["wrong"], report["results"][0]["in_place"]["time_us"] > 10) == (0, True)


def test_a_dry_run_checks_but_makes_no_call_and_no_file(tmp_path):
    result = sweep_with_shim("trace", "allreduce", "--ranks", 2, "--dry-run", "-J", tmp_path / "run.json")
    assert (result.returncode, result.stderr, rows(result.stdout), os.listdir(tmp_path)) == (0, "", [], [])
    assert plait("bench", "reduce", "--ranks", 2, "-r", 2, "--dry-run").returncode == 2


def test_rows_of_param_have_its_labels_and_the_documents_figures(tmp_path):
    line = "--collective all_reduce,all_to_all --data-types long --b 96 --e 96 --tag t --ranks 3"
    heading, reduced, _, exchanged = param_rows(*line.split(), "-J", tmp_path / "run.json")
    assert " ".join(heading) == (
        "COMMS-RES total-size (B) nElementsPerRank Latency(us):p50 p75 p95 Min Max AlgBW(GB/s) BusBW(GB/s)"
    )
    assert reduced[:3] == ["COMMS-RES-all_reduce-long-t", "96", "12"]
    assert exchanged[:3] == ["COMMS-RES-all_to_all-long-t", "96", "4"]
    first, second = json.loads((tmp_path / "run.json").read_text())["results"]
    for row, time, factor in (reduced, first["in_place"], 4 / 3), (exchanged, second["out_of_place"], 2 / 3):
        low, middle, high = (time["over_ranks"][name] for name in ("min", "p50", "max"))
        latencies = [middle, (middle + high) / 2, middle + 0.9 * (high - middle), low, high]
        assert list(map(float, row[3:8])) == pytest.approx(latencies, abs=0.06, rel=1e-4)
        assert list(map(float, row[8:])) == pytest.approx([0.096 / middle, 0.096 / middle * factor], abs=0.001)


@pytest.mark.parametrize(
    ("flags", "start", "fields"),
    [
        ("--pt2pt one2one", "COMMS-RES-pt2pt-float32 64", 12),
        ("--pair --collective-pair all_gather", "COMMS-RES-all_reduce-float32 128 16 16", 11),
        ("--mode comms-compute --num-compute 1", "COMMS-RES-all_reduce-float32 64 16", 13),
        ("--bitwidth 16 --hosts 2", "COMMS-RES-QUANT-all_reduce-float32 64 16", 7),
    ],
)
def test_each_benchmark_of_param_has_its_row(flags, start, fields):
    _, row = param_rows(*flags.split(), "--ss", 64, "--ranks", 2)
    assert (" ".join(row).startswith(f"{start} "), len(row)) == (True, fields)


def test_a_named_mode_keeps_its_own_table():
    assert not param_rows("sweep", "--collective", "all_reduce", "--ss", 64)
