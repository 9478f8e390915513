"""PyTorch's tools that walk, copy, trace or load a model either work with sharded tables, or raise with the cause."""

import copy
import functools
import io

import pytest
import torch
import torch._dynamo  # DDP and torch.optim import this on first use, which would cost every rank seconds
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from ranks import on_ranks
from test_embedding import ROWS, SHARDINGS, WIDTH, assert_close, bags, loss_of
from test_embedding_loops import Model, compare, ids_of, ours, plain, start, theirs
from torch import nn, optim
from torch.distributed._composable import replicate
from torch.distributed._composable.replicate_with_fsdp import replicate as replicate_with_fsdp
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.checkpoint import state_dict as dsd
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.nn.utils import parametrizations, prune
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from plait.embedding import (
    SGD,
    Adagrad,
    Embedding,
    EmbeddingBag,
    EmbeddingBagCollection,
    EmbeddingCollection,
    Feature,
    Table,
    shard_embeddings,
)

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


class KeyedJaggedTensor:
    """The methods of TorchRec's that plait uses."""

    def __init__(self, keys, values, lengths, weights=None):
        self._keys, self._values, self._lengths, self._weights = keys, values, lengths, weights

    def keys(self):
        return self._keys

    def values(self):
        return self._values

    def lengths(self):
        return self._lengths

    def weights_or_none(self):
        return self._weights

    def variable_stride_per_key(self):
        return False

    def inverse_indices_or_none(self):
        return None


def jagged(inputs):
    lengths = [torch.diff(offsets, append=torch.tensor([len(ids)])) for ids, offsets, _ in inputs.values()]
    ids, _, weights = (torch.cat(parts) for parts in zip(*inputs.values(), strict=True))
    return KeyedJaggedTensor(list(inputs), ids.int(), torch.cat(lengths).int(), weights)


def change(weight):
    nn.init.xavier_uniform_(weight)
    yield
    nn.init.normal_(weight, 1, 2)
    yield
    nn.init.trunc_normal_(weight)
    yield
    nn.init.orthogonal_(weight)
    yield
    weight.data[3].zero_()
    weight.data[1:3, 2] = 7
    weight.data[0].copy_(weight.data[-1])
    yield
    weight.data = weight.data * torch.arange(WIDTH) + weight.data.mean()
    weight.data.div_(weight.abs().max().item()).clamp_(min=-0.5)
    yield
    nn.init.constant_(weight, weight.norm().item() + weight.sum().item())
    yield


@on_ranks(3)
def test_a_weight_changes_as_a_whole_table_does(rank):
    for sharding in SHARDINGS[1:]:
        module, results = EmbeddingBag(ROWS, WIDTH, sharding=sharding), []
        for weight, read in (
            (module.weight, module.read),
            (alone := nn.Parameter(torch.empty(ROWS, WIDTH)), alone.clone),
        ):
            torch.manual_seed(0)
            results.append([read().detach() for _ in change(weight)])
        assert_close(*results)
        assert torch.equal(module.weight, module.weight.full_tensor())
        assert torch.allclose(module.weight, alone)
        assert_close(module.weight, alone)
        assert module.weight.to_local().shape == (len(module.shard().rows), len(module.shard().columns))

    for operand in rank, torch.full((WIDTH,), rank):
        with pytest.raises(dist.DistBackendError, match=r"rank . is at aten.add_.*but rank . is at aten.add_"):
            module.weight.data.add_(operand)

    # As under DDP, rank 0's values count.
    torch.manual_seed(rank)
    module.reset_parameters()
    assert torch.equal(module.read(), torch.randn(ROWS, WIDTH, generator=torch.Generator().manual_seed(0)))
    with torch.device("meta"):
        model = nn.Sequential(Embedding(ROWS, WIDTH, padding_idx=2), nn.Linear(1, 1))
    model.to_empty(device="cpu")[0].reset_parameters()
    assert model[0].read().any(1).tolist() == [row != 2 for row in range(ROWS)]
    with pytest.raises(dist.DistBackendError, match=r"rank 0 is at a copy into.*rank . is at the start of Distributed"):
        DDP(model) if rank else model[0].load_state_dict({"weight": torch.ones(ROWS, WIDTH)})


