"""A training loop under DDP gives the same tables with a sharded EmbeddingBag as with torch.nn's."""

import functools

import pytest
import torch
import torch._dynamo  # DDP and torch.optim import this on first use, which would cost every rank seconds
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from ranks import on_ranks, run
from torch import nn, optim
from torch.distributed.algorithms.ddp_comm_hooks import debugging_hooks, default_hooks, powerSGD_hook
from torch.distributed.algorithms.ddp_comm_hooks.post_localSGD_hook import PostLocalSGDState, post_localSGD_hook
from torch.distributed.algorithms.join import Join
from torch.distributed.checkpoint import state_dict as dsd
from torch.distributed.optim import _apply_optimizer_in_backward
from torch.distributed.tensor import DTensor
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.nn.utils import clip_grad_norm_, clip_grad_value_

from plait.embedding import SGD, Adagrad, Adam, EmbeddingBag, FusedOptimizer, RowwiseAdagrad

pytestmark = pytest.mark.filterwarnings("ignore:Sparse invariant checks", "ignore:Detected call of")

assert_close = functools.partial(torch.testing.assert_close, rtol=1e-5, atol=1e-5, equal_nan=True)

SHARDINGS = ["row", "table", "column", "replicated"]


def start():
    return torch.arange(12.0).view(6, 2)


class Model(nn.Module):
    def __init__(self, words):
        super().__init__()
        self.words, self.scale = words, nn.Parameter(torch.ones(2))

    def forward(self, ids, weights=None):
        return ((self.words(ids, None, weights) * self.scale) ** 2).sum() / 200


def theirs(**options):
    return nn.EmbeddingBag.from_pretrained(start(), freeze=False, mode="sum", **options)


def ours(optimizer=SGD(0.1), **options):  # noqa: B008
    return EmbeddingBag.from_pretrained(start(), optimizer=optimizer, mode="sum", **{"sharding": "row"} | options)


def values(words):
    return words.read() if isinstance(words, EmbeddingBag) else words.weight.detach().float()


def ids_of(step):
    generator = torch.Generator().manual_seed(10 * step + dist.get_rank())
    return torch.randint(6, (2, 2), generator=generator)


def outcome(loop, words, make_optimizer, **ddp):
    model = DDP(Model(words), **ddp)
    return loop(model, make_optimizer(model.parameters())), values(words), model.module.scale


def compare(loop, *candidates, reference=None, make_optimizer=lambda weights: optim.SGD(weights, 0.1), **ddp):
    """By default with a fused optimiser and with none."""
    expected = outcome(loop, reference or theirs(), make_optimizer, **ddp)
    for words in candidates or (ours(), ours("torch")):
        assert_close(outcome(loop, words, make_optimizer, **ddp), expected, msg=lambda text: f"{loop.__name__}: {text}")
    return expected


def plain(model, optimizer, steps=range(3)):
    for step in steps:
        optimizer.zero_grad()
        model(ids_of(step)).backward()
        optimizer.step()


def step_tables(model):
    if isinstance(words := model.module.words, EmbeddingBag) and words.tables[0].fused:
        words.step()


def scaled(model, optimizer):
    """Only rank 1 overflows, and only in a row that one rank holds."""
    scaler = torch.amp.GradScaler("cpu", growth_interval=2)
    for step in range(5):
        optimizer.zero_grad()
        factor = float("inf") if step == 1 and dist.get_rank() == 1 else 1.0
        hook = model.module.words.register_forward_hook(
            lambda _, __, vectors, factor=factor: vectors.register_hook(lambda gradient: gradient * factor) and None
        )
        scaler.scale(model(torch.tensor([[0]]) if step < 2 else ids_of(step))).backward()
        hook.remove()
        if step > 2:
            scaler.unscale_(optimizer)
            clip_grad_norm_(model.parameters(), 0.5)
        scaler.step(optimizer)
        step_tables(model)
        scaler.update()
    return scaler.get_scale()


def dropping_a_bad_batch(model, optimizer):
    for step in range(4):
        (model(ids_of(step)) * (float("nan") if step in (0, 2) else 1)).backward()
        if step == 0 or all(parameter.grad.isfinite().all() for parameter in model.parameters()) is False:
            optimizer.zero_grad(set_to_none=step == 0)
        else:
            optimizer.step()
            model.zero_grad()


