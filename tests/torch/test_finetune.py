"""The fine-tuning example, as its users run it."""

import re
import runpy
import subprocess
import sys

import pytest
from command import REPOSITORY, TEXT

EXAMPLE = REPOSITORY / "examples/finetune.py"
TORCHRUN = ["-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", "2"]


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(str(EXAMPLE))


def finetune(*arguments, launcher=()):
    command = [sys.executable, *launcher, EXAMPLE, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=600)


def losses(launcher):
    result = finetune(TEXT, "--steps=4", "--batch=2", "--sequence-length=32", "--no-dropout", launcher=launcher)
    assert result.returncode == 0, result.stderr
    assert re.search(r"^median step time \d+ ms$", result.stdout, re.MULTILINE)
    return [float(loss) for loss in re.findall(r"loss (\S+)", result.stdout)]


def test_two_ranks_follow_one_process():
    alone = losses(launcher=())
    assert len(alone) == 4
    assert losses(TORCHRUN) == pytest.approx(alone, abs=1e-3)


def test_a_short_text_is_refused(tmp_path):
    (tmp_path / "short.txt").write_text("To be")
    result = finetune(tmp_path / "short.txt")
    assert result.returncode == 1
    assert "short.txt is too short: 2 tokens, but --sequence-length is 64" in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"], ids=repr)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_text_reads_the_same_however_it_was_saved(example, tmp_path, encoding, newline):
    (tmp_path / "text").write_text("Café\nau lait\n", encoding, newline=newline)
    assert example["read_text"](tmp_path / "text", None) == "Café\nau lait\n"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No such file"),
        (b"", "holds no text"),
        (b"\xef\xbb\xbf \r\n", "holds no text"),
        (b"Caf\xe9", "--encoding"),
    ],
)
def test_an_unusable_file_is_refused_with_the_cause(example, tmp_path, content, message):
    if content is not None:
        (tmp_path / "text").write_bytes(content)
    with pytest.raises(example["InputError"], match=message):
        example["read_text"](tmp_path / "text", None)
