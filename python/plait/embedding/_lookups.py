"""Takes batches from their ids to their vectors, and puts those into autograd's graph."""

from __future__ import annotations

import itertools
import weakref
import zlib
from typing import Any, ClassVar

import torch
from torch import Tensor

from plait._C import Embedding, Lookup
from plait.embedding._fsdp import FsdpCheck
from plait.embedding._inputs import Rewritten, rewrite, unpack
from plait.embedding._steps import Steps

Weights = list[tuple[dict[str, Any], Tensor, bool, str]]  # as the extension takes them


class Batch:
    """A batch whose ids are on their way to the shards. Pass it to the module that made it, once."""

    def __init__(self, native: Embedding, inputs: Any, stale: bool) -> None:
        self._native, self._inputs, self._is_stale = weakref.ref(native), inputs, stale
        self._lookup: Lookup | None = None
        self._number = 0
        self._rewritten: Rewritten | None = None
        self._is_used = False


class SavedLookup:
    """What a lookup keeps for its backward pass. It holds no embedding, so a loss that is kept does not keep tables."""

    def __init__(self, lookups: Lookups, batch: Lookup, tables: list[int]) -> None:
        lookups.fsdp_check.run()
        self.batch: Lookup | None = batch
        self.lookups, self.native, self.tables = weakref.ref(lookups), weakref.ref(lookups.shards.native), tables
        parallel = lookups.parallel and lookups.parallel()
        self.is_last = not parallel or parallel.require_backward_grad_sync
        self.needs_anchor = lookups.is_anchor_reduced
        if lookups.shards.size > 1 or lookups.gradients.replicas:
            lookups.gradients.expected.update(tables)

    def leave(self, gradients: Any, copy: bool) -> None:
        batch, lookups, native = self.batch, self.lookups(), self.native()
        if batch is None:
            raise RuntimeError("plait: a second backward pass through a lookup needs retain_graph=True in the first")
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            self.batch = None
        if lookups is None:
            return
        if native is not lookups.shards.native:
            raise RuntimeError("plait: the tables' type was changed between a lookup and its backward pass")
        tensors = [None if gradient is None else _readable(gradient, native, copy) for gradient in gradients]
        lookups.gradients.leave(batch, self.tables, tensors, self.is_last)


class _Output(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, anchor: Tensor, saved_lookup: SavedLookup, outputs: list[Tensor]) -> tuple[Tensor, ...]:
        ctx.saved_lookup = saved_lookup
        ctx.set_materialize_grads(False)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, None, None]:
        ctx.saved_lookup.leave(gradients, copy=False)
        return torch.zeros(1, dtype=torch.float32, device="cpu") if ctx.saved_lookup.needs_anchor else None, None, None


