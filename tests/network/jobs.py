"""Starts ranks on hosts with the four plain variables, and tells them what to do."""

import json
import select
import sys
from pathlib import Path

from command import BUILD
from namespaces import PATIENCE

LIBRARY = BUILD / "lib/libplait.so"
PORT = 29500


class Rank:
    def __init__(self, host, rank, size, master, **settings):
        plain = {"RANK": rank, "WORLD_SIZE": size, "MASTER_ADDR": master, "MASTER_PORT": PORT}
        program = Path(__file__).with_name("rank_program.py")
        self.process = host.start(sys.executable, "-S", program, LIBRARY, variables=plain | settings)

    def ask(self, *request):
        print(json.dumps(request), file=self.process.stdin, flush=True)

    def has_answered(self, within):
        return bool(select.select([self.process.stdout], [], [], within)[0])

    def outcome(self):
        assert self.has_answered(PATIENCE), "the rank hangs"
        line = self.process.stdout.readline()
        assert line, "the rank has crashed or got a wrong result"
        return json.loads(line)


def ask(ranks, *request):
    for rank in ranks:
        rank.ask(*request)


def expect_success(ranks):
    assert [rank.outcome() for rank in ranks] == [{"status": "ok"}] * len(ranks)


def do(ranks, *request):
    ask(ranks, *request)
    expect_success(ranks)


def start_ranks(hosts, master=None, **settings):
    """hosts has an entry for each rank."""
    return [Rank(host, rank, len(hosts), master or hosts[0].address(), **settings) for rank, host in enumerate(hosts)]


def start_job(hosts, master=None, **settings):
    ranks = start_ranks(hosts, master, **settings)
    do(ranks, "join")
    return ranks


def exercise(ranks):
    """Afterwards every two ranks are connected."""
    for count in (1, 1000, 50_000):
        do(ranks, "collectives", count)