@on_ranks(2)
def test_tools_that_cannot_work_name_the_cause(rank):
    ids = ids_of(0)

    def tied(model):
        (head := nn.Linear(2, 6)).weight = model.words.weight
        head(model.words(ids)).sum().backward()

    def after(tool):
        return lambda model: (tool(model), model(ids).backward())

    def zero(model):
        plain(model, ZeroRedundancyOptimizer(model.parameters(), optim.SGD, lr=0.1))

    def with_parameters(model, parameters):
        return torch.func.functional_call(model, parameters, ids)

    # Later releases of PyTorch have dropped it.
    torchscript = [(lambda model: torch.jit.trace(model, ids), "traced"), (lambda m: torch.jit.script(m), "scripted")]
    for tool, cause in [
        (copy.deepcopy, "cannot be pickled or copied"),
        (lambda model: torch.save(model, io.BytesIO()), "cannot be pickled or copied"),
        (lambda model: torch.save(model.words.weight, io.BytesIO()), "cannot be pickled or copied"),
        (optim.swa_utils.AveragedModel, "cannot be pickled or copied"),
        (lambda model: torch.autograd.grad(model(ids), list(model.parameters())), "torch.autograd.grad cannot"),
        (lambda model: model.words.weight.register_post_accumulate_grad_hook(print), "takes no hooks"),
        (lambda model: sum(weight.square().sum() for weight in model.parameters()).backward(), "outside its lookups"),
        (lambda model: with_parameters(model, {"words.weight": start()}), "has been replaced"),
        (
            lambda model: torch.func.grad(functools.partial(with_parameters, model))(dict(model.named_parameters())),
            "plait",
        ),
        (lambda model: torch.func.vmap(model)(ids[None]), "as under torch.func"),
        (after(lambda model: prune.l1_unstructured(model.words, "weight", 0.5)), "sharded table"),
        (after(lambda model: prune.identity(model.words, "weight")), "has been replaced"),
        (after(lambda model: parametrizations.weight_norm(model.words)), "sharded table"),
        (after(lambda model: nn.utils.parametrize.register_parametrization(model.words, "weight", nn.Tanh())), "plait"),
        (lambda model: nn.utils.parameters_to_vector(model.parameters()), "sharded table"),
        (lambda model: (model(ids).backward(), dist.all_reduce(model.words.weight.grad)), "already summed over"),
        (fully_shard, "ignored_params"),
        (zero, "ZeroRedundancyOptimizer cannot"),
        (tied, "sharded table"),
        *(torchscript if hasattr(torch.jit, "script") else []),
        (torch.fx.symbolic_trace, "must be a tensor, but is a Proxy"),
        (lambda model: torch.export.export(model, (ids,)), "sharded"),
    ]:
        with pytest.raises((NotImplementedError, TypeError, RuntimeError), match=cause):
            tool(Model(ours()))


@on_ranks(2)
def test_tools_that_wrap_the_forward_pass_change_nothing(rank):
    def checkpointed(model, optimizer):
        model.module.forward = functools.partial(checkpoint, model.module.forward, use_reentrant=False)
        plain(model, optimizer)

    def counted(model, optimizer):
        with FlopCounterMode(display=False):
            loss = model(ids_of(0))
        loss.backward()
        optimizer.step()

    compare(checkpointed)
    compare(counted)
    expected = compare(plain, ours())[1]

    for wrap in replicate, lambda model: DDP(checkpoint_wrapper(model)):
        model = wrap(Model(words := ours()))
        plain(model, optim.SGD(model.parameters(), 0.1))
        assert_close(words.read(), expected)

    model = Model(words := ours())
    fully_shard(model, ignored_params={words.weight})
    plain(model, optim.SGD(model.parameters(), 0.1))
    assert_close(words.read(), expected)


