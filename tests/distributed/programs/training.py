"""Train small models in each parallel way, and compare each run's digest with the plain run's."""

import functools
import unittest.mock

import evenflame as ef
import evenflame.distributed as dist
import evenflame.nn.functional as F
from evenflame import nn
from evenflame.distributed._job import post
from evenflame.distributed.fsdp import FSDPModule, MixedPrecisionPolicy, fully_shard
from evenflame.distributed.tensor import DTensor, Replicate, Shard, init_device_mesh
from evenflame.distributed.tensor.parallel import (
    ColwiseParallel,
    PrepareModuleInput,
    RowwiseParallel,
    SequenceParallel,
    parallelize_module,
)
from evenflame.nn.parallel import DistributedDataParallel
from evenflame.utils.checkpoint import checkpoint
from tests.distributed.programs.checks import assert_same, raises, run_checks, say

dist.init_process_group("gloo")
RANK, SIZE = dist.get_rank(), dist.get_world_size()
LINE = init_device_mesh("cpu", (SIZE,))
BATCH, CLASSES, WIDTH, HEAD, LENGTH = 5, 11, 48, 4, 12  # Five samples leave the last of four ranks none.


def mlp():
    return nn.Sequential(nn.Linear(7, 13), nn.ReLU(), nn.Linear(13, CLASSES))


def cnn():
    layers = [nn.Conv2d(3, 6, 3, padding=1), nn.BatchNorm2d(6), nn.ReLU(), nn.MaxPool2d(2), nn.Dropout2d(0.2)]
    layers += [nn.Conv2d(6, 4, 3), nn.BatchNorm2d(4), nn.Dropout(0.3), nn.Flatten(), nn.Linear(16, CLASSES)]
    return nn.Sequential(*layers)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(7, 9, 2, batch_first=True, dropout=0.2), nn.Linear(9, CLASSES)

    def forward(self, x):
        return self.head(self.lstm(x)[0][:, -1])


class Block(nn.Module):
    def __init__(self, attention_dropout):
        super().__init__()
        self.attention_dropout, self.dropout = attention_dropout, nn.Dropout(0.1)
        self.attention_norm, self.feed_norm = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.query, self.key, self.value, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.up, self.down = nn.Linear(WIDTH, 50), nn.Linear(50, WIDTH)

    def forward(self, x):
        normed = self.attention_norm(x)
        heads = (f(normed).unflatten(2, (-1, HEAD)).transpose(1, 2) for f in (self.query, self.key, self.value))
        attended = F.scaled_dot_product_attention(*heads, dropout_p=self.attention_dropout, is_causal=True)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        return x + self.dropout(self.down(F.gelu(self.up(self.feed_norm(x)))))


class GPT(nn.Module):
    def __init__(self, attention_dropout=0.1):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(CLASSES, WIDTH), nn.Embedding(LENGTH, WIDTH)
        self.blocks = nn.Sequential(Block(attention_dropout), Block(attention_dropout))
        self.head = nn.Linear(WIDTH, CLASSES, bias=False)
        self.head.weight = self.tokens.weight

    def forward(self, tokens):
        return self.head(self.blocks(self.tokens(tokens) + self.positions(ef.arange(LENGTH))))


def calm_gpt():
    """Without dropout among the heads, which local outputs would draw by local index."""
    return GPT(attention_dropout=0)


def batch_for(build):
    if build in (GPT, calm_gpt):
        return ef.randint(CLASSES, (2, BATCH, LENGTH)).unbind()
    return ef.randn(BATCH, *{mlp: [7], cnn: [3, 8, 8], Recurrent: [4, 7]}[build]), ef.randint(CLASSES, (BATCH,))


def loss_of(model, x, y):
    return F.cross_entropy(model(x).flatten(0, -2), y.flatten())


def take_steps(build, model, optimizer, feed, steps):
    for _ in range(steps):
        optimizer.zero_grad()
        loss_of(model, *feed(*batch_for(build))).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()


def unchanged(*things):
    return things


@functools.cache
def trained(build, spread=unchanged, feed=unchanged):
    ef.manual_seed(1)
    spread(model := build())
    optimizer = ef.optim.AdamW(model.parameters(), lr=0.01)
    take_steps(build, model, optimizer, feed, 2)
    return ef.digest([model, optimizer])


def shard_layers(model, **options):
    for layer in model.blocks if isinstance(model, GPT) else model.children():
        fully_shard(layer, **options)
    return fully_shard(model, **options)


def split_layers(model, mesh=LINE, local=False, sequence=False):
    between = {"output_layouts": Shard(1), "use_local_output": False} if sequence else {"use_local_output": local}
    plan = {name: ColwiseParallel(use_local_output=local) for name in ("query", "key", "value", "up")}
    plan |= {name: RowwiseParallel(**between) for name in ("out", "down")}
    if sequence:
        plan |= {"*_norm": SequenceParallel(), "dropout": SequenceParallel()}
        entrance = PrepareModuleInput(input_layouts=Replicate(), desired_input_layouts=Shard(1))
        parallelize_module(model.blocks, mesh, entrance)
    parallelize_module(model, mesh, {f"blocks.*.{name}": style for name, style in plan.items()})


def check_sharding_the_batch_changes_no_bit():
    for build in (mlp, cnn, Recurrent, GPT):
        assert trained(build, feed=dist.shard_batch) == trained(build), build
        say(build.__name__, trained(build))


def check_fully_shard_changes_no_bit():
    for build in (mlp, cnn, Recurrent, GPT):
        assert trained(build, shard_layers, dist.shard_batch) == trained(build), build