class Lookups:
    """All that one module's tables consist of, apart from their parameters."""

    living: ClassVar[weakref.WeakValueDictionary[str, Lookups]] = weakref.WeakValueDictionary()
    _numbers = itertools.count()

    def __init__(self, steps: Steps, in_state_dict: bool | None) -> None:
        self.steps, self.gradients, self.shards = steps, steps.gradients, steps.shards
        self.in_state_dict = in_state_dict
        self.parallel: weakref.ref[Any] | None = None  # the DistributedDataParallel around the module
        self.fsdp_check = FsdpCheck(self.gradients)
        # Stands for the weights in autograd's graph, which would otherwise want their gradients at once and whole.
        with torch.inference_mode(False):
            self.anchor = torch.nn.Parameter(torch.zeros(1, dtype=torch.float32, device="cpu"))
        self.is_anchor_reduced = False
        # Compiled graphs name the module by this, and are cached by it, so it also tells the shapes of the outputs.
        self.key = f"{next(self._numbers)}-{zlib.crc32(repr((self.shards.sources, self.shards.concatenates)).encode())}"
        self.living[self.key] = self

    def look_up(self, weights: Weights, inputs: Any, failure: Exception | None = None) -> list[Tensor]:
        if type(inputs) is not dict:
            try:
                inputs = unpack(inputs)
            except Exception as error:
                failure = error
        shards = self.shards
        if self.gradients.of or shards.join or shards.write_backs:
            failure = self.prepare(failure)
        if result := shards.native.look_up(weights, inputs, None, failure):
            return result[0] if result[1] is None else self._attach(*result)
        rewritten, failure = self._rewrite(inputs, torch.is_grad_enabled())
        result = shards.native.look_up(weights, rewritten.inputs, rewritten.rows_wanted(), failure)
        assert result
        return rewritten.finish(self._attach(*result))

    def prepare(self, failure: Exception | None = None) -> Exception | None:
        """The part of a lookup that comes before the ranks agree on the call."""
        self.shards.announce("a lookup", ("serve", ()))
        self.shards.write_back()
        return failure or self.steps.missing_step()

    def serve(self) -> None:
        """Takes part in a lookup, on a rank that has run out of batches in a Join."""
        self.shards.write_back()
        self.shards.native.look_up([], None, None, None)

    def prefetch(self, inputs: Any, stale: bool) -> Batch:
        batch, native, failure = Batch(self.shards.native, inputs, stale), self.shards.native, None
        # Ranks that have joined take part only in calls that all ranks wait for, so this one waits for its lookup.
        if self.shards.join:
            return batch
        if stale:
            self.shards.write_back()
        try:
            inputs = unpack(inputs)
        except Exception as error:
            failure = error.with_traceback(None)
        if not (lookup := native.prefetch(inputs, None, failure, stale)):
            batch._rewritten, failure = self._rewrite(inputs, True)
            lookup = native.prefetch(batch._rewritten.inputs, batch._rewritten.rows_wanted(), failure, stale)
        assert lookup
        batch._lookup, batch._number = lookup, lookup.number
        return batch

    def collect(self, weights: Weights, batch: Batch, *others: object) -> list[Tensor]:
        failure: Exception | None = None
        lookup = batch._lookup
        if batch._native() is not self.shards.native:
            failure = ValueError("this batch was prefetched by another module")
        elif batch._is_used:
            failure = ValueError("this prefetched batch has been looked up already")
        elif any(other is not None for other in others):
            failure = ValueError("a prefetched batch brings its own offsets and per_sample_weights")
        if self.shards.join or not batch._number:
            if batch._is_stale:
                failure = NotImplementedError("a prefetch with stale=True cannot be part of a Join")
            outputs = self.look_up(weights, batch._inputs, failure)
        else:
            outputs = self._attach(*self.shards.native.collect(weights, lookup, batch._number, self.prepare(failure)))
            outputs = batch._rewritten.finish(outputs) if batch._rewritten else outputs
        batch._is_used, batch._lookup, batch._rewritten = True, None, None
        return outputs

    def _rewrite(self, inputs: Any, learns: bool) -> tuple[Rewritten, Exception | None]:
        try:
            return rewrite(self.shards.sources, self.shards.concatenates, inputs, learns), None
        except Exception as error:
            return Rewritten({}, False, {}, [], []), error.with_traceback(None)

    def _attach(self, outputs: list[Tensor], batch: Lookup | None, tables: list[int]) -> list[Tensor]:
        if batch is None:
            return outputs
        saved_lookup = SavedLookup(self, batch, tables)
        return list(_Output.apply(self.anchor, saved_lookup, outputs)) if outputs else outputs


def _readable(gradient: Tensor, native: Embedding, copy: bool) -> Tensor:
    """The gradient itself if its vectors lie at one stride, as in a slice of a wider tensor, or else a copy."""
    gradient = gradient.to_dense()
    strided = gradient.dim() == 2 and gradient.stride(1) == 1 and gradient.stride(0) >= gradient.size(1)
    plain = (strided or gradient.is_contiguous()) and not (copy or gradient.is_neg() or gradient.is_inference())
    return gradient if plain and not _has_alias(gradient) else native.empty(gradient.shape).copy_(gradient.detach())


def _has_alias(gradient: Tensor) -> bool:
    """Autograd may make an alias a parameter's .grad, which DDP and clipping then change before the tables' step."""
    # Python's storage object holds a reference too.
    own_users = 2 if gradient._base is None else 3
    return torch._C._storage_Use_Count(gradient.untyped_storage()._cdata) > own_users