@on_ranks(4)
def test_copies_under_fsdp_and_replicate_stay_equal_or_raise(rank):
    def train(model):
        plain(model, optim.SGD(model.parameters(), 0.1))

    square = init_device_mesh("cpu", (2, 2), mesh_dim_names=("replicate", "shard"))
    line = init_device_mesh("cpu", (4,))
    pair, expected = square.get_group(1), compare(plain, ours())[1]
    for wrap, mesh in (fully_shard, line), (fully_shard, square), (replicate_with_fsdp, line):
        model = Model(words := ours(group=pair))
        with torch.no_grad():
            words(ids_of(0))
        wrap(model, mesh=mesh, ignored_params={words.weight})
        with pytest.raises(NotImplementedError, match=r"ranks \[0, 1, 2, 3\], but .* copies would drift apart"):
            train(model)

    train(fully_shard(Model(whole := ours()), mesh=square, ignored_params={whole.weight}))
    train(fully_shard(Model(DDP(wrapped := ours(group=pair))), mesh=line, ignored_params={wrapped.weight}))
    train(replicate(Model(replicated := ours(group=pair))))
    for words in whole, wrapped, replicated:
        assert_close(words.read(), expected)
    train(fully_shard(Model(frozen := ours(None, group=pair)), mesh=line, ignored_params={frozen.weight}))
    assert torch.equal(frozen.read(), start())


@on_ranks(2)
def test_the_divide_factor_of_fsdp_needs_a_gradient_scale(rank):
    def train(words, factor, lr):
        model = fully_shard(Model(words), mesh=init_device_mesh("cpu", (2,)), ignored_params={words.weight})
        optimizer = optim.SGD(model.parameters(), lr)
        model(ids_of(0))  # the factor may also be set after a lookup
        model.set_gradient_divide_factor(factor)
        plain(model, optimizer)
        return words.read()

    with pytest.raises(ValueError, match=r'set_gradient_divide_factor\(1\) does not reach table "weight"'):
        train(ours("torch"), 1, 0.05)
    expected = compare(plain, ours())[1]
    assert_close(train(ours("torch", gradient_scale=1), 1, 0.05), expected)
    assert_close(train(ours("torch"), 2, 0.1), expected)


@on_ranks(2)
def test_state_dicts_behave_as_views_of_the_tables(rank, tmp_path):
    model, other = Model(words := ours(Adagrad(0.1))), Model(ours(Adagrad(0.1), sharding="column"))
    assert list(model.state_dict()) == ["scale", "words.weight", "words.state_sum", "words.steps"]
    best = copy.deepcopy(model.state_dict())
    plain(model, optimizer := optim.SGD(model.parameters(), 0.1))
    trained = words.read()
    for average, value in zip(other.state_dict().values(), model.state_dict().values(), strict=True):
        if average.is_floating_point():
            average.lerp_(value, 0.5)
    assert_close(other.words.read(), (start() + trained) / 2)

    full = dsd.StateDictOptions(full_state_dict=True)
    gathered = dsd.get_model_state_dict(model, options=full)
    assert torch.equal(gathered["words.weight"], trained)
    dsd.set_model_state_dict(other, gathered, options=full)
    assert torch.equal(other.words.read(state="sum"), words.read(state="sum"))

    saving = dcp.async_save({"model": model.state_dict()}, checkpoint_id=tmp_path, process_group=dist.new_group())
    plain(model, optimizer)
    saving.result()
    model.load_state_dict(best, assign=True)
    assert torch.equal(words.read(), start())
    dcp.load({"model": model.state_dict()}, checkpoint_id=tmp_path)
    assert torch.equal(words.read(), trained)

    # The states of torch.optim's Adagrad become those of the fused one, and the reverse.
    plain(alone := Model(theirs()), adagrad := optim.Adagrad(alone.words.parameters(), 0.1))
    optim.Adagrad(words.parameters(), 0.1).load_state_dict(adagrad.state_dict())
    other.words.fused_optimizer.load_state_dict(saved := words.fused_optimizer.state_dict())
    assert saved["param_groups"][0]["lr"] == 0.1
    sums = other.words.read(state="sum")
    dist.broadcast(expected := adagrad.state[alone.words.weight]["sum"], 0)
    assert torch.equal(sums, expected)
    assert other.words.statistics().steps == 3