def check_small_gradients_share_messages():
    model, mail, sizes = nn.Sequential(*(nn.LayerNorm(4) for _ in range(6))), post(), []
    loss = model(dist.shard_batch(ef.randn(512 * SIZE, 4))).sum()

    def send_bucket(rank, send=mail._send_bucket):
        sizes.append(len(mail._buckets[rank].items))
        send(rank)

    with unittest.mock.patch.object(mail, "_send_bucket", send_bucket):
        loss.backward()
    assert max(sizes) >= 6


def check_tensor_parallelism_changes_no_bit():
    assert trained(GPT, split_layers) == trained(GPT)
    assert trained(calm_gpt, functools.partial(split_layers, local=True)) == trained(calm_gpt)
    assert trained(GPT, functools.partial(split_layers, sequence=True)) == trained(GPT)


def check_two_dimensional_meshes_change_no_bit():
    mesh = init_device_mesh("cpu", (2, 2) if SIZE == 4 else (SIZE, 1), mesh_dim_names=("data", "tensor"))
    feed = functools.partial(dist.shard_batch, device_mesh=mesh["data"])

    def split_and_shard(model, **options):
        split_layers(model, mesh["tensor"], **options)
        shard_layers(model, mesh=mesh["data"])

    assert trained(GPT, functools.partial(split_layers, mesh=mesh["tensor"]), feed) == trained(GPT)
    assert trained(GPT, functools.partial(split_and_shard, sequence=True), feed) == trained(GPT)
    assert trained(calm_gpt, functools.partial(split_and_shard, local=True), feed) == trained(calm_gpt)
    feed = functools.partial(dist.shard_batch, device_mesh=mesh)
    assert trained(mlp, functools.partial(shard_layers, mesh=mesh), feed) == trained(mlp)


def check_checkpointing_and_compiling_change_no_bit():
    def checkpointed(model):
        for block in model.blocks:
            block.forward = functools.partial(checkpoint, block.forward, use_reentrant=False)
        shard_layers(model)

    assert trained(GPT, checkpointed, dist.shard_batch) == trained(GPT)
    assert trained(mlp, lambda model: shard_layers(model).compile(), dist.shard_batch) == trained(mlp)
    for model in (DistributedDataParallel(mlp()), shard_layers(mlp())):
        x, found = ef.randn(BATCH, 7) + RANK, []
        for call in (model, *[ef.compile(model)] * 2):
            model.zero_grad()
            call(x).sum().backward()
            found.append(ef.digest([parameter.grad for parameter in model.parameters()]))
        assert len(set(found)) == 1


def averaged_gradients(build, batches):
    """By one process, adding in rank order."""
    ef.manual_seed(1)
    model = build().eval()
    each = [ef.autograd.grad(loss_of(model, *batch), list(model.parameters())) for batch in batches]
    return [functools.reduce(ef.add, grads) / len(batches) for grads in zip(*each, strict=True)]


def check_local_batches_give_averaged_gradients():
    for build in (mlp, calm_gpt):
        batches = [batch_for(build) for _ in range(SIZE)]
        expected = averaged_gradients(build, batches)
        for wrap, seed in ((DistributedDataParallel, 1 + RANK), (shard_layers, 1)):
            ef.manual_seed(seed)
            model = wrap(build().eval())
            loss_of(model, *batches[RANK]).backward()
            assert_same([x.grad for x in model.parameters()], expected)
        ef.manual_seed(0)


def check_replicas_share_buffers_skip_syncs_and_allow_unused_parameters():
    class Branches(nn.Module):
        def __init__(self):
            super().__init__()
            self.first_only, self.by_all, self.by_none = (nn.Parameter(ef.ones(1)) for _ in range(3))
            self.register_buffer("seen", ef.zeros(()))

        def forward(self, x):
            self.seen += x
            return {"y": self.by_all * x + (0 if RANK else self.first_only)}

    model = DistributedDataParallel(inner := Branches())
    with model.no_sync():
        model(1.0 + RANK)["y"].backward()
    assert inner.by_all.grad == 1 + RANK
    model(1.0 + RANK)["y"].backward()
    assert (inner.by_all.grad, inner.first_only.grad, inner.by_none.grad) == (SIZE + 1, ef.tensor(2.0) / SIZE, None)
    model(0.0)
    assert inner.seen == 2
    if SIZE > 1:
        with raises(RuntimeError, "parameters of rank 1 differ"):
            DistributedDataParallel(nn.Linear(1, 1 + RANK))


def check_fully_shard_holds_only_shards_between_uses():
    with ef.device("meta"):
        model = shard_layers(mlp(), mp_policy=MixedPrecisionPolicy(ef.bfloat16, ef.float32))
    model.to_empty(device="cpu")
    ef.manual_seed(1)
    model[0].reset_parameters(), model[2].reset_parameters()
    ef.manual_seed(1)
    assert_same(model, plain := mlp())
    assert isinstance(model, FSDPModule) and isinstance(model, nn.Sequential)

    seen = []
    model[0].register_forward_pre_hook(lambda layer, _: seen.append(layer.weight))
    output = model(x := ef.randn(BATCH, 7, requires_grad=True))
    assert_same(output, plain.bfloat16()(x.bfloat16()))
    assert type(seen[0]) is ef.Tensor and not seen[0]._storage.is_present
    output.sum().backward()
    assert not seen[0]._storage.is_present
    for parameter in model.parameters():
        assert isinstance(parameter, DTensor) and isinstance(parameter, nn.Parameter)
        assert parameter.placements == parameter.grad.placements == (Shard(0),) and parameter.grad.dtype is ef.float32


if __name__ == "__main__":
    run_checks(globals())
