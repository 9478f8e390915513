"""The tables' gradients, from the backward passes that leave them to the step or zero_grad() that ends them.

A backward pass sends nothing, because autograd may reach a lookup on some ranks and not on others. It leaves the
gradients of the outputs here. Whatever first needs the rows' gradients, such as a norm, sums them at their shards.
"""

from __future__ import annotations

import dataclasses
import math
import operator
import struct
import zlib
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from plait._C import Lookup
from plait.embedding._replicas import Replicas, Sparse, add_sparse, no_rows
from plait.embedding._shards import Request, Shards
from plait.embedding._stores import Store, apply

aten = torch.ops.aten

# How a rank describes its backward passes to agree_on_call. One pass over one whole batch is a positive number instead.
NO_PASSES, MIXED_PASSES = 0, -1

_SCALINGS = {aten.mul_, aten.div_, aten._foreach_mul_, aten._foreach_div_}

# Ranks with different CPUs or numbers of threads may round a number such as a clipping factor differently.
_OPERAND_TOLERANCE = 1e-5


@dataclasses.dataclass(slots=True, eq=False)
class Gradient:
    """One table's gradient. What the backward passes still hold for the table is part of it too."""

    sparse: Sparse | None = None  # what has reached this shard; set on all ranks or on none
    is_dense: bool = False  # it has been given all rows, so that an operator could change them
    stepped_by: int | None = None  # the id of the optimiser that has used it
    awaits_step: bool = False  # false too if DDP's no_sync() has said that more is to come
    is_hidden: bool = False  # from the optimiser that is taking a step
    is_scaled: bool = False  # by a GradScaler
    is_unscaled: bool = False
    found_inf: Tensor | None = None  # the GradScaler's


@dataclasses.dataclass(slots=True)
class Pass:
    """What one backward pass has left for one batch."""

    batch: Lookup
    tensors: list[Tensor | None]
    versions: list[int]
    tables: set[int]  # that it has reached, and that have not dropped it

    def has_changed(self) -> bool:
        return self.versions != _versions(self.tensors)


