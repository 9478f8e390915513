"""Gives each test a cluster of its own."""

import contextlib

import pytest

pytest.register_assert_rewrite("jobs", "namespaces")

from namespaces import Cluster  # noqa: E402


@pytest.fixture
def cluster(tmp_path_factory):
    # A short name, since it will hold Unix sockets.
    with contextlib.closing(Cluster(tmp_path_factory.mktemp("net"))) as made:
        yield made
