"""Compares plait with the MPI libraries and with fi_pingpong, all on the tcp provider of one libfabric."""

import shutil
import socket
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

from bench import BenchError
from bench.job import start_job
from bench.libraries import Libraries
from bench.loopback import check_uses_loopback
from bench.page import figure, ratio_text, table
from bench.peers import install
from bench.process import Command, Process, progress, run
from bench.sizes import MIB, format_size
from bench.summary import Ratio

PROVIDER = {"FI_PROVIDER": "tcp"}
OVER_FABRIC = {
    "plait": {"PLAIT_TRANSPORT": "ofi", "PLAIT_INTERFACE": "one"},
    "openmpi": {"OMPI_MCA_pml": "cm", "OMPI_MCA_mtl": "ofi", "OMPI_MCA_mtl_ofi_provider_include": "tcp"},
    "mpich": {"MPIR_CVAR_CH4_NETMOD": "ofi", "MPIR_CVAR_NOLOCAL": "1"},
}
# Open MPI refuses the loopback interface. So each job gets a network namespace with another one, whose traffic to
# itself still goes over loopback.
OWN_NETWORK = "ip link set lo up && ip link add one up type veth peer two && ip link set two up && "
OWN_NETWORK += 'ip address add 10.0.0.1/24 dev one && exec "$@"'
LONGEST_PING_PONG = 4 * MIB
PING_PONG_SECONDS = 0.1


def same_libfabric(libraries: Libraries) -> dict[str, str]:
    """The variables that make a program use the libfabric that conda-forge's MPI libraries bring."""
    prefix = libraries.options.peers / "mpich"
    install(prefix)
    return {**PROVIDER, "LD_PRELOAD": str(prefix / "lib/libfabric.so.1")}


def fabric_timer(libraries: Libraries, name: str, ranks: int, cpus: list[int]) -> Command:
    command = libraries.timer(name, ranks, cpus)
    words, environment = list(command.words), {**command.environment, **PROVIDER, **OVER_FABRIC[name]}
    if name == "plait":
        words[2:2] = ["--hosts", ranks]
        environment |= same_libfabric(libraries)
    words[:0] = ["unshare", "--user", "--map-root-user", "--net", "sh", "-c", OWN_NETWORK, "sh"]
    environment["FI_TCP_IFACE"] = "one"
    return check_uses_loopback(libraries, name, replace(command, words=words, environment=environment), ranks)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as holder:
        return int(holder.getsockname()[1])


def is_listened_at(port: int) -> bool:
    return f":{port:04X} 00000000:0000 0A" in Path("/proc/net/tcp").read_text()


def time_fi_pingpong(libraries: Libraries, size: int, trips: int, cpus: list[int]) -> float:
    """The seconds of a round trip."""
    port, limit = free_port(), libraries.options.limit
    words: list[str | int] = ["fi_pingpong", "-p", "tcp", "-e", "rdm", "-d", "lo", "-S", size, "-I", trips]
    environment = same_libfabric(libraries)
    server = Process(Command([*words, "-B", port], environment, cpus[:1]))
    try:
        while not is_listened_at(port):
            if server.wait(0) is not None:
                raise server.failure("fi_pingpong did not start")
            time.sleep(0.002)
        output = run(Command([*words, "-P", port, "127.0.0.1"], environment, cpus[-1:]), limit)
    finally:
        server.stop()
    return 2e-6 * float(output.split()[-2])  # it gives the microseconds for one way


def measure_ping_pong(libraries: Libraries, ranks: int, cpus: list[int]) -> dict[str, Any] | None:
    options = libraries.options
    if "plait" not in options.contestants or ranks != 2:
        return None
    if not shutil.which("fi_pingpong"):
        raise BenchError("fi_pingpong is not on PATH: install libfabric-bin")
    cases = []
    with start_job("plait", fabric_timer(libraries, "plait", ranks, cpus), ranks) as job:
        for size in (size for size in options.sizes if size <= LONGEST_PING_PONG):
            progress(f"  ping_pong {format_size(size)}")
            trips = 1 + int(PING_PONG_SECONDS / job.batch("ping_pong", size, 10, 20, options.limit).seconds)
            pairs = [
                (
                    job.batch("ping_pong", size, 1, trips, options.limit).seconds,
                    time_fi_pingpong(libraries, size, trips, cpus),
                )
                for _ in range(options.rounds)
            ]
            cases.append({"size": size, "pairs": pairs})
    return {"cases": cases}


def ping_pong_ratios(result: Mapping[str, Any]) -> list[Ratio]:
    return [
        Ratio(median(peer / plait for plait, peer in case["pairs"]), size=format_size(case["size"]))
        for case in result["cases"]
    ]


def ping_pong_table(result: Mapping[str, Any]) -> str:
    rows = (
        [ratio.size, *(figure(median(own) * 1e6) for own in zip(*case["pairs"], strict=True)), ratio_text(ratio.value)]
        for case, ratio in zip(result["cases"], ping_pong_ratios(result), strict=True)
    )
    return table(["Size", "plait", "fi_pingpong", "Ratio"], rows) + "\n"
