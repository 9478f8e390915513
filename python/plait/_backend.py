"""Makes the backend of one process group."""

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import Backend, _DistributedBackendOptions

from plait._compatibility import require_matching_torch


def create(options: _DistributedBackendOptions) -> Backend:
    require_matching_torch()
    from plait import _C

    world = _default_backend() if options.global_ranks_in_group else None
    return _C.create_backend(options, world if isinstance(world, _C.Backend) else None)


def _default_backend() -> Backend | None:
    """The default group's backend for CPU tensors, without the wrapper that TORCH_DISTRIBUTED_DEBUG adds."""
    group = dist.distributed_c10d._get_default_group()
    cpu = torch.device("cpu")
    if cpu not in group._device_types:
        return None
    backend = group._get_backend(cpu)
    return getattr(backend, "wrapped_pg", backend)