class Gradients:
    # The backward pass of a loss that a GradScaler has multiplied.
    scaled_pass = -1

    def __init__(self, shards: Shards, scale: float | None) -> None:
        self.shards, self._scale = shards, scale
        self.replicas: Replicas | None = None
        self.of: dict[int, Gradient] = {}
        self.passes: list[Pass] = []
        # Tables that were looked up, but that no backward pass has reached here. It may have on another rank.
        self.expected: set[int] = set()

    @property
    def scale(self) -> float:
        join = self.shards.join
        ranks = join.active_count if join and not join.averages_over_all else self.shards.size
        return 1 / ranks if self._scale is None else self._scale

    @property
    def has_default_scale(self) -> bool:
        return self._scale is None

    def name(self, table: int) -> str:
        return f'the gradient of sharded table "{self.shards.tables[table].name}"'

    def leave(self, batch: Lookup, tables: list[int], tensors: list[Tensor | None], is_last: bool) -> None:
        """``tables`` took gradients at the lookup. ``is_last`` is false under no_sync()."""
        is_scaled = torch._C._current_graph_task_id() == Gradients.scaled_pass
        for table in tables:
            if (earlier := self.of.get(table)) is None or earlier.is_hidden:
                if earlier:
                    self.drop(table)
                self.of[table] = Gradient(awaits_step=is_last, is_scaled=is_scaled)
            else:
                earlier.stepped_by, earlier.is_unscaled, earlier.found_inf = None, False, None
                earlier.awaits_step, earlier.is_scaled = is_last, is_scaled or earlier.is_scaled
        self.expected.difference_update(tables)
        outputs = zip(batch.tables_of_outputs(), tensors, strict=True)
        if reached := set().union(*(held for held, tensor in outputs if tensor is not None)).intersection(tables):
            self.passes.append(Pass(batch, tensors, _versions(tensors), reached))

    def current(self, table: int) -> Gradient | None:
        """The gradient exists on all ranks or on none, so that all take part in a norm."""
        gradient = self.of.get(table)
        if gradient is None and table in self.expected:
            gradient = self.of[table] = Gradient()
        return None if gradient is None or gradient.is_hidden else gradient

    def exists(self, table: int) -> bool:
        """Whether the table has a gradient on this rank."""
        if (gradient := self.of.get(table)) and gradient.sparse:
            return True
        return any(table in left.tables for left in self.passes)

    def drop(self, table: int) -> None:
        self.of.pop(table, None)
        for left in self.passes:
            left.tables.discard(table)
        self.passes = [left for left in self.passes if left.tables]

    def drop_all(self) -> None:
        self.of.clear()
        self.passes.clear()

    def describe_passes(self) -> int:
        if not self.passes:
            return NO_PASSES
        left = self.passes[0]
        if len(self.passes) > 1 or left.batch.is_summed or len(left.versions) < len(left.tensors) or left.has_changed():
            return MIXED_PASSES
        return hash((left.batch.number, *sorted(left.tables))) % (1 << 61) + 1

    def request(self, method: str, *arguments: object) -> Request | None:
        """Tells the ranks that have run out of batches in a Join how to take part in the call."""
        if not self.shards.join:
            return None
        return "gradients.replay", ([table for table, of in self.of.items() if of.sparse], method, arguments)

    def replay(self, summed: list[int], method: str, arguments: tuple[Any, ...]) -> None:
        """On a rank that has joined, which has missed the others' zero_grad() and brings no gradients of its own."""
        self.follow(summed)
        getattr(self, method)(*arguments)

    def follow(self, summed: list[int]) -> None:
        self.passes.clear()
        self.of = {table: gradient for table, gradient in self.of.items() if table in summed}

    def open(self, call: str, request: Request | None = None) -> None:
        """Opens a collective call that needs the rows' gradients."""
        least, most = self.shards.agree_on_call(call, None, self.describe_passes(), request)
        if len(set(self.sum(least, most, [zlib.crc32(call.encode())]))) > 1:
            raise ValueError(f"plait: this rank is at {call}, but those with another copy of the table are not")

    def _open_change(self, call: str, request: Request | None, operands: list[float]) -> None:
        """As :meth:`open`, but raises unless all ranks have the same operands: each changes only its own shard."""
        said, own = self.describe_passes(), torch.tensor(operands, dtype=torch.float64, device="cpu")
        words = [said, *own.view(torch.int64).tolist()]
        least, most = self.shards.agree_on_call(call, None, hash(tuple(words)) >> 1, request)
        told = torch.tensor(words, device="cpu")
        told = told.repeat(self.shards.size, 1) if least == most else self.shards.gather(told)
        of_group = told.view(torch.float64)[:, 1:].flatten().tolist()
        of_all = self.sum(int(told[:, 0].min()), int(told[:, 0].max()), of_group)
        if other := _first_that_differs(of_all, len(operands)):
            raise ValueError(
                f"plait: {call} has {of_all[: len(other)]} on one rank, but {other} on another. All ranks share that "
                "gradient; to give a rank's batch its own weight, scale its loss"
            )

    def sum_for_step(self, least: int, most: int, settings: list[tuple[int, str, float]]) -> None:
        """As :meth:`sum`, but raises unless all ranks have the same settings, each of a table and with a name."""
        if not settings or (self.shards.size == 1 and not self.replicas):
            self.sum(least, most)
            return
        count = len(settings)
        bits = struct.unpack(f"{count}q", struct.pack(f"{count}d", *(value for *_, value in settings)))
        highest = self.shards.native.maximum([*bits, *map(operator.invert, bits)])
        extremes = struct.pack(f"{2 * count}q", *map(operator.invert, highest[count:]), *highest[:count])
        of_all = self.sum(least, most, struct.unpack(f"{2 * count}d", extremes))
        if other := _first_that_differs(of_all, count):
            place = next(i for i in range(count) if _first_that_differs([of_all[i], other[i]], 1))
            table, name, _ = settings[place]
            raise ValueError(
                f'plait: table "{self.shards.tables[table].name}" is to step with {name}={of_all[place]} on one rank, '
                f"but {name}={other[place]} on another. Give all ranks the same, and their schedulers the same input"
            )

    def sum(self, least: int, most: int, numbers: Sequence[float] = ()) -> list[float]:
        """Sums the passes' gradients at the shards, given the least and the most of the ranks' describe_passes().

        Returns the ``numbers`` of every copy of the tables.
        """
        fresh, numbers = dict[int, Sparse](), list(numbers)
        if not least == most == NO_PASSES:
            fresh = self._sum_passes(one_batch=least == most != MIXED_PASSES)
        if self.replicas:
            fresh, numbers = self.replicas.average(fresh, numbers)
            for table in fresh.keys() & self.of.keys():
                self.of[table].stepped_by = None
        for table, sparse in fresh.items():
            gradient = self.of.setdefault(table, Gradient())
            gradient.sparse = add_sparse([gradient.sparse, sparse] if gradient.sparse else [sparse])
        return numbers

    def _sum_passes(self, one_batch: bool) -> dict[int, Sparse]:
        native, passes, self.passes = self.shards.native, self.passes, []
        if not one_batch:
            changed = "a gradient was modified in place after backward(), so the tables' are lost; pass it a copy"
            native.agree_on_call(
                "a sum of gradients", RuntimeError(changed) if any(map(Pass.has_changed, passes)) else None, 0
            )
        # 1 for a table that passes have reached, and 2 if no step has seen them.
        states = [0] * len(self.shards.tables)
        for table in set().union(*(left.tables for left in passes)):
            states[table] = 2 if self.of[table].stepped_by is None else 1
        states = native.maximum(states)
        tables = [table for table, state in enumerate(states) if state]
        for table in tables:
            if states[table] == 2 and table in self.of:
                self.of[table].stepped_by = None
        if not tables:
            return {}
        listed = [(left.batch, left.tensors, sorted(left.tables)) for left in passes]
        return dict(zip(tables, native.sum_gradients(listed, one_batch, self.scale, tables), strict=True))

    def sparse(self, table: int) -> Sparse:
        gradient = self.of.get(table)
        return (gradient and gradient.sparse) or no_rows(self.shards.layout(table).local_shape[1])

    def dense(self, table: int) -> Tensor:
        (rows, values), shape = self.sparse(table), self.shards.layout(table).local_shape
        return values if len(rows) == shape[0] else values.new_zeros(shape).index_copy_(0, rows, values)

    def make_dense(self, table: int) -> Tensor:
        values, gradient = self.dense(table), self.of.setdefault(table, Gradient())
        gradient.sparse, gradient.is_dense = (torch.arange(len(values), device="cpu"), values), True
        return values

    def norm(self, table: int, order: float) -> float:
        self.open(f"the norm of {self.name(table)}", self.request("norm", table, order))
        return Store(self.shards, table).combine_norms(
            self.sparse(table)[1] if order >= 0 else self.dense(table), order
        )

    def change(self, table: int, name: str, arguments: Sequence[Any], keywords: dict[str, Any]) -> None:
        """The gradient stays sparse if the operator leaves zeros as they are."""
        operands = [float(leaf) for leaf in tree_leaves((arguments, keywords)) if hasattr(leaf, "__float__")]
        request = self.request("change", table, name, arguments, keywords)
        self._open_change(f"{name} on {self.name(table)}", request, operands)
        function, zero = operator.attrgetter(name)(torch.ops), torch.zeros(1, dtype=torch.float32, device="cpu")
        if function.overloadpacket not in _SCALINGS:
            apply(function, zero, arguments, keywords)
        apply(function, self.make_dense(table) if zero else self.sparse(table)[1], arguments, keywords)
        self.of.setdefault(table, Gradient()).is_scaled = False

    def unscale(self, table: int, has_found: bool, factor: float) -> bool:
        """Whether any rank has found an overflow. Two optimisers may hold the table, but only one unscales it."""
        self._open_change(f"unscaling {self.name(table)}", self.request("unscale", table, has_found, factor), [factor])
        gradient = self.of.setdefault(table, Gradient())
        found, by = torch.tensor([has_found, 1 if gradient.is_unscaled else factor], dtype=torch.float32, device="cpu")
        torch._amp_foreach_non_finite_check_and_unscale_([self.sparse(table)[1]], found, by)
        if factor != 1:
            gradient.is_scaled, gradient.is_unscaled = False, True
        return bool(self.shards.native.maximum([int(found)])[0])


