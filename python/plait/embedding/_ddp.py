"""Tells DistributedDataParallel of sharded tables. It has no hook that a submodule could use."""

from __future__ import annotations

import functools
import inspect
import weakref
from typing import Any

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from plait.embedding._replicas import Replicas
from plait.embedding._shards import Shards
from plait.embedding._table_module import TableModule
from plait.embedding._weight import Weight, weights_in

_IGNORED = "_ddp_params_and_buffers_to_ignore"

_stock_ddp_init = DistributedDataParallel.__init__
_stock_register_comm_hook = DistributedDataParallel.register_comm_hook


@functools.wraps(_stock_ddp_init)
def _ddp_init(self: Any, module: torch.nn.Module, *args: Any, **kwargs: Any) -> None:
    """DDP neither broadcasts nor reduces shards. Tables that the user has told it to ignore are left wholly alone."""
    named = list(module.named_parameters(remove_duplicate=False)) if isinstance(module, torch.nn.Module) else []
    if not any(type(weight) is Weight for _, weight in named):
        return _stock_ddp_init(self, module, *args, **kwargs)
    ignored = set(getattr(module, _IGNORED, ()))
    found = weights_in(weight for name, weight in named if name not in ignored)
    for lookups in found:
        lookups.shards.agree_on_call("the start of DistributedDataParallel")
    # DDP's constructor may register a hook.
    learning = [name for name, weight in named if type(weight) is Weight and weight.requires_grad]
    vars(self)["_learning_tables"] = [name for name in learning if name not in ignored]
    names = {name for name, weight in named if type(weight) is Weight}
    for path, holder in module.named_modules(remove_duplicate=False):
        if isinstance(holder, TableModule) and holder._own_weight:
            names |= {f"{path}.{name}".removeprefix(".") for name in ("weight", *holder._state_buffers())}
    # DDP also writes a parameter of the outermost module with a leading dot.
    ignored |= names | {f".{name}" for name in names}

    # DDP refuses a model in which it has nothing to reduce.
    anchors: dict[str, torch.nn.Parameter] = {}
    if not any(weight.requires_grad for name, weight in named if name not in ignored):
        for lookups, weights in found.items():
            lookups.is_anchor_reduced = any(weight.requires_grad for weight in weights)
            if lookups.is_anchor_reduced:
                anchors[f"plait_anchor_{len(anchors)}"] = lookups.anchor
    before = vars(module).get(_IGNORED)
    vars(module)[_IGNORED] = ignored
    module._parameters.update(anchors)
    try:
        _stock_ddp_init(self, module, *args, **kwargs)
    finally:
        for name in anchors:
            del module._parameters[name]
        del vars(module)[_IGNORED]
        if before is not None:
            vars(module)[_IGNORED] = before

    given = inspect.signature(_stock_ddp_init).bind(self, module, *args, **kwargs).arguments
    for lookups, weights in found.items():
        if lookups.gradients.has_default_scale and any(weight.requires_grad for weight in weights):
            _require_no_other_ranks(lookups.shards, self.process_group)
        lookups.parallel = weakref.ref(self)
        replicas = lookups.gradients.replicas = Replicas.find(lookups.shards, self.process_group)
        if replicas and given.get("init_sync", True):
            replicas.copy_from_first()


def _require_no_other_ranks(shards: Shards, group: dist.ProcessGroup) -> None:
    members, own = dist.get_process_group_ranks(group), shards.global_ranks()
    if set(members) < set(own):
        raise ValueError(
            f'plait: DDP trains this model on the ranks {members}, but table "{shards.tables[0].name}" lies on {own} '
            "and would learn from all their batches. Make it with DDP's group as its group, or, to share it on "
            f"purpose, with a gradient_scale such as 1 / {len(own)}"
        )


@functools.wraps(_stock_register_comm_hook)
def _register_comm_hook(self: Any, state: Any, hook: Any) -> None:
    """No hook sees the tables, whose gradients are always averaged. Both of DDP's built-in hooks do the same."""
    if (tables := getattr(self, "_learning_tables", None)) and not _only_averages(hook, state, self.process_group):
        # DDP's _register_fused_optim would replace the message of a NotImplementedError.
        raise ValueError(
            f"plait: the communication hook {getattr(hook, '__qualname__', hook)} would not reach the sharded tables "
            f"{tables}, whose gradients are always averaged. Only allreduce_hook and the fp16 and bf16 compression "
            "hooks, on DDP's own group, give the same. To use this hook for the other parameters alone, list the "
            "tables in DistributedDataParallel._set_params_and_buffers_to_ignore_for_model, or keep them outside DDP"
        )
    _stock_register_comm_hook(self, state, hook)


def _only_averages(hook: Any, state: Any, group: dist.ProcessGroup) -> bool:
    # Importing this loads all of PyTorch's hooks.
    from torch.distributed.algorithms.ddp_comm_hooks import default_hooks as stock

    wrappers = [wrap(hook).__code__ for wrap in (stock.fp16_compress_wrapper, stock.bf16_compress_wrapper)]
    while getattr(hook, "__code__", None) in wrappers:
        hook = inspect.getclosurevars(hook).nonlocals["hook"]
    if hook not in (stock.allreduce_hook, stock.fp16_compress_hook, stock.bf16_compress_hook):
        return False
    return set(dist.get_process_group_ranks(state or dist.group.WORLD)) == set(dist.get_process_group_ranks(group))


DistributedDataParallel.__init__ = _ddp_init  # type: ignore[method-assign]
DistributedDataParallel.register_comm_hook = _register_comm_hook  # type: ignore[method-assign]
