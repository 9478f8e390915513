"""Two hosts made of namespaces, joined by two links and cut off from everything else.

Host a has 10.1.0.1 and fd00:1::1 on eth0, and 10.2.0.1 on eth1; host b has the same with a 2 at the end. As on Debian,
each host's own name resolves to loopback.
"""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress

PATIENCE = 90
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


class Host:
    def __init__(self, name, folder):
        self.name = name
        self.folder = folder
        self.started = []
        names = folder / f"hosts-{name}"
        addresses = {"a": "10.1.0.1", "b": "10.1.0.2"} | {name: "127.0.1.1"}
        names.write_text("127.0.0.1 localhost\n" + "".join(f"{at} {host}\n" for host, at in addresses.items()))
        script = 'hostname "$0" && mount --bind "$1" /etc/hosts && ip link set lo up && echo ready && exec cat'
        self.holder = subprocess.Popen(
            ["unshare", "--net", "--uts", "--mount", "sh", "-c", script, name, names], **PIPES
        )
        assert self.holder.stdout.readline() == "ready\n", self.holder.stderr.read()
        self.enter = ["nsenter", f"--target={self.holder.pid}", "--net", "--uts", "--mount", f"--wd={folder}"]

    def start(self, *command, **variables):
        environment = {name: os.environ[name] for name in ("PATH", "HOME", "PYTHONPATH") if name in os.environ}
        environment |= {"PLAIT_TIMEOUT": "60s"} | {name: str(value) for name, value in variables.items()}
        command = [*self.enter, *map(str, command)]
        self.started.append(subprocess.Popen(command, env=environment, start_new_session=True, **PIPES))
        return self.started[-1]

    def run(self, *command, **variables):
        return output(self.start(*command, **variables))

    def end_processes(self):
        while self.started:
            with self.started.pop() as process, suppress(ProcessLookupError):
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)

    def close(self):
        self.end_processes()
        self.holder.communicate()


def connect(a, b):
    for link in "eth0", "eth1":
        a.run("ip", "link", "add", link, "type", "veth", "peer", "name", link, "netns", b.holder.pid)
    for number, host in enumerate((a, b), 1):
        host.run("ip", "address", "add", f"10.1.0.{number}/24", "dev", "eth0")
        host.run("ip", "address", "add", f"fd00:1::{number}/64", "dev", "eth0", "nodad")
        host.run("ip", "address", "add", f"10.2.0.{number}/24", "dev", "eth1")
        for link in "eth0", "eth1":
            host.run("ip", "link", "set", link, "up")


def output(process):
    printed, errors = process.communicate(timeout=PATIENCE)
    assert process.returncode == 0, printed + errors
    return printed


def failure(process):
    printed, errors = process.communicate(timeout=PATIENCE)
    assert process.returncode != 0, printed + errors
    assert '"rank"' not in printed
    return errors


def reports(*processes):
    """What the members that these processes are, or launched, have printed, by rank."""
    lines = [line for process in processes for line in output(process).splitlines()]
    return sorted(map(json.loads, lines), key=lambda report: report["rank"])


def check_job(size, *processes):
    found = reports(*processes)
    assert [(report["rank"], report["size"]) for report in found] == [(rank, size) for rank in range(size)]
    return found


def peers(found):
    return {address.removeprefix("::ffff:") for report in found for address in report["peers"]}


def plain(rank, size, address="10.1.0.1", port=29500, **more):
    """The variables that a Kubernetes operator would set."""
    return {"RANK": rank, "WORLD_SIZE": size, "MASTER_ADDR": address, "MASTER_PORT": port} | more


def serve_tcp_store(host, port=29500):
    """Starts PyTorch's TCPStore, and gives the variables with which a C program meets there."""
    script = f"""import sys, torch.distributed as dist
store = dist.TCPStore("localhost", {port}, is_master=True, wait_for_workers=False)
print(flush=True)
sys.stdin.read()"""
    assert host.start(sys.executable, "-c", script).stdout.readline()
    return {"TORCHELASTIC_USE_AGENT_STORE": True}
