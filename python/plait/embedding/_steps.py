"""Takes the tables' steps: each once for a gradient, whichever optimiser or module asks first."""

from __future__ import annotations

import collections
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import optim

from plait.embedding._gradients import MIXED_PASSES, NO_PASSES, Gradient, Gradients
from plait.embedding._optimizers import Custom
from plait.embedding._stores import Part, Values
from plait.embedding._tensors import Sharded

Settings = dict[str, Any]

# These treat each value by itself, so they can run on the shards as on plain tensors.
_ELEMENTWISE = {optim.SGD, optim.Adagrad, optim.SparseAdam, optim.Adam, optim.AdamW, optim.RMSprop, optim.Adadelta}
_ELEMENTWISE |= {optim.Adamax, optim.NAdam, optim.RAdam, optim.ASGD, optim.Rprop}


class Holder(NamedTuple):
    """A torch.optim.Optimizer that has a table's weight."""

    optimizer: weakref.ref[optim.Optimizer]
    group: int
    place: int
    first_lr: float | None
    is_fused: bool  # a FusedOptimizer, whose group has the fused optimiser's settings


class Steps:
    def __init__(self, gradients: Gradients, auto_step: bool) -> None:
        self.gradients, self.shards, self.auto_step = gradients, gradients.shards, auto_step
        tables = self.shards.tables
        self._trainable = {index for index, table in enumerate(tables) if table.optimizer}
        self.settings = {index: table.fused._settings() for index, table in enumerate(tables) if table.fused}
        self.applied = {index: dict(settings) for index, settings in self.settings.items()}
        self.states = {
            index: {name: Sharded(Part(self.shards, index, part)) for part, name in enumerate(table.state_names, 1)}
            for index, table in enumerate(tables)
        }
        self._scheduled: set[int] = set()  # by set_learning_rate()
        self._holders: dict[int, list[Holder]] = {}

    def hold(self, table: int, optimizer: optim.Optimizer, group: int, place: int, is_fused: bool) -> None:
        holders = self._holders.get(table, [])
        known = next((holder for holder in holders if holder.optimizer() is optimizer), None)
        if not known or (known.group, known.place) != (group, place):
            first_lr = known.first_lr if known else _lr_of(optimizer.param_groups[group])
            holders = [holder for holder in holders if holder is not known and holder.optimizer()]
            self._holders[table] = [Holder(weakref.ref(optimizer), group, place, first_lr, is_fused), *holders]

    def missing_step(self) -> Exception | None:
        """An error if a gradient waits for a step that no optimiser can take."""
        # Activation checkpointing repeats lookups within a backward pass.
        if not self.auto_step or torch._C._current_graph_task_id() != -1:
            return None
        for table, gradient in self.gradients.of.items():
            if gradient.awaits_step and not any(holder.optimizer() for holder in self._holders.get(table, ())):
                return RuntimeError(
                    f'plait: table "{self.shards.tables[table].name}" has a gradient but has taken no step. After '
                    "backward(), call the module's step(), or that of an optimiser which has the module's parameters. "
                    "To add up gradients until a later step(), make the module with auto_step=False"
                )
        return None

    def set_learning_rate(self, lr: float, tables: Sequence[int]) -> None:
        for table in tables:
            self._scheduled.add(table)
            self.settings[table] = self.settings[table] | {"lr": lr}
            for holder in self._holders.get(table, ()):
                if holder.is_fused and (optimizer := holder.optimizer()):
                    optimizer.param_groups[holder.group]["lr"] = lr

    def current_settings(self, table: int, stepping: optim.Optimizer | None = None) -> Settings:
        """A fused optimiser's settings. Without a schedule of its own, it follows an optimiser with its weight."""
        settings, is_scheduled = self.settings[table], table in self._scheduled
        if table not in self._holders:
            return settings
        holders = [(holder, optimizer) for holder in self._holders[table] if (optimizer := holder.optimizer())]
        holders.sort(key=lambda pair: pair[1] is not stepping)
        groups = [(holder, optimizer.param_groups[holder.group]) for holder, optimizer in holders]
        if own := next((group for holder, group in groups if holder.is_fused), None):
            is_scheduled = is_scheduled or "initial_lr" in own or own["lr"] != settings["lr"]
            settings = {name: own[name] for name in settings} | {"lr": float(own["lr"])}
        first_lr, lr = next(((of.first_lr, _lr_of(group)) for of, group in groups if not of.is_fused), (None, None))
        if is_scheduled or lr is None or first_lr is None or lr == first_lr:
            return settings
        if first_lr == settings["lr"]:
            return settings | {"lr": lr}
        if not first_lr:
            raise ValueError(
                f'plait: table "{self.shards.tables[table].name}" cannot follow a learning rate that began at 0; make '
                "the optimiser with its full rate, or give the table its own by set_learning_rate()"
            )
        return settings | {"lr": settings["lr"] * (lr / first_lr)}

    def step_fused(self) -> None:
        """A module's step(), which uses the gradients up."""
        if self._trainable and not self.settings:
            raise RuntimeError("plait: these tables have no fused optimiser; step the torch.optim one that has them")
        self._step({table: self.current_settings(table) for table in self.settings}, None)
        if len(self.settings) == len(self._trainable):
            self.gradients.drop_all()
        for table in self.settings.keys() & self.gradients.of.keys():
            self.gradients.drop(table)

    def step_for(self, optimizer: optim.Optimizer, tables: Sequence[int]) -> list[Gradient]:
        """Comes before an optimiser's own step. Returns the gradients that it has hidden from that."""
        gradients, plans = self.gradients, dict[int, Settings | None]()
        for table in self._trainable.intersection(tables):
            if table in self.settings:
                plans[table] = self.current_settings(table, optimizer)
            else:
                group = optimizer.param_groups[self._holder(table, optimizer).group]
                plans[table] = {**group, "params": []} if type(optimizer) in _ELEMENTWISE else None
        if not plans:
            return []
        # A GradScaler leaves the unscaling to an optimiser with fused=True.
        if (scale := getattr(optimizer, "grad_scale", None)) is not None:
            for table in sorted(filter(gradients.current, plans)):
                gradients.unscale(table, False, 1 / float(scale))
        left = self._step(plans, optimizer)
        hidden = [gradients.of[table] for table in plans if table in gradients.of and table not in left]
        for gradient in hidden:
            gradient.is_hidden = True
        return hidden

    def replay(self, summed: list[int], plans: dict[int, Settings | None]) -> None:
        """Takes part in a step, on a rank that has run out of batches in a Join."""
        self.gradients.follow(summed)
        self._step(plans, None)

    def _step(self, plans: dict[int, Settings | None], optimizer: optim.Optimizer | None) -> list[int]:
        """Returns the tables that are due but have no plan, whose steps are left to the optimiser."""
        gradients, native, stepper = self.gradients, self.shards.native, id(optimizer)
        join = self.shards.join
        request = None
        if join and None not in plans.values():
            request = "steps.replay", ([table for table, of in gradients.of.items() if of.sparse], plans)
        due = set() if join and join.has_joined else self._due(plans, stepper)
        said = gradients.describe_passes() if due or gradients.replicas else NO_PASSES
        said = 2 * said + self._is_one_call(due) if said > 0 else MIXED_PASSES if due else said
        least, most = self.shards.agree_on_call("a step", self._still_scaled(due), said, request)
        left: list[int] = []
        try:
            if least == most > 0 and most % 2:
                self._apply_settings(plans, due)
                native.backward(gradients.passes[0].batch, gradients.passes[0].tensors, gradients.scale, self._update)
            elif gradients.replicas or not least == most == NO_PASSES:
                gradients.sum_for_step(least, most, _schedulable(plans))
                due = set() if join and join.has_joined else self._due(plans, stepper)
                agreed = native.maximum([table in due for table in range(len(self.shards.tables))])
                left = self._step_from_sums(plans, [table for table, is_due in enumerate(agreed) if is_due], optimizer)
        except KeyboardInterrupt:
            if self.shards.size > 1:
                native.abort("Ctrl-C")
            raise
        gradients.expected.difference_update(plans)
        for table in plans.keys() & gradients.of.keys():
            gradient = gradients.of[table]
            gradient.stepped_by, gradient.awaits_step = gradient.stepped_by or stepper, False
        return left

    def _due(self, plans: dict[int, Settings | None], stepper: int) -> set[int]:
        reached = set[int]().union(*(left.tables for left in self.gradients.passes))
        return {
            table
            for table, gradient in self.gradients.of.items()
            if table in plans
            and (table in reached or gradient.sparse)
            and gradient.stepped_by in (None, stepper)
            and not (gradient.is_hidden or gradient.found_inf)
        }

    def _is_one_call(self, due: set[int]) -> bool:
        """Whether the library can step straight from the one pass, and so need not store the rows' gradients."""
        gradients = self.gradients
        is_all = due == self._trainable == gradients.passes[0].tables and len(due) == len(self.settings)
        return is_all and not gradients.replicas and not any(gradients.of[table].sparse for table in due)

    def _still_scaled(self, due: set[int]) -> Exception | None:
        for table in due:
            if self.gradients.of[table].is_scaled:
                return RuntimeError(
                    f'the gradient of table "{self.shards.tables[table].name}" is still multiplied by a GradScaler\'s '
                    "scale; call scaler.step() on an optimiser that has the table, such as the module's fused_optimizer"
                )
        return None

    def _step_from_sums(
        self, plans: dict[int, Settings | None], due: list[int], optimizer: optim.Optimizer | None
    ) -> list[int]:
        listed = []
        for table in filter(self.settings.__contains__, due):
            rows, values = self.gradients.sparse(table)
            if table in self.gradients.of and self.gradients.of[table].is_dense:
                rows = values.any(1).nonzero().flatten()
                values = values[rows]
            listed.append((table, rows, values))
        if listed:
            self._apply_settings(plans, {table for table, _, _ in listed})
            self.shards.native.update(listed, self._update)
        for table in due:
            if table not in self.settings:
                self.shards.native.steps(table).add_(1)
                if plan := plans[table]:
                    self._run_on_shard(table, self._holder(table, optimizer), plan)
        return [table for table in due if plans[table] is None]

    def _apply_settings(self, plans: dict[int, Settings | None], tables: set[int]) -> None:
        for table in tables:
            if (settings := plans[table]) != self.applied.get(table):
                fused = self.shards.tables[table].fused
                assert fused
                assert settings
                self.shards.native.set_optimizer(table, fused._describe(settings))
                self.applied[table] = settings

    def _holder(self, table: int, optimizer: optim.Optimizer | None) -> Holder:
        living = (holder for holder in self._holders[table] if holder.optimizer())
        return next(holder for holder in living if optimizer is None or holder.optimizer() is optimizer)

    def _run_on_shard(self, table: int, holder: Holder, group: Settings) -> None:
        """One step of an optimiser of PyTorch's, by a stand-in for it that has only this rank's shard."""
        optimizer, store = holder.optimizer(), Part(self.shards, table)
        assert optimizer
        weight, local = optimizer.param_groups[holder.group]["params"][holder.place], store.write()
        kind = type(optimizer)
        is_sparse = kind in (optim.SGD, optim.Adagrad) and not group.get("momentum") and not group["weight_decay"]
        if kind is optim.SparseAdam or (is_sparse and local.numel()):
            rows, values = self.gradients.sparse(table)
            local.grad = torch.sparse_coo_tensor(
                rows[None], values.to(local.dtype), local.shape, device="cpu", check_invariants=False, is_coalesced=True
            )
        else:
            local.grad = self.gradients.dense(table).to(local.dtype)
        state = dict(optimizer.state.get(weight, {}))
        for name, value in state.items():
            if isinstance(value, Sharded) and value._store.layout == store.layout:
                state[name] = value._store.write()
            elif isinstance(value, torch.Tensor) and value.dim():
                raise RuntimeError(f"plait: the optimiser's state {name!r} is not sharded as {store} is")
        twin: Any = object.__new__(kind)
        vars(twin).update(vars(optimizer), state=collections.defaultdict(dict, {local: state}))
        twin.param_groups = [group | {"params": [local], "fused": None, "foreach": False}]
        twin.grad_scale = twin.found_inf = None
        with torch.sparse.check_sparse_tensor_invariants(False):
            kind.step.__wrapped__(twin)  # type: ignore[attr-defined]
        for name, value in state.items():
            is_sharded = isinstance(value, torch.Tensor) and value.dim()
            kept = optimizer.state[weight].get(name)
            if not (is_sharded and isinstance(kept, Sharded) and kept._store.read() is value):
                optimizer.state[weight][name] = Sharded(Values(store, value)) if is_sharded else value

    def _update(
        self, index: int, step: int, lr: float, rows: int, first_column: int, columns: int, addresses: list[int]
    ) -> None:
        table = self.shards.tables[index]
        assert isinstance(table.optimizer, Custom)
        table.optimizer._apply(table.name, step, lr, rows, range(first_column, first_column + columns), addresses)


def _schedulable(plans: dict[int, Settings | None]) -> list[tuple[int, str, float]]:
    """The settings that schedules change, and that can so come to differ between ranks."""
    return [
        (table, name, float(value))
        for table, plan in sorted(plans.items())
        for name in ("lr", "momentum", "betas", "weight_decay")
        if plan and name in plan
        for value in (plan[name] if name == "betas" else [plan[name]])
    ]


def _lr_of(group: Settings) -> float | None:
    return None if group.get("lr") is None else float(group["lr"])