def frozen_for_a_while(model, optimizer):
    model.requires_grad_(False)
    assert not model.module(ids_of(0)).requires_grad
    model.module.scale.requires_grad_()
    for step in range(2):
        model.module(torch.tensor([[step]])).backward()
        optimizer.step()
    assert torch.equal(values(model.module.words), start())
    plain(model.requires_grad_(), optimizer)


def clipped(model, optimizer):
    norms = []
    for step, (order, foreach) in enumerate([(2, None), (float("inf"), None), (1, True)]):
        loss = model(ids_of(step))
        optimizer.zero_grad()
        loss.backward()
        norms.append(clip_grad_norm_(model.parameters(), 0.3, order, foreach=foreach))
        clip_grad_value_(model.parameters(), 0.05, foreach=foreach)
        optimizer.step()
    return norms


def accumulated(model, optimizer):
    ids = torch.empty(2, 2, dtype=torch.int64)
    for step in range(0, 4, 2):
        with model.no_sync():
            model(ids.copy_(ids_of(step))).backward()
        model(ids.copy_(ids_of(step + 1))).backward()
        optimizer.step()
        step_tables(model)
        optimizer.zero_grad()


def never_zeroed(model, optimizer):
    for step in range(3):
        model(ids_of(step)).backward()
        optimizer.step()
    optimizer.step()


def scheduled(model, optimizer):
    scheduler = optim.lr_scheduler.OneCycleLR(optimizer, 0.5, total_steps=5, cycle_momentum=False)
    for step in range(4):
        plain(model, optimizer, [step])
        scheduler.step()


def with_a_closure(model, optimizer):
    def closure(step):
        optimizer.zero_grad()
        (loss := model(ids_of(step))).backward()
        return loss.detach()

    return [optimizer.step(functools.partial(closure, 0)), optimizer.step(closure=functools.partial(closure, 1))]


def by_hand(model, optimizer):
    for step in range(2):
        model.zero_grad()
        model(ids_of(step)).backward(inputs=list(model.parameters()))
        with torch.no_grad():
            for parameter in model.parameters():
                parameter.grad /= 2
                parameter.grad.add_(parameter, alpha=0.01)
                parameter.grad = parameter.grad * 3
                parameter.data -= 0.01 * parameter.grad
        optimizer.step()


def with_weights_that_learn(model, optimizer):
    weights = torch.linspace(1, 2, 4).view(2, 2).requires_grad_()
    (alone,) = torch.autograd.grad(model.module(ids_of(9), weights), weights)
    model(ids_of(0), weights).backward()
    optimizer.step()
    return alone, weights.grad


def under_autocast(model, optimizer):
    with torch.autocast("cpu"):
        plain(model, optimizer)


LOOPS = [plain, scaled, dropping_a_bad_batch, frozen_for_a_while, clipped, accumulated, never_zeroed, scheduled]
LOOPS += [with_a_closure, by_hand, with_weights_that_learn, under_autocast]


@on_ranks(2)
def test_loops_give_what_pytorch_gives(rank):
    for loop in LOOPS:
        _, table, _ = compare(loop)
        assert table.isfinite().all()
        assert not torch.equal(table, start())
    for loop in scaled, clipped, by_hand:
        compare(loop, *(ours(sharding=sharding) for sharding in SHARDINGS))
    compare(scaled, make_optimizer=lambda weights: optim.SGD(weights, 0.1, fused=True))
    for option in "find_unused_parameters", "static_graph", "gradient_as_bucket_view":
        compare(clipped, **{option: True})


@on_ranks(2)
def test_a_model_of_tables_alone_trains_under_ddp(rank):
    for make in theirs, ours:
        for root in make(), nn.Sequential(make()):
            model, scaler = DDP(root), torch.amp.GradScaler("cpu")
            optimizer = optim.SGD(model.parameters(), 0.1)
            with model.join():
                for _ in range(1 + rank):
                    optimizer.zero_grad()
                    scaler.scale(model(torch.tensor([[0]])).sum()).backward()
                    scaler.step(optimizer)
                    scaler.update()
            assert_close(
                values(next(module for module in root.modules() if hasattr(module, "mode")))[0], start()[0] - 0.15
            )
            assert len(root.state_dict()) == 1