class GradientStore(Store):
    """What a weight's .grad holds."""

    def __init__(self, gradients: Gradients, table: int, gradient: Gradient) -> None:
        super().__init__(gradients.shards, table)
        self._gradients, self.gradient = gradients, gradient

    def __str__(self) -> str:
        return self._gradients.name(self.table)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.shards.shape(self.table, 0)

    @property
    def dtype(self) -> torch.dtype:
        return torch.float32

    @property
    def is_whole(self) -> bool:
        return False

    @property
    def gradients(self) -> Gradients:
        if self._gradients.of.get(self.table) is not self.gradient:
            raise RuntimeError(f"plait: {self} has been dropped by zero_grad() or step(); to keep one, clone() it")
        return self._gradients

    def open(self, operation: str, *, collective: bool = False, writes: bool = False) -> None:
        self.gradients.open(f"{operation} on {self}")

    def read(self) -> Tensor:
        return self.gradients.dense(self.table)

    def write(self) -> Tensor:
        self.gradient.is_scaled = False
        return self.gradients.make_dense(self.table)

    def zero(self) -> None:
        # Optimisers such as Adam take a step with a gradient of zeros, but not with None.
        counts = self.gradients.exists(self.table) and not self.shards.tables[self.table].fused
        self._gradients.drop(self.table)
        self.gradient.__init__(no_rows(self.layout.local_shape[1]) if counts else None)  # type: ignore[misc]
        self._gradients.of[self.table] = self.gradient

    def change(self, operator: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> None:
        self.gradients.change(self.table, str(operator), arguments, keywords)

    def norm(self, order: float) -> float:
        return self.gradients.norm(self.table, order)

    def unscale(self, found_inf: Tensor, factor: float) -> None:
        found_inf.fill_(self.gradients.unscale(self.table, bool(found_inf), factor))
        if self.gradient.found_inf is None or not self.gradient.found_inf:
            self.gradient.found_inf = found_inf


def _first_that_differs(numbers: list[float], count: int) -> list[float]:
    """``numbers`` has ``count`` for each rank. Gives those of a rank that differs from the first, or none."""
    for start in range(count, len(numbers), count or 1):
        other = numbers[start : start + count]
        if other != numbers[:count] and not all(map(_is_close, numbers, other)):
            return other
    return []


def _is_close(one: float, other: float) -> bool:
    return math.isclose(one, other, rel_tol=_OPERAND_TOLERANCE) or (math.isnan(one) and math.isnan(other))


def _versions(tensors: Sequence[Tensor | None]) -> list[int]:
    return [tensor._version for tensor in tensors if tensor is not None]
