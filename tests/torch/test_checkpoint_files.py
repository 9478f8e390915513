"""A checkpoint's files open without plait, by the code and the rules in docs/checkpoints.md."""

import hashlib
import json
import re

import torch
from command import REPOSITORY
from ranks import on_ranks

FOLDER = REPOSITORY / "tests/api/checkpoint_version_1"
ADDITIONS = REPOSITORY / "tests/api/checkpoint_version_1_additions"
MANIFEST = json.loads((FOLDER / "plait-checkpoint.json").read_bytes())


def read_table(*arguments):
    example = {}
    exec(re.search(r"```python\n(.*?)```", (REPOSITORY / "docs/checkpoints.md").read_text(), re.DOTALL)[1], example)
    return example["read_table"](*arguments)


@on_ranks(1, backend=None)
def test_safetensors_alone_gives_every_part_of_every_table(rank):
    assert len(MANIFEST["tables"]) == 5
    for table in MANIFEST["tables"]:
        for number, part in enumerate(table["parts"]):
            # As known_value in tests/api/support/saves.c.
            values = 7 * torch.arange(table["rows"] * part["width"]) + 31 * number + 101 + table["name"].encode()[0]
            values = values % 251 if part["dtype"] == "bfloat16" else values
            expected = (values / 4).to(getattr(torch, part["dtype"])).view(table["rows"], part["width"])
            torch.testing.assert_close(read_table(FOLDER, table["name"], part["name"]), expected, rtol=0, atol=0)

    half, byte = read_table(ADDITIONS, "half"), read_table(ADDITIONS, "wide")
    assert (half.dtype, half.shape, byte.dtype, byte.shape) == (torch.float16, (11, 5), torch.int8, (7, 13 + 8))
    scale, offset = byte[:, 13:].contiguous().view(torch.float32).split(1, dim=1)
    assert 0.7 < (byte[:, :13] * scale + offset).std() < 1.3  # they were drawn from the standard normal distribution


def test_the_checksum_of_the_additions_is_the_documented_one():
    manifest = json.loads((ADDITIONS / "plait-checkpoint.json").read_bytes())
    values = [manifest["id"], *(file["gmac"] for file in manifest["files"])]
    digest = hashlib.sha256("".join(f"{value}\0" for value in values).encode())
    assert digest.hexdigest() == manifest["additions_sha256"]


def test_the_checksums_are_the_documented_ones():
    values = [MANIFEST["id"]]
    for table in MANIFEST["tables"]:
        values += [table[key] for key in ("name", "rows", "optimizer", "steps")]
        values += [part[key] for part in table["parts"] for key in ("name", "dtype", "width")]
    for file in MANIFEST["files"]:
        values += [file[key] for key in ("name", "header_bytes", "data_bytes", "sha256")]
        assert hashlib.sha256((FOLDER / file["name"]).read_bytes()).hexdigest() == file["sha256"]
    assert hashlib.sha256("".join(f"{value}\0" for value in values).encode()).hexdigest() == MANIFEST["sha256"]
