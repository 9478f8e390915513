"""The benchmark compares only like with like, and sums up by arithmetic that can be checked by hand."""

from bench.medians import like_medians, ratios_by_size

NEAR, FAR, THRESHOLD = 0.08e-6, 0.33e-6, 0.17


def batches(times, before, after=None):
    return [(time, before, after or before) for time in times]


def test_placements_are_kept_apart():
    own = batches([1, 2, 90], NEAR) + batches([10, 30, 20], FAR)
    assert like_medians({"a": own}, THRESHOLD) == {"near": {"a": 2}, "far": {"a": 20}}


def test_a_batch_during_which_the_cores_moved_is_dropped():
    own = batches([1, 2, 3], NEAR) + batches([50] * 4, NEAR, FAR) + batches([50] * 4, FAR, NEAR)
    assert like_medians({"a": own}, THRESHOLD) == {"near": {"a": 2}}


def test_a_placement_that_one_library_hardly_saw_is_not_compared():
    both = batches([1] * 3, NEAR) + batches([4] * 3, FAR)
    mostly_far = batches([2] * 2, NEAR) + batches([8] * 4, FAR)
    assert like_medians({"a": both, "b": mostly_far}, THRESHOLD) == {"far": {"a": 4, "b": 8}}


def test_the_threshold_decides_what_is_far():
    assert like_medians({"a": batches([5], FAR)}, threshold=1) == {"near": {"a": 5}}


def test_a_case_counts_once_with_the_placement_in_which_plait_does_worse():
    own, peer = batches([1] * 3, NEAR) + batches([4] * 3, FAR), batches([3] * 3, NEAR) + batches([2] * 3, FAR)
    case = {"size": 64, "batches": {"plait": own, "fast": peer, "slow": batches([9] * 3, NEAR) + batches([9] * 3, FAR)}}
    assert ratios_by_size([case], THRESHOLD, "scan") == [(0.5, "scan", "64 B")]


def test_there_is_no_ratio_without_a_peer():
    assert ratios_by_size([{"size": 8, "batches": {"plait": batches([1] * 3, NEAR)}}], THRESHOLD) == []
