"""Makes the backend of a process group, and finds it again."""

from contextvars import ContextVar
from typing import cast

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import _DistributedBackendOptions

from plait import _creation, _groups
from plait._C import Backend, Options, create_backend

# While this is set, a new process group gets this backend.
ready_made: ContextVar[Backend | None] = ContextVar("ready_made", default=None)
# While this is set, a new default group is made of all ranks of this backend, without the store.
grown: ContextVar[Backend | None] = ContextVar("grown", default=None)


def options_of(pg_options: object) -> Options:
    """Under "cpu:plait,cuda:nccl" both backends get the same options, so NCCL's must do too."""
    high_priority = bool(getattr(pg_options, "is_high_priority_stream", False))
    return Options(high_priority, getattr(pg_options, "wire_format", None))


def create(options: _DistributedBackendOptions, pg_options: object) -> Backend:
    if backend := ready_made.get():
        backend.options._store = options.store
        return backend
    wanted = options_of(job.options if (job := grown.get()) else pg_options)
    world = find(dist.group.WORLD) if options.global_ranks_in_group else job
    if world and not world.is_configured:
        world = None
    alias, interface = ("gloo", _groups.gloo_interface()) if _groups.as_gloo.get() else ("plait", "")
    # A program may also call the registered function itself.
    creation = _creation.current.get(_creation.Creation(options.group_id, None, [], options.store))
    if not world:
        options.store = creation.next_store() or options.store
        if alias == "gloo":
            creation.announce_replacing_gloo()
    with _groups.naming_gloos_variable(interface):
        return create_backend(options, wanted, alias, interface, creation.key, creation.description or "", world)


def find(group: object) -> Backend | None:
    """The group's plait backend for any device."""
    if isinstance(group, dist.ProcessGroup):
        for device in group._device_types:
            if backend := of_device(group, device):
                return backend
    return None


def resolve(group: dist.ProcessGroup | None) -> tuple[dist.ProcessGroup, Backend]:
    """A group that a user has passed, in which None is the default one, and its backend."""
    if group is None:
        group = dist.distributed_c10d._get_default_group()
    if backend := find(group):
        return group, backend
    # PyTorch's value for it is a bare number.
    name = "NON_GROUP_MEMBER" if cast(object, group) == dist.GroupMember.NON_GROUP_MEMBER else repr(group)
    raise ValueError(f"plait: {name} is not a process group of plait's that this rank is in")


def of_device(group: dist.ProcessGroup, device: torch.device) -> Backend | None:
    """The group's backend for the device if that is plait's, without the wrapper that TORCH_DISTRIBUTED_DEBUG adds."""
    if torch.device(device.type) not in group._device_types:
        return None
    backend = group._get_backend(device)
    unwrapped = backend if isinstance(backend, Backend) else getattr(backend, "wrapped_pg", None)
    return unwrapped if isinstance(unwrapped, Backend) else None
