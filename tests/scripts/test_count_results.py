"""The closing line of CI counts what the JUnit files hold, and hides no failure."""

import subprocess
import sys

import pytest
from command import REPOSITORY

SCRIPT = REPOSITORY / "scripts/count_results.py"
PASSED = "<testcase><system-out>failure</system-out></testcase>"


def suite(*cases):
    return f"<testsuite>{''.join(cases)}</testsuite>"


@pytest.mark.parametrize(
    ("second_file", "flags", "line", "status"),
    [
        (f"<testsuites>{suite(PASSED, PASSED)}</testsuites>", [], "3 passed, 0 failed", 0),
        (suite("<testcase><skipped/></testcase>"), [], "1 passed, 0 failed, 1 skipped", 0),
        (suite("<testcase><failure/></testcase>", "<testcase><error/></testcase>"), [], "1 passed, 2 failed", 1),
        (suite("<testcase><failure/></testcase>"), ["--failed", "make test"], "1 passed, 1 failed", 1),
        (suite(PASSED), ["--failed", "make lint"], "2 passed, 1 failed", 1),
        (suite(), [], "1 passed, 1 failed", 1),
        ("<testsuite><test", [], "1 passed, 1 failed", 1),
        (None, [], "1 passed, 1 failed", 1),
    ],
    ids=["passes", "skip", "failures", "recorded part", "unrecorded part", "no tests", "cut short", "missing"],
)
def test_the_last_line_sums_all_files(tmp_path, second_file, flags, line, status):
    files = [tmp_path / "first.xml", tmp_path / "second.xml"]
    files[0].write_text(suite(PASSED))
    if second_file:
        files[1].write_text(second_file)
    result = subprocess.run([sys.executable, SCRIPT, *flags, *files], capture_output=True, text=True, check=False)
    assert (result.stdout.splitlines()[-1], result.returncode) == (line, status)
