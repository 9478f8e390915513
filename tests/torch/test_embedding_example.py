"""The word vectors example moves from a subslice to another job, and follows one process."""

import contextlib
import importlib
import re

import pytest
from command import REPOSITORY, TEXT
from ranks import meet, run


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY / "examples")
    return importlib.import_module("word_vectors")


def test_training_goes_on_from_a_subslice_on_two_ranks(example, tmp_path, monkeypatch):
    def train(topology, size, folder, *options):
        def body(rank):
            with open(tmp_path / "output", "a") as output, contextlib.redirect_stdout(output):
                example.train_on_subslice(example.parse_arguments([str(TEXT), str(tmp_path / folder), *options]))
            meet("the end")

        monkeypatch.setenv("PLAIT_TOPOLOGY", topology)
        (tmp_path / "output").write_text("")
        run(body, size)
        output = (tmp_path / "output").read_text()
        return output, {int(step): float(loss) for step, loss in re.findall(r"step +(\d+) .* loss (\S+)", output)}

    output, first = train("2x3", 6, "moved", "--subslice=1,:", "--steps=20")
    assert "on the ranks [3, 4, 5]" in output
    assert first[20] < 0.8 * first[0]
    _, second = train("2", 2, "moved", "--steps=20")
    assert second[20] == pytest.approx(first[20], abs=2e-4)
    assert second[40] < second[20]
    _, alone = train("1", 1, "alone", "--steps=40")
    assert second[40] == pytest.approx(alone[40], abs=1e-3)


def test_another_texts_vectors_and_a_short_text_are_refused(example, tmp_path):
    def train(text):
        (tmp_path / "text").write_text(text)
        example.train_on_subslice(example.parse_arguments([str(tmp_path / "text"), str(tmp_path), "--steps=1"]))

    def body(rank):
        with pytest.raises(example.InputError, match="too short"):
            train("To be")
        train("to be or not " * 300)
        with pytest.raises(example.InputError, match="another text's words"):
            train("that is the question " * 300)

    run(body, 1)