@on_ranks(2)
def test_communication_hooks_average_or_raise(rank):
    def hooked(register):
        def loop(model, optimizer):
            register(model)
            with model.join(divide_by_initial_world_size=False):
                plain(model, optimizer, range(1 + rank))

        return loop

    compare(hooked(lambda model: model.register_comm_hook(None, default_hooks.allreduce_hook)))
    compare(hooked(lambda model: model._register_builtin_comm_hook(dist.BuiltinCommHookType.ALLREDUCE)))
    for register in (
        lambda model: model.register_comm_hook(dist.group.WORLD, default_hooks.fp16_compress_hook),
        lambda model: model.register_comm_hook(None, default_hooks.fp16_compress_wrapper(default_hooks.allreduce_hook)),
        lambda model: model._register_builtin_comm_hook(dist.BuiltinCommHookType.FP16_COMPRESS),
    ):
        results = (outcome(hooked(register), words, lambda w: optim.SGD(w, 0.1)) for words in (ours(), theirs()))
        assert_close(*results, atol=1e-3)
    for hook in default_hooks.bf16_compress_hook, default_hooks.bf16_compress_wrapper(default_hooks.allreduce_hook):
        loop = hooked(lambda model, hook=hook: model.register_comm_hook(None, hook))
        assert_close(*(outcome(loop, words, lambda w: optim.SGD(w, 0.1)) for words in (ours(), theirs())), atol=1e-2)

    alone, _ = dist.new_subgroups(1)
    for state, hook in [
        (None, debugging_hooks.noop_hook),
        (None, default_hooks.fp16_compress_wrapper(debugging_hooks.noop_hook)),
        (alone, default_hooks.allreduce_hook),
        (powerSGD_hook.PowerSGDState(None), powerSGD_hook.powerSGD_hook),
        (PostLocalSGDState(None, alone, 1), post_localSGD_hook),
    ]:
        with pytest.raises(ValueError, match=r"hook .* would not reach the sharded tables \['words.weight'\]"):
            DDP(Model(ours())).register_comm_hook(state, hook)
    with pytest.raises(ValueError, match="would not reach"):
        DDP(Model(ours()))._register_fused_optim(optim.SGD, 0.1)
    with pytest.raises(NotImplementedError, match="cannot take its step within the backward pass"):
        _apply_optimizer_in_backward(optim.SGD, ours("torch").parameters(), {"lr": 0.1})

    # Any hook will do if the tables are frozen, or are none of DDP's.
    DDP._set_params_and_buffers_to_ignore_for_model(ignoring := Model(ours()), ["words.weight"])
    for model, learns in (DDP(Model(ours(None))), False), (DDP(ignoring), True):
        model.register_comm_hook(None, debugging_hooks.noop_hook)
        plain(model, optim.SGD(model.parameters(), 0.1))
        assert torch.equal(model.module.words.read(), start()) != learns


