"""plait bench says where it has measured, as the ranks themselves saw it."""

import json
import os
import re
import socket

import pytest
from benchmarks import BRIEF, bench
from command import PLAIT, output, plait
from drivers import stand_in

BARRIER = ["barrier", *BRIEF]
CPUS = sorted(os.sched_getaffinity(0))


def conditions_of(launch, script):
    """Each rank runs the shell's script, which ends with what to start the benchmark under."""
    words = ["sh", "-c", f'{script} "$@"', "sh", PLAIT, "bench", *BARRIER, "--json"]
    return json.loads(output("run", *launch.split(), *words))["conditions"]


def test_table_and_document_say_the_same(tmp_path):
    table = output("bench", *BARRIER, "--ranks=3", "--hosts=2", "-J", tmp_path / "a", under=["taskset", "-c", CPUS[0]])
    facts = json.loads(output("info", "--json"))
    machine = facts["machine"]
    expected = {
        "hosts": 2,
        "machines": 1,
        "ranks_per_host": "1 to 2",
        "host_names": socket.gethostname(),
        "cpu": f"{machine['cpu_model'] or 'unknown model'} (cores: {machine['cores']}, CPUs: {machine['cpus']})",
        "isa": facts["instruction_sets"][0],
        "binding": f"3 ranks share CPU {CPUS[0]}",
        "transports": "shm, tcp on ranks 0-1; tcp on rank 2",
        "encryption": "TLS 1.3 between hosts",
        "settings": "defaults",
    }
    assert json.loads((tmp_path / "a").read_text())["conditions"] == expected | {"gpu": None}
    header = "".join(line for line in table.splitlines()[1:6] if line.startswith("# "))
    assert re.fullmatch("".join(f".*?: {re.escape(str(value))}" for value in expected.values()), header)


@pytest.mark.parametrize(
    ("hosts", "variables", "transports", "encryption"),
    [
        (1, {}, "shm", "none within a host"),
        (1, {"PLAIT_TRANSPORT": "tcp"}, "tcp", "none within a host"),
        (2, {"PLAIT_ENCRYPT": " Off"}, "tcp", "off"),
        (2, {}, "tcp", "TLS 1.3 between hosts"),
    ],
)
def test_transports_and_encryption_are_those_that_the_library_logs(hosts, variables, transports, encryption):
    run = plait("bench", *BARRIER, "--ranks=2", "--hosts", hosts, "--json", variables=variables | {"PLAIT_LOG": "info"})
    conditions = json.loads(run.stdout)["conditions"]
    assert (conditions["transports"], conditions["encryption"]) == (transports, encryption)
    assert set(re.findall(r"reaches rank .* over (\w+)", run.stderr)) == {transports}
    assert ("is encrypted with TLS 1.3" in run.stderr) == encryption.startswith("TLS")


@pytest.mark.skipif(len(CPUS) < 2, reason="needs two CPUs")
def test_binding_is_what_the_ranks_got():
    first, second = CPUS[:2]
    both = f"CPUs {first}{'-' if second == first + 1 else ','}{second}"
    in_turn = f"taskset -c $((PLAIT_RANK % 2 ? {second} : {first}))"
    assert conditions_of("-n 2 --bind none", in_turn)["binding"] == f"each rank has 1 of {both} to itself"
    assert conditions_of("-n 3 --bind none", in_turn)["binding"] == f"3 ranks share {both}, each bound to 1"
    assert conditions_of("-n 2", f"taskset -c {first},{second}")["binding"] == f"2 ranks share {both}"


def test_hosts_that_differ_are_told_apart():
    odd = "export PLAIT_HOST=b PLAIT_ISA=scalar HWLOC_SYNTHETIC='package:1 core:3 pu:2'"
    conditions = conditions_of("-n 4", f"[ $((PLAIT_RANK % 2)) = 0 ] || {odd}; exec")
    assert conditions["ranks_per_host"] == "2, interleaved"
    assert conditions["cpu"].endswith(" on ranks 0,2; unknown model (cores: 3, CPUs: 6) on ranks 1,3")
    assert conditions["isa"].endswith(" on ranks 0,2; scalar on ranks 1,3")
    assert conditions["settings"] == "PLAIT_ISA=scalar on ranks 1,3"


def test_many_values_and_ranks_stay_short():
    conditions = conditions_of("-n 40", "PLAIT_LINGER=$((PLAIT_RANK % 2 ? 10 + PLAIT_RANK : 9)) exec")
    assert re.fullmatch(
        r"PLAIT_LINGER=9 on 20 ranks 0,2,4,[\d,]{20,40}\.\.\.; PLAIT_LINGER=11 on rank 1; [^;]+; [^;]+; "
        r"17 more \(checksum \w{8}\)",
        conditions["settings"],
    )


def test_settings_leave_out_defaults_and_the_secret_and_stay_on_one_line():
    variables = {
        "PLAIT_SECRET": "never shown",
        "PLAIT_LINGER": "3000 ms",
        "PLAIT_CACHE_BYPASS": "8m",
        "PLAIT_TRANSPORT": "Auto",
        "PLAIT_TIMEOUT": "1h",
        "PLAIT_TILE": "4k\n",
    }
    table = output("bench", *BARRIER, "--topology=1x2", "-T", "1min", variables=variables)
    assert "\n# Settings: PLAIT_TOPOLOGY=1x2; PLAIT_TIMEOUT=60s; PLAIT_TILE=4k \n" in table
    assert "never shown" not in table


def test_a_tuning_file_is_known_by_its_rows(tmp_path):
    rows = json.loads(output("info", "--json"))["tuning"]["built_in"]
    seen = set()
    for kept in rows, rows[:-2] + rows[-1:]:
        (tmp_path / "t").write_text("".join(f"{row}\n" for row in kept))
        seen.add(bench(*BARRIER, variables={"PLAIT_TUNING": "t"}, cwd=tmp_path)["conditions"]["settings"])
    assert [text[:24] for text in seen] == ["PLAIT_TUNING=t (checksum"] * 2


def test_a_gpu_is_named():
    (device,) = json.loads(output("info", "--json", variables=stand_in()))["cuda"]["devices"]
    assert bench(*BARRIER, "--device=cuda", variables=stand_in())["conditions"]["gpu"] == device["name"]