@on_ranks(2)
def test_an_existing_model_is_sharded(rank):
    class Existing(nn.Module):
        def __init__(self):
            super().__init__()
            self.tokens, self.kept = nn.Embedding.from_pretrained(start() + 1, False, padding_idx=1), nn.Embedding(6, 2)
            self.bags = nn.ModuleList([nn.EmbeddingBag(6, 2), nn.EmbeddingBag(6, 2).requires_grad_(False)])
            self.again = self.tokens

        def forward(self, ids):
            return loss_of(
                (self.tokens(ids) * self.again(ids) / 9 + self.kept(ids)).sum(1) + self.bags[0](ids) * self.bags[1](ids)
            )

    results = []
    for convert in lambda model: model, lambda model: shard_embeddings(model, only=lambda path, _: path != "kept"):
        torch.manual_seed(rank)
        model = DDP(convert(Existing()))
        model.module.kept.reset_parameters()
        dist.broadcast(model.module.kept.weight.data, 0)
        plain(model, optim.AdamW(model.parameters(), 0.1))
        results.append(dsd.get_model_state_dict(model, options=dsd.StateDictOptions(full_state_dict=True)))
    assert_close(*results)
    model = model.module
    assert (type(model.tokens), type(model.kept), model.bags[0].tables[0].name) == (Embedding, nn.Embedding, "bags.0")
    assert isinstance(model.tokens, nn.Embedding)
    assert model.again is model.tokens

    tied = nn.Sequential(nn.Embedding(2, 2), nn.Linear(2, 2))
    tied[1].weight = tied[0].weight
    with pytest.raises(NotImplementedError, match="at '0' is tied"):
        shard_embeddings(tied)


def collection(kind, **options):
    tables = [Table(name, ROWS, width, optimizer=SGD(0.1)) for name, width in [("items", 3), ("a.b", 4)]]
    features = [
        Feature("x", "items", mode="mean", padding_id=3),
        Feature("y", "a.b", mode="sqrtn"),
        Feature("z", "items"),
    ]
    return kind(tables, features, seed=0, **options)


@on_ranks(2)
def test_keyed_jagged_tensors_and_weights_that_learn(rank):
    inputs = {name: bags(10 * rank + index) for index, name in enumerate(["z", "unknown", "x", "y"])}
    known = {name: inputs[name] for name in "xyz"}
    for kind in EmbeddingBagCollection, EmbeddingCollection:
        module = collection(kind)
        assert [name for name, _ in module.named_parameters()] == ["items.weight", "a.b.weight"]
        assert_close(module(jagged(inputs)), module(known), rtol=0, atol=0)
        assert_close(module(module.prefetch(jagged(inputs))), module(known), rtol=0, atol=0)
    with pytest.raises(ValueError, match="lengths of 'x' do not fit"):
        module(KeyedJaggedTensor(["x"], torch.tensor([1]), torch.tensor([1 + rank])))
    for method, cause in ("variable_stride_per_key", "equally many"), ("inverse_indices_or_none", "inverse_indices"):
        setattr(refused := jagged(inputs), method, lambda: True)
        with pytest.raises(NotImplementedError, match=cause):
            module(refused)

    module = collection(EmbeddingBagCollection)
    tables = {"x": module.read("items"), "y": module.read("a.b"), "z": module.read("items")}
    for _, _, weights in inputs.values():
        weights.requires_grad_()

    def expected(name, power):
        ids, offsets, weights = inputs[name]
        weights = weights * (ids != 3) if name == "x" else weights
        total = functools.partial(nn.functional.embedding_bag, ids, offsets=offsets, mode="sum")
        divisor = (
            total(torch.ones(ROWS, 1), per_sample_weights=weights**power).clamp(1e-9) ** (1 / power) if power else 1
        )
        return total(tables[name], per_sample_weights=weights) / divisor

    learning = [inputs[name].per_sample_weights for name in "xyz"]
    gradients = torch.autograd.grad(
        loss_of(torch.cat([expected("x", 1), expected("y", 2), expected("z", 0)], 1)), learning
    )
    for given in known, jagged(inputs), module.prefetch(known):
        assert_close(torch.autograd.grad(loss_of(module(given)), learning), gradients)
    module.step()
    assert torch.equal(module.read("items"), tables["x"])