@on_ranks(4)
def test_a_gradient_cannot_be_scaled_differently_on_each_rank(rank):
    for group in None, dist.new_subgroups(2)[0]:
        model = DDP(Model(words := ours(group=group)))
        model(ids_of(0)).backward()
        # Ranks differ within a pair, between the pairs, and in whether they have a number.
        for factor in 1 + (rank == 3), torch.tensor(1.0 + rank // 2), float("nan") if rank == 1 else 1:
            with pytest.raises(ValueError, match=r'mul_.* table "weight" has \[1.0\] on one rank, but \[(2.0|nan)\]'):
                words.weight.grad.mul_(factor)
        with pytest.raises(ValueError, match="clamp"):
            clip_grad_value_(words.parameters(), 1 + rank)
        with pytest.raises((ValueError, dist.DistBackendError), match=r"is at aten\.mul"):
            words.weight.grad = words.weight.grad * (1 + rank // 2)
        for scale in torch.Tensor.mul, torch.Tensor.mul_:
            with pytest.raises(dist.DistBackendError, match=r"is at aten\.mul"):
                words.weight.grad = scale(words.weight.grad.clone(), 1 + rank)
        # Nothing is lost, and factors may differ by rounding.
        words.weight.grad.mul_(1 + 1e-7 * rank)
        words.step()
        assert_close(
            words.read(), outcome(functools.partial(plain, steps=[0]), theirs(), lambda w: optim.SGD(w, 0.1))[1]
        )

        optimizer, scaler = optim.SGD(model.parameters(), 0.1), torch.amp.GradScaler("cpu", init_scale=2.0**rank)
        scaler.scale(model(ids_of(1))).backward()
        with pytest.raises(ValueError, match="unscaling the gradient"):
            scaler.step(optimizer)


class SignDescent(optim.Optimizer):
    def __init__(self, parameters):
        super().__init__(parameters, {"lr": 0.1})

    @torch.no_grad()
    def step(self):
        for parameter in self.param_groups[0]["params"]:
            mean = self.state[parameter].setdefault("mean", torch.zeros_like(parameter)).lerp_(parameter.grad, 0.5)
            parameter.sub_(mean.sign() * parameter.norm(), alpha=0.001)


@on_ranks(3)
def test_any_elementwise_optimiser_trains_a_table_without_a_fused_one(rank):
    makers = [functools.partial(optim.SGD, momentum=0.9, weight_decay=0.1), functools.partial(optim.Adam, fused=True)]
    makers += [optim.Adagrad, optim.AdamW, optim.RMSprop, optim.Adadelta, optim.NAdam, optim.ASGD, SignDescent]
    for index, make in enumerate(makers):
        compare(plain, ours("torch", sharding=SHARDINGS[index % 4]), make_optimizer=make)
    for sharding in SHARDINGS:
        compare(
            plain,
            ours("torch", sharding=sharding),
            reference=theirs(sparse=True),
            make_optimizer=lambda weights: optim.SparseAdam(list(weights)[1:], 0.1),
        )
    for make in optim.LBFGS, optim.Adafactor:
        with pytest.raises(NotImplementedError, match="sharded table"):
            outcome(with_a_closure, ours("torch"), make)


@on_ranks(2)
def test_one_optimiser_steps_a_table_that_two_have(rank):
    def loop(model, dense):
        words, scaler = model.module.words, torch.amp.GradScaler("cpu")
        sparse = words.fused_optimizer if isinstance(words, EmbeddingBag) else optim.Adagrad([words.weight], 0.5)
        if not isinstance(words, EmbeddingBag):
            dense = optim.Adam([model.module.scale], 0.01)
        schedulers = [optim.lr_scheduler.ExponentialLR(dense, 0.9), optim.lr_scheduler.ExponentialLR(sparse, 0.5)]
        for step in range(4):
            model.zero_grad()
            scaler.scale(model(ids_of(step))).backward()
            for optimizer in (dense, sparse) if step % 2 else (sparse, dense):
                scaler.step(optimizer)
            step_tables(model)
            scaler.update()
            sparse.param_groups[0]["eps"] = 0.1 * (step + 1)
            for scheduler in schedulers:
                scheduler.step()

    compare(loop, words := ours(Adagrad(0.5)), make_optimizer=lambda weights: optim.Adam(weights, 0.01))
    assert (words.statistics().steps, words.learning_rate()) == (4, 0.5**5)
    assert isinstance(words.weight, nn.Parameter)

    # A table's own rate keeps its ratio to that of the optimiser which has it, until it is set.
    words = ours(Adagrad(0.5))
    (dense := optim.Adam(words.parameters(), 0.01)).param_groups[0]["lr"] = 0.002
    assert words.learning_rate() == pytest.approx(0.1)
    words.set_learning_rate(0.3)
    assert words.learning_rate() == FusedOptimizer(words.parameters()).param_groups[0]["lr"] == 0.3
    del dense

    scaler = torch.amp.GradScaler("cpu")
    scaler.scale(words(ids_of(0)).sum()).backward()
    with pytest.raises(RuntimeError, match="still multiplied by a GradScaler's scale"):
        words.step()


@on_ranks(2)
def test_a_step_by_the_module_sees_the_batches_under_no_sync(rank):
    def loop(model, optimizer):
        accumulated(model, optimizer)

    def without_our_table(weights):
        return optim.SGD([weight for weight in weights if type(weight) is nn.Parameter], 0.1)

    compare(loop, ours(), make_optimizer=without_our_table)


@on_ranks(3)
def test_a_rank_whose_loss_leaves_out_the_table_still_clips(rank):
    class Sometimes(Model):
        def forward(self, ids):
            vectors = self.words(ids)
            return (self.scale * (vectors if rank else 1)).sum()

    results = []
    for words in theirs(), ours():
        model = DDP(Sometimes(words), find_unused_parameters=True)
        results.append((clipped(model, optim.SGD(model.parameters(), 0.1)), values(words)))
    assert_close(*results)


@on_ranks(2)
def test_conversions_reach_the_tables_or_raise(rank, tmp_path):
    model = Model(words := ours(Adagrad(0.1)))
    optimizer = optim.SGD(model.parameters(), 0.1)
    plain(model, optimizer)
    table, sums = words.read(), words.read(state="sum")
    words.save(tmp_path)
    for convert, dtype in (model.half, torch.float16), (lambda: model.to(torch.bfloat16), torch.bfloat16):
        convert()
        table = table.to(dtype).float()
        assert words.weight.dtype is words(ids_of(0)).dtype is words.tables[0].dtype is dtype
        assert torch.equal(words.read(), table)
        assert torch.equal(words.read(state="sum"), sums)
    plain(model.float().cpu().to("cpu"), optimizer)
    assert (words.weight.dtype, words.statistics().steps, int(words.steps)) == (torch.float32, 6, 6)
    assert not torch.equal(words.read(), table)
    with pytest.raises(ValueError, match="overwrite=True"):
        words.save(tmp_path)
    for convert, cause in (model.double, "float64"), (lambda: model.to("meta"), "meta"), (model.share_memory, "shared"):
        with pytest.raises(NotImplementedError, match=cause):
            convert()


@on_ranks(4)
def test_copies_in_pairs_stay_equal(rank):
    pair, _ = dist.new_subgroups(2)
    for loop in plain, scaled, clipped, accumulated:
        compare(loop, ours(group=pair), ours("torch", group=pair, sharding="table"))
    compare(plain, ours(Adagrad(0.1), group=pair), make_optimizer=lambda weights: optim.Adagrad(weights, 0.1))

    torch.manual_seed(rank)
    model = DDP(Model(words := EmbeddingBag(6, 2, optimizer=Adam(0.1), group=pair, sharding="row")))
    for step in range(3):
        model(ids_of(step)).backward()
        words.step()
    dist.all_gather(tables := [torch.empty(6, 2) for _ in range(4)], words.read())
    assert all(torch.equal(table, tables[0]) for table in tables)
    with pytest.raises(NotImplementedError, match="several copies"), model.join(throw_on_early_termination=True):
        model(ids_of(0))
    with pytest.raises(ValueError, match="all copies of a table must be alike"):
        DDP(Model(ours(SGD(1 + rank // 2), group=pair)))


@on_ranks(4)
def test_a_table_on_more_ranks_than_ddp_is_shared_only_on_purpose(rank):
    pair, _ = dist.new_subgroups(2)
    with pytest.raises(ValueError, match=r'ranks \[., .\], but table "weight" lies on \[0, 1, 2, 3\]'):
        DDP(Model(ours()), process_group=pair)
    compare(plain, ours(group=pair), process_group=pair)
    DDP(Model(ours(None)), process_group=pair)
    one_step, sgd = functools.partial(plain, steps=[0]), functools.partial(optim.SGD, lr=0.1)
    shared = outcome(one_step, ours(gradient_scale=1 / 4), sgd, process_group=pair)
    assert_close(shared[1], outcome(one_step, theirs(), sgd)[1])


@on_ranks(4)
def test_ranks_cannot_step_with_different_settings(rank):
    pair, _ = dist.new_subgroups(2)
    expected = outcome(functools.partial(plain, steps=[0]), theirs(), lambda w: optim.SGD(w, 0.1))[1]
    for words, name, value, difference in [
        (ours("torch"), "lr", 0.05 if rank == 3 else 0.1, "lr=0.05 on one rank, but lr=0.1 on"),
        (ours("torch", group=pair), "momentum", rank // 2, "momentum=0.0 on one rank, but momentum=1.0 on"),
        (ours(group=pair), "lr", 0.1 * (1 + rank // 2), "lr=0.1 on one rank, but lr=0.2 on"),
    ]:
        model = DDP(Model(words))
        optimizer = optim.SGD(model.parameters(), 0.1)
        model(ids_of(0)).backward()
        optimizer.param_groups[0][name] = value
        with pytest.raises(ValueError, match=f'table "weight" is to step with {difference}'):
            optimizer.step()
        optimizer.param_groups[0].update(lr=0.1, momentum=0)
        optimizer.step()
        assert_close(words.read(), expected)


@on_ranks(3)
def test_ranks_that_run_out_of_batches_join(rank):
    def joined(context):
        def loop(model, optimizer):
            scheduler = optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
            with context(model):
                for step in range([1, 3, 2][rank]):
                    optimizer.zero_grad()
                    model(ids_of(step)).backward()
                    clip_grad_norm_(model.parameters(), 0.5)
                    optimizer.step()
                    scheduler.step()

        return loop

    def with_tables(model):
        return [model.module.words] if isinstance(model.module.words, EmbeddingBag) else []

    compare(joined(lambda model: model.join()))
    compare(joined(lambda model: Join([model, *with_tables(model)])))
    compare(joined(lambda model: Join([*with_tables(model), model], divide_by_initial_world_size=False)))
    compare(joined(lambda model: model.join()), ours("torch"), make_optimizer=lambda w: optim.Adam(w, 0.1))

    def until_one_ends(model, optimizer):
        with pytest.raises(RuntimeError, match="exhausted"), model.join(throw_on_early_termination=True):
            plain(model, optimizer, range(1 + rank))

    compare(until_one_ends)

    words, head = ours(), DDP(nn.Linear(2, 1, bias=False))
    with pytest.raises(NotImplementedError, match=r"use Join\(\[ddp, tables\]\)"), head.join():
        words(ids_of(0))
    nn.init.ones_(head.module.weight)
    coming = words.prefetch(torch.tensor([[rank]]))
    with Join([head, words]):
        if rank:
            with pytest.raises(ValueError, match="outside table"):
                words(torch.tensor([[6]]))
        for _ in range(rank):
            vectors, coming = words(coming), words.prefetch(torch.tensor([[rank]]))
            head(vectors).sum().backward()
            words.step()
    assert_close(words.read(), start() - torch.tensor([[0.0], [1], [2], [0], [0], [0]]) * 0.1 / 3)


def test_distributed_checkpoints_come_back_on_other_ranks(tmp_path):
    kinds = [(Adam(0.1), "row"), (RowwiseAdagrad(0.1), "table"), ("torch", "column"), (Adagrad(0.1), "replicated")]

    def make(index, shift=0):
        model = DDP(Model(ours(kinds[index][0], sharding=kinds[(index + shift) % 2][1] if shift else kinds[index][1])))
        return model, optim.Adam(model.parameters(), 0.1)

    def train(model, optimizer, steps):
        for step in steps:
            optimizer.zero_grad()
            model(torch.tensor([[step, 5]])).backward()
            optimizer.step()

    def state_of(model, optimizer):
        return {"model": dsd.get_model_state_dict(model), "optimizer": dsd.get_optimizer_state_dict(model, optimizer)}

    def save(rank):
        for index in range(len(kinds)):
            train(*(made := make(index)), range(2))
            state = state_of(*made)
            assert isinstance(table := state["model"]["words.weight"], DTensor)
            assert table.to_local().shape == [(2, 2), (2, 2), (2, 2), (0, 2)][rank]
            if index == 0:
                assert torch.equal(table.full_tensor(), made[0].module.words.read())
            dcp.save(state, checkpoint_id=tmp_path / str(index))

    def go_on(rank):
        for index in range(len(kinds)):
            (model, optimizer), unbroken = make(index, shift=1), make(index)
            dcp.load(state := state_of(model, optimizer), checkpoint_id=tmp_path / str(index))
            # Loading writes into the model's own tensors, as it does with any parameter.
            if index % 2:
                dsd.set_model_state_dict(model, state["model"])
            dsd.set_optimizer_state_dict(model, optimizer, state["optimizer"])
            train(model, optimizer, range(2, 4))
            train(*unbroken, range(4))
            assert_close(model.module.words.read(), unbroken[0].module.words.read())
            assert kinds[index][0] == "torch" or model.module.words.statistics().steps == 4

    run(save, 4)
    run(go_on, 1)
    run(go_on, 2)


@on_ranks(2)
def test_two_modules_cannot_be_saved_into_one_folder(rank, tmp_path):
    first, second = ours(), EmbeddingBag(6, 2, optimizer=SGD(0.1))
    first.save(tmp_path)
    with pytest.raises(ValueError, match="overwrite=True"):
        second.save(tmp_path)
    first.restore(tmp_path)
    assert torch.equal(first.read(), start())
    second.save(tmp_path, overwrite=True)
    first.restore(tmp_path)
    assert torch.equal(first.read(), second.read())
