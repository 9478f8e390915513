"""Hosts made of namespaces, the networks between them, and faults on those networks.

All of it lies in one user namespace and has no route to the outside. A namespace lasts as long as a process that waits
on a pipe from the test, so nothing stays behind.
"""

import os
import re
import subprocess
import time

from command import environment

PATIENCE = 60
# Debian keeps nft and its like off an ordinary user's path.
PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"


def await_true(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)


class Place:
    """A set of namespaces in which commands can run."""

    def __init__(self, cluster, unshare):
        self.cluster = cluster
        holder = cluster.start(*unshare, "--net", "--uts", "--mount", "sh", "-c", "echo ready; exec cat")
        assert holder.stdout.readline() == "ready\n", "this system does not allow user and network namespaces"
        self.pid = holder.pid
        self.enter = [
            "nsenter",
            f"--target={self.pid}",
            "--user",
            "--preserve-credentials",
            "--net",
            "--uts",
            "--mount",
        ]

    def start(self, *command, **options):
        return self.cluster.start(*self.enter, *command, **options)

    def run(self, *command, script=""):
        process = self.start(*command)
        output, _ = process.communicate(script, timeout=PATIENCE)
        assert process.returncode == 0, command
        return output

    def ip(self, *lines):
        self.run("ip", "-batch", "-", script="\n".join(lines))


class Host(Place):
    """Interface ethN is on network N, with addresses of the IP versions that versions[N] lists."""

    def __init__(self, cluster, number, versions):
        super().__init__(cluster, [*cluster.switch.enter, "unshare"])
        self.number = number
        self.ip("link set lo up")
        for network, wanted in enumerate(versions):
            port, interface = self.port(network), f"eth{network}"
            cluster.switch.ip(
                f"link add {port} up master net{network} type veth peer name {interface} netns {self.pid}",
            )
            suffixes = {4: f"/24 dev {interface}", 6: f"/64 dev {interface} nodad"}
            additions = [f"address add {self.address(network, version)}{suffixes[version]}" for version in wanted]
            self.ip(*additions, f"link set {interface} up")

    def port(self, network=0):
        return f"port{self.number}-{network}"

    def address(self, network=0, version=4):
        return f"10.77.{network}.{self.number + 1}" if version == 4 else f"fd77:{network + 1}::{self.number + 1}"

    def set_names(self, own, addresses):
        """Sets the host's name, and its /etc/hosts from a dictionary of name and list of addresses."""
        table = self.cluster.folder / f"hosts{self.number}"
        table.write_text("".join(f"{address} {name}\n" for name in addresses for address in addresses[name]))
        self.run("mount", "--bind", table, "/etc/hosts")
        self.run("hostname", own)

    def take_ids_of_a_snapshot(self):
        """Ranks then find the same boot id and namespaces on all hosts that do this, as on cloned virtual machines."""
        proc = self.cluster.folder / "proc"
        for name in "sys/kernel/random/boot_id", "self/ns/pid", "thread-self/ns/net":
            (proc / name).parent.mkdir(parents=True, exist_ok=True)
            (proc / name).write_text("snapshot")
        self.run("mount", "--bind", proc, "/proc")

    def filter(self, *rules):
        """Replaces the nftables rules for the packets that arrive from other hosts."""
        chain = "\n".join(["type filter hook input priority 0", "iif lo accept", *rules])
        self.run("nft", "-f", "-", script=f"flush ruleset\ntable inet faults {{\nchain input {{\n{chain}\n}}\n}}\n")

    def counted_packets(self):
        return sum(map(int, re.findall(r"counter packets (\d+)", self.run("nft", "list", "ruleset"))))

    def unplug(self):
        """The host's own interface stays up, so neither side learns of it."""
        self.cluster.switch.ip(f"link set {self.port()} nomaster")

    def plug_in(self):
        self.cluster.switch.ip(f"link set {self.port()} master net0")

    def delay(self, milliseconds, jitter):
        """Leads network 0 through wirefilter, which works on kernels without netem too."""
        switch, hub = self.cluster.switch, self.cluster.folder / f"hub{self.number}"
        near, far, bridge = (f"{name}{self.number}" for name in ("near", "far", "slow"))
        switch.ip(
            f"link add {bridge} up type bridge",
            f"tuntap add {near} mode tap",
            f"tuntap add {far} mode tap",
            f"link set {self.port()} master {bridge}",
            f"link set {near} up master {bridge}",
            f"link set {far} up master net0",
        )
        switch.start("vde_switch", "--hub", "--tap", near, "--sock", hub)
        await_true((hub / "ctl").exists)
        switch.start("wirefilter", "-v", f"{hub}:tap://{far}", "-d", f"{milliseconds}+{jitter}")
        await_true(lambda: "LOWER_UP" in switch.run("ip", "link", "show", far))

    def peers(self):
        """The addresses at the far ends of the host's TCP connections."""
        lines = self.run("ss", "--no-header", "--tcp", "--numeric", "state", "established").splitlines()
        return {line.split()[3].rpartition(":")[0].strip("[]") for line in lines}

    def listeners(self):
        return self.run("ss", "--no-header", "--tcp", "--numeric", "--listening").splitlines()


class Cluster:
    NETWORKS = 3

    def __init__(self, folder):
        self.folder = folder
        self.processes = []
        self.hosts = 0
        self.switch = Place(self, ["unshare", "--user", "--map-root-user"])
        self.switch.ip(*(f"link add net{number} up type bridge mcast_snooping 0" for number in range(self.NETWORKS)))

    def add_host(self, *versions):
        self.hosts += 1
        return Host(self, self.hosts - 1, versions or [[4]])

    def start(self, *command, variables=None):
        process = subprocess.Popen(
            [str(word) for word in command],
            env=environment(PATH=PATH) | {name: str(value) for name, value in (variables or {}).items()},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self.processes.append(process)
        return process

    def close(self):
        for process in reversed(self.processes):
            with process:
                process.kill()
