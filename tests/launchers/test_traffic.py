"""What start-up costs a rank, counted at the store."""

import pytest

EXCHANGES, RECORD_BYTES = 2, 650


@pytest.mark.parametrize("ranks", [8, 64, 256])
def test_a_ranks_traffic_grows_linearly_with_the_world(a, counted, ranks):
    written, read_long = map(int, a.run("prlimit", "--nofile=4096", counted, ranks).split())
    assert 0 < written <= EXCHANGES * RECORD_BYTES
    assert ranks < read_long <= EXCHANGES * RECORD_BYTES * ranks
