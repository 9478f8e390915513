"""Refuses to train tables that would not keep in step with the parameters of fully_shard.

FSDP2 tells the parameters that it ignores of nothing, and importing it to wrap it would take seconds. So a lookup finds
it in PyTorch's list of the modules that it manages, which also has those of the replicate() that is built on it.
"""

from __future__ import annotations

import weakref
from typing import Any

import torch.distributed as dist
from torch import nn
from torch.distributed._composable_state import _get_module_state, _module_state_mapping

from plait.embedding._gradients import Gradients


class FsdpCheck:
    def __init__(self, gradients: Gradients) -> None:
        self._gradients = gradients
        self._passed: weakref.WeakSet[nn.Module] = weakref.WeakSet()
        self._groups: weakref.WeakSet[Any] = weakref.WeakSet()  # FSDP's groups of parameters, in the tables' model

    def run(self) -> None:
        """Local, at each lookup that takes gradients."""
        if not _module_state_mapping:
            return
        shards = self._gradients.shards
        for module in [module for module in _module_state_mapping if module not in self._passed]:
            stores = (getattr(weight, "_store", None) for weight in module.parameters())
            if any(getattr(store, "shards", None) is shards for store in stores):
                groups = _groups_within(module)
                self._require_equal_copies(groups)
                self._groups.update(groups)
            self._passed.add(module)
        if self._gradients.has_default_scale:
            self._require_averaging()

    def _require_equal_copies(self, groups: list[Any]) -> None:
        shards, replicas = self._gradients.shards, self._gradients.replicas
        kept_equal = replicas.global_ranks() if replicas else shards.global_ranks()
        # A mesh is kept only with parameters. Without any, the default is all ranks.
        ranks = {rank for group in groups for rank in group.mesh_info.mesh.mesh.flatten().tolist()}
        ranks = ranks or set(range(dist.get_world_size()))
        if not ranks <= set(kept_equal):
            raise NotImplementedError(
                f"plait: fully_shard or replicate trains this model on the ranks {sorted(ranks)}, but table "
                f'"{shards.tables[0].name}" lies on {kept_equal}, so its copies would drift apart. Shard it over '
                "all those ranks, or wrap its module in DistributedDataParallel, which keeps copies equal"
            )

    def _require_averaging(self) -> None:
        for group in self._groups:
            if (factor := group.gradient_divide_factor) is not None and factor != group.mesh_info.mesh.size():
                raise ValueError(
                    f"plait: set_gradient_divide_factor({factor}) does not reach table "
                    f'"{self._gradients.shards.tables[0].name}", whose gradients are averaged. Give its module a '
                    f"gradient_scale, such as 1 / {factor}"
                )


def _groups_within(root: nn.Module) -> list[Any]:
    groups: list[Any] = []
    for state in map(_get_module_state, root.modules()):
        # PyTorch 2.11 has at most one group for a module.
        groups += filter(
            None, getattr(state, "_fsdp_param_groups", None) or [getattr(state, "_fsdp_param_group", None)]
        )
    return groups
