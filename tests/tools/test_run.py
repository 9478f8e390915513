"""plait run: what ranks start with, and how a job ends."""

import os
import pty
import re
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from command import BUILD, PATIENCE, PLAIT, environment, output, plait
from processes import wait_until

IDLE = "while :; do sleep 0.05; done"


def shell(ranks, script, *flags):
    return ["run", "-n", str(ranks), *flags, "sh", "-c", script]


def state(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except (FileNotFoundError, ProcessLookupError):
        return None


def alive(pid):
    return state(pid) not in (None, "Z", "X")


@pytest.fixture
def start():
    """Starts jobs that the test talks to, and ends those that it leaves."""
    jobs = []

    def start_job(arguments, under=("env", "--default-signal"), **options):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        jobs.append(subprocess.Popen([*under, PLAIT, *arguments], env=environment(), text=True, **pipes | options))
        return jobs[-1]

    yield start_job
    for job in jobs:
        with job:
            job.kill()


def read_numbers(job, lines):
    return sorted([int(word) for word in job.stdout.readline().split()] for _ in range(lines))


def test_ranks_learn_their_place_and_a_fresh_rendezvous():
    script = "echo $PLAIT_RANK $PLAIT_SIZE $PLAIT_RENDEZVOUS"
    jobs = [output(*shell(3, script), variables={"PLAIT_RANK": "7"}).splitlines() for _ in range(2)]
    names = [lines[0].split()[2] for lines in jobs]
    assert sorted(jobs[0]) == [f"{rank} 3 {names[0]}" for rank in range(3)]
    assert re.fullmatch("local:[A-Za-z0-9]{16,64}", names[0])
    assert names[0] != names[1]


def test_ranks_get_a_fresh_secret_unless_one_is_set():
    def secrets(**variables):
        return set(output(*shell(2, "echo $PLAIT_SECRET"), variables=variables).split())

    (first,), (second,) = secrets(), secrets(PLAIT_SECRET=" ")
    assert re.fullmatch("[0-9a-f]{128}", first + second)
    assert first != second
    assert secrets(PLAIT_SECRET="sesame") == {"sesame"}


@pytest.mark.parametrize(("hosts", "expected"), [(1, "0000000"), (3, "0001122"), (5, "0011234"), (7, "0123456")])
def test_ranks_are_dealt_to_hosts_in_blocks(hosts, expected):
    printed = output("run", "-n", 7, "--hosts", hosts, "sh", "-c", "echo $PLAIT_RANK $PLAIT_HOST")
    assert sorted(printed.splitlines()) == [f"{rank} {host}" for rank, host in enumerate(expected)]


@pytest.mark.parametrize(("flags", "shares"), [([], [7]), (["--hosts", 3], [3, 2, 2])])
def test_ranks_get_torchruns_variables_whatever_an_outer_launcher_has_set(flags, shares):
    names = ["RANK", "WORLD_SIZE", "GROUP_RANK", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "MASTER_ADDR"]
    names.append("TORCHELASTIC_USE_AGENT_STORE")
    script = "echo $" + " $".join(names)
    printed = output("run", "-n", 7, *flags, "sh", "-c", script, variables=dict.fromkeys(names, "9"))
    places = [f"{host} {local} {share}" for host, share in enumerate(shares) for local in range(share)]
    assert sorted(printed.splitlines()) == [f"{rank} 7 {place} 127.0.0.1" for rank, place in enumerate(places)]


def test_the_master_port_is_kept_for_rank_0(start):
    (port,), (same,) = read_numbers(start(shell(2, f"echo $MASTER_PORT; {IDLE}")), 2)
    assert port == same
    with socket.socket() as stranger, pytest.raises(OSError, match="in use"):
        stranger.bind(("127.0.0.1", port))
    socket.create_server(("127.0.0.1", port)).close()


@pytest.mark.parametrize(
    ("ranks", "binding", "given", "threads"),
    [(2, "auto", "", 3), (2, "none", "", 3), (2, "core", "", 1), (7, "auto", "", 1), (2, "auto", "5", 5)],
)
def test_omp_num_threads_is_the_share_of_cores_unless_it_is_set(ranks, binding, given, threads):
    variables = {"HWLOC_SYNTHETIC": "core:6 pu:2", "OMP_NUM_THREADS": given}
    printed = output(*shell(ranks, "echo $OMP_NUM_THREADS", "--bind", binding), variables=variables)
    assert printed.split() == [str(threads)] * ranks


@pytest.mark.parametrize("flags", [["dp=2, tp=3"], ["2X3", "-n", 6], ["dp=-1,tp=3", "-n", 6]])
def test_a_topology_starts_the_ranks_that_it_needs(flags):
    script = 'echo "$PLAIT_RANK of $PLAIT_SIZE on $PLAIT_HOST in $PLAIT_TOPOLOGY"'
    printed = output("run", "--hosts", 2, "--topology", *flags, "sh", "-c", script)
    assert sorted(printed.splitlines()) == [f"{rank} of 6 on {rank // 3} in {flags[0]}" for rank in range(6)]


def test_more_hosts_than_ranks_are_refused():
    result = plait("run", "-n", 2, "--hosts", 3, "true")
    assert result.returncode == 2
    assert "--hosts cannot be 3: give from 1 to 2" in result.stderr


def test_arguments_after_the_program_reach_it_untouched():
    assert output("run", "-n", 1, "printf", "%s|", "-n", "--help", "a b", "$HOME", "") == "-n|--help|a b|$HOME||"


def test_ranks_inherit_no_blocked_signal_and_no_descriptor_but_their_exit_pipe():
    assert output("run", "-n", 2, "grep", "SigBlk", "/proc/self/status").split()[1::2] == ["0" * 16] * 2
    descriptors = output(*shell(2, "ls /proc/$$/fd; :"), under=["prlimit", "--nofile=1024"])
    assert sorted(descriptors.split()) == sorted(["0", "1", "2", "1023"] * 2)


def test_only_rank_0_reads_stdin():
    assert sorted(output(*shell(3, "echo $PLAIT_RANK:$(cat)"), input="text").split()) == ["0:text", "1:", "2:"]


def test_200_ranks_fit_under_1024_descriptors():
    printed = output(*shell(200, "echo $PLAIT_RANK"), under=["prlimit", "--nofile=1024"])
    assert sorted(map(int, printed.split())) == list(range(200))


def test_a_low_soft_limit_binds_the_ranks_but_not_the_launcher():
    assert output(*shell(40, "ulimit -n"), under=["prlimit", "--nofile=32:1024"]).split() == ["32"] * 40


def test_running_out_of_descriptors_is_explained():
    result = plait("run", "-n", 10, "sleep", 1000, under=["prlimit", "--nofile=32"])
    assert result.returncode == 1
    assert re.search("cannot start rank .* of 10.*ulimit -n", result.stderr)


def test_ranks_that_can_never_fit_are_refused_before_any_starts():
    result = plait("run", "-n", 40, "echo", "started", under=["prlimit", "--nofile=32"])
    assert (result.returncode, result.stdout) == (1, "")
    assert re.search("cannot start 40 ranks.*ulimit -n.*32", result.stderr)


@pytest.mark.parametrize(
    ("ranks", "binding", "expected"),
    [
        (1, "auto", "0-15"),
        (2, "auto", "0-7 8-15"),
        (3, "auto", "0-3 4-7 10-13"),
        (8, "auto", "0-1 2-3 4-5 6-7 8-9 10-11 12-13 14-15"),
        (10, "auto", "0 1 3 4 6 8 9 11 12 14"),
        (32, "auto", " ".join(str(rank // 2) for rank in range(32))),
        (2, "Core", "0-1 8-9"),
        (2, "none", "0-15 0-15"),
    ],
)
def test_ranks_get_equal_shares_of_a_pretended_machine(ranks, binding, expected):
    machine = {"HWLOC_SYNTHETIC": "package:2 core:4 pu:2"}
    result = plait("run", "-n", ranks, "--bind", binding, "-v", "true", variables=machine)
    assert re.findall(r"on CPUs (\S+)", result.stderr) == expected.split()


def cpus_of_ranks(ranks, *flags, allowed):
    program = [sys.executable, "-Sc", "import os; print(*os.sched_getaffinity(0))"]
    printed = output("run", "-n", ranks, *flags, *program, under=["taskset", "-c", ",".join(map(str, allowed))])
    return sorted(sorted(map(int, line.split())) for line in printed.splitlines())


def test_ranks_are_really_bound_within_the_launchers_cpus():
    allowed = sorted(os.sched_getaffinity(0))[-2:]
    assert cpus_of_ranks(4, allowed=allowed) == [[allowed[0]]] * 2 + [[allowed[-1]]] * 2
    assert cpus_of_ranks(2, allowed=allowed[-1:]) == [allowed[-1:]] * 2
    assert cpus_of_ranks(2, "--bind=none", allowed=allowed) == [allowed] * 2


def test_stdout_and_stderr_stay_apart_and_take_a_prefix():
    result = plait(*shell(2, r"printf 'a\n\nb\r\n'; printf '\r1%%\r2%%\n' >&2", "--prefix"), text=False)
    assert sorted(result.stdout.split(b"\n")) == [b"", b"[0] ", b"[0] a", b"[0] b\r", b"[1] ", b"[1] a", b"[1] b\r"]
    assert sorted(result.stderr.split(b"\n")) == [b"", b"\r[0] 1%\r[0] 2%", b"\r[1] 1%\r[1] 2%"]


def test_lines_written_in_pieces_stay_whole():
    program = """if True:
        import os
        for length in [1, 3, 200] * 30:
            for _ in range(length):
                os.write(1, os.environb[b"PLAIT_RANK"] * 500)
            os.write(1, b"\\n")"""
    lines = output("run", "-n", 4, sys.executable, "-Sc", program).splitlines()
    assert sorted(lines) == sorted(rank * 500 * length for rank in "0123" for length in [1, 3, 200] * 30)


def test_a_line_cut_by_a_full_stdio_buffer_waits_for_its_rest():
    program = """if True:
        import os, time
        first = os.environ["PLAIT_RANK"] == "0"
        os.write(1, b"a" * 4000 + b"\\n" + b"b" * 95 if first else b"")
        time.sleep(1.6 if first else 1.3)
        os.write(1, b"b\\n" if first else b"c\\n")"""
    assert sorted(output("run", "-n", 2, sys.executable, "-Sc", program).split()) == ["a" * 4000, "b" * 96, "c"]


def test_unfinished_last_lines_arrive_unmixed():
    assert sorted(output(*shell(3, "printf end$PLAIT_RANK")).split("\n")) == ["end0", "end1", "end2"]
    assert output(*shell(1, "printf out; printf err >&2"), stderr=subprocess.STDOUT) in ("out\nerr", "err\nout")


def test_one_ranks_bytes_pass_unchanged():
    data = bytes(range(256)) * 1000 + bytes(5 << 20)
    assert output("run", "-n", 1, "cat", input=data, text=False) == data


def test_a_prompt_shows_while_its_rank_waits(start):
    job = start(shell(1, "printf 'name? '; read name; echo $name"))
    assert job.stdout.read(6) == "name? "
    assert job.communicate("plait\n", timeout=PATIENCE)[0] == "plait\n"


def test_a_closed_pipe_ends_the_job_quietly(start):
    job = start(shell(2, "exec yes $$"))
    pid = int(job.stdout.readline())
    job.stdout.close()
    assert job.wait(PATIENCE) == 128 + signal.SIGPIPE
    assert job.stderr.read() == ""
    assert not alive(pid)


def test_a_full_disk_fails_the_job():
    with open("/dev/full", "w") as full:
        result = plait("run", "-n", 2, "echo", "lost", stdout=full)
    assert result.returncode == 1
    assert "No space left" in result.stderr


@pytest.mark.parametrize(
    ("action", "status", "words"),
    [("exit 3", 3, "exited with status 3"), ("kill -KILL $$", 137, r"was killed by signal 9 \(SIGKILL\)")],
)
def test_the_failed_rank_is_named_and_gives_the_status(action, status, words):
    result = plait(*shell(3, f"[ $PLAIT_RANK = 1 ] && printf oops >&2 && {action}; exec sleep 1000", "--grace=50ms"))
    assert result.returncode == status
    assert re.fullmatch(rf"oops\nplait run: rank 1 \(pid \d+\) {words}\n", result.stderr)


def test_survivors_get_time_to_explain_but_are_not_named(start):
    job = start(shell(2, "[ $PLAIT_RANK = 1 ] && echo $$ && exit 5; read _; echo peer gone >&2; kill $$", "--grace=1h"))
    pid = int(job.stdout.readline())
    wait_until(lambda: state(pid) is None)
    errors = job.communicate("\n", timeout=PATIENCE)[1]
    assert job.returncode == 5
    assert errors.startswith("peer gone\nplait run: rank 1 ")


DYING_RANK = """
import os, resource, signal
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1, signal.SIGUSR2])
print(os.environ["PLAIT_RANK"], os.getpid(), os.getppid(), flush=True)
while signal.sigwait([signal.SIGUSR1, signal.SIGUSR2]) == signal.SIGUSR2:
    os.closerange(0, 2048)
os._exit(1)
"""
EXIT, CLOSE_DESCRIPTORS = signal.SIGUSR1, signal.SIGUSR2


@pytest.mark.parametrize(
    "events",
    [
        [(2, EXIT), (0, EXIT), (1, EXIT)],
        [(2, CLOSE_DESCRIPTORS), (0, EXIT), (1, EXIT), (2, EXIT)],
        [(0, EXIT), (1, signal.SIGABRT), (2, signal.SIGKILL)],
    ],
    ids=["the earliest", "the first to close its descriptors", "the killed one"],
)
def test_the_first_failure_among_ranks_that_fail_together(start, events):
    job = start(["run", "-n", "3", sys.executable, "-Sc", DYING_RANK])
    ranks = read_numbers(job, 3)
    supervisor = ranks[0][2]
    os.kill(supervisor, signal.SIGSTOP)
    wait_until(lambda: state(supervisor) == "T")
    for rank, event in events:
        pid = ranks[rank][1]
        os.kill(pid, event)
        if event == CLOSE_DESCRIPTORS:
            wait_until(lambda pid=pid: not os.listdir(f"/proc/{pid}/fd"))
        else:
            wait_until(lambda pid=pid: not alive(pid))
    os.kill(supervisor, signal.SIGCONT)
    assert "plait run: rank 2 " in job.communicate(timeout=PATIENCE)[1]


def test_a_rank_killed_among_communicating_peers_is_named(start):
    job = start(["run", "-n", "4", "-v", PLAIT, "bench", "allreduce", "-e", "8", "-n", "2000000000"])
    pids = [int(job.stderr.readline().split()[6]) for _ in range(4)]
    assert job.stdout.readline().startswith("# plait")
    os.kill(pids[2], signal.SIGKILL)
    assert job.wait(PATIENCE) == 128 + signal.SIGKILL
    assert job.stderr.read().endswith(f"plait run: rank 2 (pid {pids[2]}) was killed by signal 9 (SIGKILL)\n")


def test_a_program_that_cannot_start_is_reported_once(tmp_path):
    (tmp_path / "data").touch()
    for name, status, reason in [("absent", 127, "No such file or directory"), ("data", 126, "Permission denied")]:
        result = plait("run", "-n", 4, tmp_path / name)
        assert (result.returncode, result.stderr) == (
            status,
            f'plait run: cannot start "{tmp_path / name}": {reason}\n',
        )


@pytest.mark.parametrize("name", ["INT", "TERM", "HUP", "QUIT", "USR1", "USR2"])
def test_signals_reach_every_rank(start, name):
    job = start(shell(2, f"trap 'echo caught; exit' {name}; trap 'exit 0' EXIT; echo $$; {IDLE}", "--grace=never"))
    read_numbers(job, 2)
    job.send_signal(signal.Signals[f"SIG{name}"])
    assert job.communicate(timeout=PATIENCE)[0] == "caught\n" * 2
    assert job.returncode == 0


def test_a_signal_ignored_by_nohup_stays_ignored(start):
    job = start(shell(1, "echo $$; read _; sleep 0.2", "--grace=0"), under=["nohup"])
    read_numbers(job, 1)
    job.send_signal(signal.SIGHUP)
    job.communicate("\n", timeout=PATIENCE)
    assert job.returncode == 0


STUBBORN_FAMILY = "trap '' TERM INT; echo $$ $(setsid sh -c 'sleep 1000 >&- & echo $$ $!; exec sleep 1000 >&-' &)"


@pytest.mark.parametrize("cause", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_descendant_outlives_a_signal_to_the_launcher(start, cause):
    job = start(shell(2, f"{STUBBORN_FAMILY}; exec sleep 1000", "--grace=50ms"))
    pids = [pid for line in read_numbers(job, 2) for pid in line]
    assert sum(map(alive, pids)) == 6
    job.send_signal(cause)
    assert f"ended by {cause.name}" in job.communicate(timeout=PATIENCE)[1]
    assert job.returncode in (128 + cause, -signal.SIGKILL)
    assert not any(map(alive, pids))


def test_no_descendant_outlives_a_successful_job():
    pids = output(*shell(2, STUBBORN_FAMILY, "--grace=50ms")).split()
    assert len(pids) == 6
    assert not any(map(alive, pids))


def test_ranks_die_with_their_supervisor(start):
    job = start(shell(2, "echo $$ $PPID; exec sleep 1000"))
    ranks = read_numbers(job, 2)
    os.kill(ranks[0][1], signal.SIGKILL)
    assert job.wait(PATIENCE) == 128 + signal.SIGKILL
    wait_until(lambda: not any(alive(pid) for pid, _ in ranks))


def test_a_stalled_reader_does_not_keep_the_job_from_ending(start):
    job = start(["run", "-n", "2", "yes"])
    assert job.stdout.read(1) == "y"
    time.sleep(0.2)
    job.terminate()
    assert job.wait(PATIENCE) == 128 + signal.SIGTERM


def test_on_a_terminal_rank_0_reads_it_and_ctrl_c_arrives_once(start):
    program = """if True:
        import os, signal
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        print("got", input(), os.isatty(1))
        signal.sigwait([signal.SIGINT])
        print("again:", signal.sigtimedwait([signal.SIGINT], 0.3))"""
    keyboard, terminal = pty.openpty()
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], terminal)
    under = ["env", "--default-signal", "setsid", "--ctty"]
    job = start(["run", "-n", "1", "--grace=never", sys.executable, "-Sc", program], under=under, **streams)
    os.close(terminal)
    with open(keyboard) as screen:
        os.write(keyboard, b"word\n")
        assert [screen.readline(), screen.readline()] == ["word\n", "got word True\n"]
        os.write(keyboard, b"\x03")
        assert screen.readline().endswith("again: None\n")
        assert job.wait(PATIENCE) == 0


def test_with_keep_going_the_others_outlive_a_failure_and_each_failure_is_named(start):
    script = "case $PLAIT_RANK in 0) read word; echo $word;; 1) echo $$; exit 3;; 2) echo $$; kill -9 $$;; esac"
    job = start(shell(3, script, "--keep-going", "--grace=0"))
    pids = read_numbers(job, 2)
    wait_until(lambda: not any(state(pid) for (pid,) in pids))
    printed, complaints = job.communicate("still here\n", PATIENCE)
    assert (job.returncode, printed) == (0, "still here\n")
    assert re.search("rank 1 .* status 3", complaints)
    assert re.search("rank 2 .*SIGKILL", complaints)


def test_with_keep_going_a_stopped_rank_is_woken_once_the_others_have_finished():
    result = plait(*shell(2, "[ $PLAIT_RANK = 0 ] || { kill -STOP $$; echo awake; }", "--keep-going"))
    assert (result.returncode, result.stdout) == (0, "awake\n")


def test_with_keep_going_a_job_fails_if_all_its_ranks_do():
    result = plait(*shell(2, "exit 3", "--keep-going"))
    assert result.returncode == 3
    assert sorted(re.findall(r"rank (\d) .* status 3", result.stderr)) == ["0", "1"]


def test_with_keep_going_a_signal_still_ends_the_job(start):
    job = start(shell(3, f"echo $$; [ $PLAIT_RANK = 2 ] || exit $PLAIT_RANK; {IDLE}", "--keep-going"))
    pids = read_numbers(job, 3)
    wait_until(lambda: sum(state(pid) is not None for (pid,) in pids) == 1)
    job.terminate()
    assert job.wait(PATIENCE) == 128 + signal.SIGTERM


def test_the_jacobi_example_gives_the_same_on_any_mesh():
    program = BUILD / "bin" / "example_jacobi"
    printed = {output("run", "-n", ranks, "--hosts", hosts, program) for ranks, hosts in [(1, 1), (3, 1), (4, 2)]}
    assert len(printed) == 1
    # By symmetry, one hot edge of four gives the centre a quarter of its 100 degrees.
    assert float(printed.pop().split()[6]) == pytest.approx(25, abs=0.3)


# With a host a rank only the launcher sees the death, and the last of two ranks has no majority without its word.
@pytest.mark.parametrize(("ranks", "hosts"), [(4, 1), (4, 2), (4, 4), (2, 2)])
def test_the_survivors_of_the_example_shrink_and_finish(ranks, hosts):
    printed = output("run", "-n", ranks, "--hosts", hosts, "--keep-going", BUILD / "bin" / "example_survive")
    total = int(printed.split()[-1])
    # The revocation can overtake a slow rank's fifth step, which all then do again without rank 0.
    assert total in (5 * ranks + 5 * (ranks - 1), 4 * ranks + 6 * (ranks - 1))
    expected = [f"rank {rank} is now {rank - 1} of {ranks - 1}, and counted {total}" for rank in range(1, ranks)]
    assert sorted(printed.splitlines()) == expected


@pytest.mark.parametrize(("ranks", "hosts"), [(4, 1), (4, 2), (4, 4), (2, 2)])
def test_the_example_returns_to_full_size_and_counts_as_an_undisturbed_run_would(ranks, hosts):
    printed = output("run", "-n", ranks, "--hosts", hosts, "--respawn", 1, BUILD / "bin" / "example_survive")
    names = [*(f"rank {rank}" for rank in range(1, ranks)), "a replacement"]
    expected = [f"{name} is now {rank} of {ranks}, and counted {10 * ranks}" for rank, name in enumerate(names)]
    assert sorted(printed.splitlines()) == sorted(expected)


def test_a_rank_is_reported_dead_when_it_ends_and_not_when_its_script_does():
    """Rank 0's script outlives it, and ends only when rank 1 has finished."""
    script = '"$0"; [ $PLAIT_RANK = 1 ] && kill $PPID; exec sleep 1000'
    result = plait(*shell(2, script, "--hosts=2"), BUILD / "bin" / "example_survive")
    assert result.stdout in [f"rank 1 is now 0 of 1, and counted {total}\n" for total in (14, 15)]


def test_an_ended_ranks_latest_messages_reach_only_its_own_job_with_the_earliest_last(start):
    name = start(shell(1, "echo $PLAIT_LAUNCHER_SOCKET; read word")).stdout.readline().strip()

    def connect(*messages):
        client = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        client.settimeout(PATIENCE)
        client.connect(f"\0plait/{name}")
        for message in messages:
            client.send(message)
        return client

    votes = [b"%08d" % group + b"x" * 20_000 for group in range(50)]
    with connect(b"job no 1") as early, connect(b"job no 2") as stranger:
        connect(b"job no 1", b"report 1: died", *votes, b"report 1: left").close()
        expected = [*reversed(votes), b"report 1: left"]
        assert [early.recv(32768) for _ in expected] == expected
        with connect(b"job no 1") as late:
            assert [late.recv(32768) for _ in expected] == expected
        connect(b"job no 2", b"report of another").close()
        assert stranger.recv(32768) == b"report of another"
