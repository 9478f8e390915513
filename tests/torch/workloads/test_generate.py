"""The text generation example, with a pretrained GPT-2."""

import importlib
import runpy
import sys

import pytest
from command import REPOSITORY
from launcher import launch
from ranks import on_ranks, run

EXAMPLE = REPOSITORY / "examples/generate.py"
PROMPT = "The café on the corner"


@pytest.fixture
def generate(monkeypatch):
    importlib.import_module("transformers.models.gpt2.modeling_gpt2")
    importlib.import_module("transformers.models.auto.tokenization_auto")
    main = runpy.run_path(str(EXAMPLE))["main"]

    def with_flags(*flags):
        monkeypatch.setattr(sys, "argv", ["generate.py", PROMPT, "--model=distilbert/distilgpt2", *flags])
        return lambda rank: main()

    return with_flags


def test_two_ranks_write_what_one_process_writes(generate, capfd):
    script = generate("--tokens=12", "--seed=1")
    run(script, 1, backend=None)
    alone = capfd.readouterr().out
    assert alone.startswith(PROMPT)
    assert len(alone) > len(PROMPT) + 12
    launch(script, 2)
    assert capfd.readouterr().out == alone


@on_ranks(1, backend=None)
def test_a_text_longer_than_the_model_takes_is_refused(rank, generate):
    with pytest.raises(SystemExit, match="takes 1024 tokens, but the prompt has 5 and --tokens is 1020"):
        generate("--tokens=1020")(rank)