@on_ranks(2)
def test_a_table_without_a_gradient_takes_no_step(rank):
    module = collection(EmbeddingCollection)
    for names, frozen in ("x", False), ("xy" if rank else "x", False), ("xy", True):
        module.items.requires_grad_(not frozen)
        sum(map(loss_of, module({name: bags(rank) for name in names}).values())).backward()
        module.step()
    assert [module.statistics(table).steps for table in ("items", "a.b")] == [2, 2]


@on_ranks(2)
def test_tables_of_float16_and_int8(rank, tmp_path):
    def half_loop(model, optimizer):
        plain(model, optimizer, [0])

    words = ours(dtype=torch.float16)
    plain(model := DDP(Model(words)), optim.SGD(model.parameters(), 0.1), [0])
    assert torch.equal(words.read(), compare(half_loop, ours())[1].half().float())

    table = torch.randn(ROWS, WIDTH)
    for group in None, dist.new_subgroups(1)[0]:
        small, other = (EmbeddingBag.from_pretrained(of, dtype=torch.int8, group=group) for of in (table, -table))
        assert_close(small.read(), table, atol=0.02, rtol=0)
        assert_close(small(ids_of(0)), small.read()[ids_of(0)].mean(1))
        dcp.save(small.state_dict(), checkpoint_id=(folder := tmp_path / str(group is None)))
        dcp.load(other.state_dict(), checkpoint_id=folder)
        assert_close(other.read(), small.read())
        assert_close(other.weight.full_tensor(), other.read())
    with pytest.raises(NotImplementedError, match="stored as int8"):
        small.weight.mul_(2)


@on_ranks(2)
def test_the_profiler_shows_lookups_and_their_traffic(rank):
    words = ours()
    with torch.profiler.profile(record_shapes=True) as profile:
        words(torch.tensor([[0, 1, 2, 3]])).sum().backward()
        words.step()
    traffic = [event for event in profile.events() if event.name == "plait:embedding_traffic"]
    assert [event.cpu_parent.name for event in traffic] == ["plait:embedding_lookup", "plait:embedding_step"]
    assert traffic[0].concrete_inputs[0] == words.statistics().ids == 4
    assert sum(event.concrete_inputs[1] for event in traffic) == words.statistics().bytes > 0


@on_ranks(2)
def test_a_model_compiles_into_one_graph(rank):
    backend = "aot_eager"

    def compiled(model, optimizer):
        if isinstance(model.module.words, EmbeddingBag):
            torch._dynamo.reset()
            model.module.compile(fullgraph=True, backend=backend)
        weights = torch.ones(2, 2, requires_grad=True)
        for step in range(3):
            optimizer.zero_grad()
            model(ids_of(step), weights).backward()
            optimizer.step()
        return weights.grad

    compare(compiled, ours())

    def loss(module, inputs):
        return loss_of(module(inputs))

    eager, module = (collection(EmbeddingBagCollection) for _ in range(2))
    whole = torch.compile(loss, fullgraph=True, backend=backend, dynamic=True)
    for step, form in enumerate([dict, dict, jagged]):
        inputs = {name: bags(step + rank + index, count=5 + step) for index, name in enumerate("xyz")}
        for function, tables in (loss, eager), (whole, module):
            function(tables, form(inputs)).backward()
            tables.step()
    assert_close(module.read("a.b"), eager.read("a.b"))
