"""The manual's links lead somewhere, and each of its fenced blocks is of a kind that some test looks at."""

import json
import re

import pytest
from command import BUILD, REPOSITORY
from manual import FENCE, PAGES, SAMPLES, find, output, samples_in

OUTPUT = ("", "text")


def prose(page):
    return FENCE.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", prose(page)) if not link.startswith("https://")]


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def test_each_link_leads_to_a_file_and_its_heading():
    pages = [*PAGES, REPOSITORY / "CHANGELOG.md"]
    assert [(page.name, link) for page in pages for link in links(page) if not leads_somewhere(page, link)] == []


def test_some_link_leads_to_each_page():
    linked = {(page.parent / link.partition("#")[0]).resolve() for page in PAGES for link in links(page)}
    assert set(PAGES[1:]) - linked == set()


def test_each_source_file_that_is_named_exists():
    path = r"`((?:bench|docs|examples|gpu|include|python|scripts|src|tests|tools)/[\w./-]*)`"
    named = {name for page in PAGES for name in re.findall(path, prose(page))}
    made_up = {"src/algorithm/allgather_ring.c", "src/transport/ucx/"}
    assert {name for name in named if not (REPOSITORY / name).exists()} == made_up


def test_each_function_and_constant_that_is_named_exists():
    name = r"\b(?:plait_[a-z]\w*|PLAIT_[A-Z]\w*)"
    code = [file for folder in ("include", "src", "tools", "tests") for file in (REPOSITORY / folder).rglob("*")]
    code = [file for file in code if file.suffix in (".c", ".h", ".txt", ".cmake", ".py")]
    known = set(re.findall(name, "".join(file.read_text() for file in [*code, REPOSITORY / "CMakeLists.txt"])))
    assert {word for page in PAGES for word in re.findall(name, page.read_text())} - known == set()


def sources():
    return [file for file in (REPOSITORY / "src").rglob("*") if file.suffix in (".c", ".h")]


@pytest.mark.parametrize("page", ["architecture", "extending"])
def test_each_private_name_that_is_cited_exists(page):
    cited = set(re.findall(r"`(\w+_\w+|\w+\.[ch])`", prose(REPOSITORY / f"docs/{page}.md")))
    known = {word for file in sources() for word in [file.name, *re.findall(r"\w+", file.read_text())]}
    foreign = {"MPI_COMM_WORLD", "MPI_Request", "process_vm_readv"}
    assert cited - known - foreign == set()


def test_the_architecture_lists_each_layer_and_thread():
    rows = set(re.findall(r"^\| `(\S+)` \|", prose(REPOSITORY / "docs/architecture.md"), re.MULTILINE))
    layers = {f"src/{folder.name}/" for folder in (REPOSITORY / "src").iterdir() if folder.is_dir()}
    threads = {name for file in sources() for name in re.findall(r'thread_start\([^,]+, "(\S+)"', file.read_text())}
    assert {row for row in rows if row.startswith(("src/", "plait-"))} == layers | threads


def test_no_block_has_a_language_that_no_test_runs():
    assert set(SAMPLES) == set(samples_in("c", "python", "sh", "console", "cmake", "json", *OUTPUT))
    assert samples_in("cmake") == [find("cmake", "getting-started")]


@pytest.mark.parametrize("sample", samples_in("json"), ids=repr)
def test_a_json_sample_is_valid(sample):
    assert json.loads(sample.code)


def test_the_basic_trace_replays_on_four_ranks(tmp_path):
    (tmp_path / "trace.json").write_text(find("json", "replay").code)
    command = [BUILD / "bin/plait", "bench", "replay", "trace.json", "--ranks", "4", "-n", "1", "--json"]
    document = json.loads(output(*command, folder=tmp_path))
    assert {row["collective"] for row in document["results"]} == {"allreduce", "allgather", "send", "recv"}
