"""What torch_workloads.py can time: each workload is an endless series of calls, with their expected results."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from bench.ranks.gpt import Gpt, Shape
from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

CHECKED_STEPS = 2


class Call(NamedTuple):
    run: Callable[[], Any]
    is_right: Callable[[Any], bool]  # takes what run has returned


def close_to(expected: Tensor | None) -> Callable[[Any], bool]:
    """expected is what a call returns in one process, if that is known."""
    return lambda result: expected is None or torch.allclose(result, expected, rtol=0, atol=1e-3)


def random_tokens(shape: Shape, rows: int) -> Tensor:
    return torch.randint(shape.vocabulary, (rows, shape.context), generator=torch.Generator().manual_seed(1))


def decode(shape: Shape) -> Iterator[Call]:
    model, tokens = Gpt(shape).requires_grad_(False), random_tokens(shape, 1)
    (expected,) = model(tokens)
    for block in model.blocks:
        block.split(shape)
    run = torch.inference_mode()(model.decode)
    for position in itertools.cycle(range(shape.context)):
        yield Call(partial(run, tokens[0, position], position), close_to(expected[position]))


def trainer(model: nn.Module, tokens: Tensor) -> Callable[[], Tensor]:
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)

    def step() -> Tensor:
        """Each row's loss."""
        losses = nn.functional.cross_entropy(
            model(tokens).flatten(0, 1), tokens.roll(-1, 1).flatten(), reduction="none"
        )
        losses.mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        return losses.detach().view_as(tokens).mean(1)

    return step


def train(parallelise: Callable[[Gpt], nn.Module], shape: Shape) -> Iterator[Call]:
    rank, tokens = dist.get_rank(), random_tokens(shape, dist.get_world_size())
    step = trainer(Gpt(shape), tokens)
    expected = [step()[rank] for _ in range(CHECKED_STEPS)]
    step = trainer(parallelise(Gpt(shape)), tokens[rank : rank + 1])
    for loss in itertools.chain(expected, itertools.repeat(None)):
        yield Call(step, close_to(loss))


def replicate(model: Gpt) -> nn.Module:
    # The ranks start with the same weights, and a backend that does nothing would fail the comparison of shapes.
    return DistributedDataParallel(model, init_sync=False)


def shard(model: Gpt) -> nn.Module:
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    for module in [*model.blocks, model]:
        fully_shard(module, mesh=mesh)
    return model


WORKLOADS: dict[str, Callable[[Shape], Iterator[Call]]] = {
    "decode": decode,
    "fsdp": partial(train, shard),
    "ddp": partial(train, replicate),
}
