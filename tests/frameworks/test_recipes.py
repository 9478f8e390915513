"""The recipes of docs/frameworks.md, under plait run. `make test-frameworks` runs them, and installs DeepSpeed."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from command import PLAIT

TESTS = Path(__file__).resolve().parents[1]


def run(recipe, *arguments, **variables):
    folders = [TESTS / name for name in ("docs", "support", "torch/workloads")]
    folders += filter(None, [os.environ.get("PYTHONPATH")])
    variables |= {"PYTHONPATH": os.pathsep.join(map(str, folders)), "HF_HUB_OFFLINE": "1", "GLOO_SOCKET_IFNAME": "lo"}
    command = [PLAIT, "run", "-n", "2", sys.executable, TESTS / "frameworks/recipes.py", recipe, *arguments]
    result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=600)
    assert (result.returncode, result.stdout.count("same as one process")) == (0, 2), result.stdout + result.stderr


@pytest.mark.parametrize("recipe", ["trainer", "tp_plan", "lightning", "by_hand", "gloo"])
def test_a_recipe_gives_what_one_process_does(recipe, tmp_path):
    run(recipe, tmp_path)


def test_the_trainer_needs_no_change_under_replace_gloo(tmp_path):
    run("trainer", tmp_path, PLAIT_REPLACE_GLOO="1")


@pytest.mark.parametrize("stage", ["1", "2", "3"])
def test_deepspeeds_zero_gives_what_one_process_does(stage, tmp_path):
    run("zero", tmp_path, stage, DS_ACCELERATOR="cpu", TRITON_CACHE_DIR=str(tmp_path))
