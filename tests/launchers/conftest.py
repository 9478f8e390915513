import subprocess
from pathlib import Path

import pytest
from command import BUILD

pytest.register_assert_rewrite("cluster")
from cluster import Host, connect  # noqa: E402


def compiled(name, tmp_path_factory):
    here, library = Path(__file__).parent, BUILD / "lib"
    program = tmp_path_factory.mktemp(name) / name
    flags = [f"-I{here.parents[1] / 'include'}", f"-L{library}", f"-Wl,-rpath,{library}", "-lplait", "-pthread"]
    subprocess.run(["cc", here / f"{name}.c", "-o", program, *flags], check=True)
    return program


@pytest.fixture(scope="session")
def member(tmp_path_factory):
    return compiled("member", tmp_path_factory)


@pytest.fixture(scope="session")
def counted(tmp_path_factory):
    return compiled("counted", tmp_path_factory)


@pytest.fixture
def hosts(tmp_path):
    if subprocess.run(["unshare", "--net", "--uts", "--mount", "true"], check=False).returncode:
        pytest.skip("making hosts out of namespaces takes root")
    pair = Host("a", tmp_path), Host("b", tmp_path)
    try:
        connect(*pair)
        yield pair
    finally:
        for host in pair:
            host.close()


@pytest.fixture
def a(hosts):
    return hosts[0]


@pytest.fixture
def b(hosts):
    return hosts[1]
