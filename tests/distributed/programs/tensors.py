"""DTensors beside plain tensors, on a line of ranks and, with four, on a square."""

import contextlib
import copy
import functools
import io
import itertools
import pickle
import unittest.mock

import evenflame as ef
import evenflame.distributed as dist
import evenflame.distributed.tensor as dt
import evenflame.nn.functional as F
from evenflame import nn
from evenflame.distributed.tensor import DTensor, Partial, Replicate, Shard, _sums, distribute_tensor, init_device_mesh
from evenflame.distributed.tensor.debug import CommDebugMode, visualize_sharding
from tests.distributed.programs.checks import assert_same, raises, run_checks

dist.init_process_group("gloo")
RANK, SIZE = dist.get_rank(), dist.get_world_size()
LINE = init_device_mesh("cpu", (SIZE,))
GRID = init_device_mesh("cpu", (2, 2) if SIZE == 4 else (1, SIZE), mesh_dim_names=("rows", "columns"))
EXACT = (Replicate(), Shard(0), Shard(1))


def layouts(choices):
    return [(mesh, placements) for mesh in (LINE, GRID) for placements in itertools.product(choices, repeat=mesh.ndim)]


def own_piece(x, mesh, placements):
    for placement, ranks, rank in zip(placements, mesh.shape, mesh.get_coordinate(), strict=True):
        if placement.is_shard():
            chunks = x.chunk(ranks, placement.dim)
            x = chunks[rank] if rank < len(chunks) else x.narrow(placement.dim, 0, 0)
    return x


def sharded(x, dim=0):
    return distribute_tensor(x, LINE, [Shard(dim)], src_data_rank=None)


@contextlib.contextmanager
def silence():
    with CommDebugMode() as mode:
        yield
    assert mode.get_total_counts() == 0, mode.generate_comm_debug_tracing_table()


def check_meshes():
    row, column = divmod(RANK, GRID.shape[1])
    assert GRID.get_coordinate() == [row, column] == [GRID.get_local_rank("rows"), GRID["columns"].get_local_rank()]
    assert GRID["rows"].mesh.tolist() == list(range(column, SIZE, GRID.shape[1]))
    assert dist.get_process_group_ranks(GRID.get_group("rows")) == GRID["rows"].mesh.tolist()
    assert GRID["rows", "columns"] == GRID != LINE and GRID._flatten().size() == SIZE
    with raises(KeyError, "no dimension 'depth'"):
        GRID["depth"]
    with raises(RuntimeError, "cannot be made"):
        init_device_mesh("cpu", (SIZE + 1,))
    with raises(ValueError, "as many placements"):
        dt.ones(2, device_mesh=GRID, placements=[Shard(0)])
    with raises(IndexError, "Shard"):
        dt.ones(2, device_mesh=LINE, placements=[Shard(1)])

    last = dt.DeviceMesh("cpu", [SIZE - 1])
    x = dt.ones(3, 2, device_mesh=last, placements=[Shard(0)]).t() + 1
    assert x.shape == (2, 3) and x.to_local().tolist() == ([[2] * 3] * 2 if RANK == SIZE - 1 else [])


def check_constructors_make_only_their_shard_and_the_one_process_values():
    for (mesh, placements), shape in itertools.product(layouts((*EXACT, Partial())), [(5, 3), (1, 7), (0, 3)]):
        for name, arguments in [("full", [2.5]), ("full", [7]), ("full", [True]), ("ones", []), ("randn", [])]:
            ef.manual_seed(3)
            with silence():
                x = getattr(dt, name)(shape, *arguments, device_mesh=mesh, placements=placements)
            ef.manual_seed(3)
            assert_same(x, expected := getattr(ef, name)(shape, *arguments))
            local = x.to_local()
            assert x.placements == placements and local.shape == own_piece(expected, mesh, placements).shape
            assert local.untyped_storage().nbytes() == local.nbytes
    for op in ("sum", "avg", "product", "min", "max"):
        assert_same(dt.full([2], -0.0, placements=[Partial(op)]), ef.full([2], -0.0))
        assert_same(dt.full([2], 0.1, placements=[Partial(op)]), ef.full([2], 0.1))
    for value in (3e38, 2**62 + 1, True, 1 + 2j, ef.randn(())):
        assert_same(dt.full([2], value, placements=[Partial("avg")]), ef.full([2], value))
    assert_same(distribute_tensor(whole := ef.arange(50) / 7, LINE, [Partial("avg")]), whole)
    x = dt.zeros(4, 2, dtype=ef.float64, requires_grad=True, placements=[Shard(-1)])
    assert (x.dtype, x.is_leaf, x.requires_grad, x.placements) == (ef.float64, True, True, (Shard(1),))
    assert dt.empty(10**6, placements=[Shard(0)]).to_local().numel() <= 10**6 // SIZE + 1


def check_random_operators_draw_the_one_process_values():
    fills = nn.init.kaiming_uniform_, nn.init.normal_, nn.init.trunc_normal_, F.dropout, ef.rand_like
    for (mesh, placements), fill in itertools.product(layouts(EXACT[1:]), fills):
        ef.manual_seed(3)
        with silence() if fill is not nn.init.trunc_normal_ else contextlib.nullcontext():
            x = fill(dt.ones(5, 7, device_mesh=mesh, placements=placements))
        after = ef.rand(1)
        ef.manual_seed(3)
        assert_same([x, after], [fill(ef.ones(5, 7)), ef.rand(1)])


def check_redistribution_between_all_placements():
    whole, upstream = ef.randn(5, 3), ef.randn(5, 3)
    for (mesh, source), (other, target) in itertools.product(layouts((*EXACT, Partial())), repeat=2):
        if mesh is other:
            x = distribute_tensor(whole + RANK, mesh, source).requires_grad_()
            y = x.redistribute(mesh, target)
            if Partial() not in target:
                assert_same(y.to_local(), own_piece(whole, mesh, target))
            y.full_tensor().backward(upstream)
            assert_same([y, x.grad], [whole, upstream])


def check_gradients_cross_between_plain_and_distributed():
    whole, upstream = ef.randn(5, 3, requires_grad=True), ef.randn(5, 3)
    for mesh, placements in layouts(EXACT):
        local = own_piece(whole, mesh, placements).detach().requires_grad_()
        x = DTensor.from_local(local, mesh, placements, shape=(5, 3), run_check=True)
        (x * x).to_local().backward(own_piece(upstream, mesh, placements))
        assert_same([x, local.grad], [whole, own_piece(upstream * whole * 2, mesh, placements)])
        (grad,) = ef.autograd.grad(distribute_tensor(whole * 1, mesh, placements), whole, upstream)
        assert type(grad) is ef.Tensor and ef.equal(grad, upstream)
    x = dt.ones(3, requires_grad=True)
    x.to_local(grad_placements=[Partial()]).backward(ef.full([3], 1.0 + RANK))
    assert x.grad.to_local().tolist() == [SIZE * (SIZE + 1) / 2] * 3
    if SIZE > 1:
        with raises(RuntimeError, r"mismatched collectives: rank 0 called all_gather_into_tensor\(float32\["):
            DTensor.from_local(ef.ones(1 + RANK), LINE, [Shard(0)]).full_tensor()


def check_partials_are_reduced_in_rank_order_before_use():
    terms = ef.randn(SIZE, 6, 300) * 100
    total = sum(terms[1:], terms[0])
    x = DTensor.from_local(terms[RANK].clone(), LINE, [Partial()])
    assert x.t().placements == (Partial(),)
    assert_same([x + 4, x * x, x.redistribute(placements=[Shard(1)])], [total + 4, total * total, total])
    assert_same(x.add_(4), total + 4)
    assert_same(DTensor.from_local(terms[RANK], LINE, [Partial("max")]), terms.amax(0))


def check_independent_dimensions_cost_no_communication():
    x, images, weight = sharded(ef.randn(5, 4, 8)), sharded(ef.randn(5, 2, 6, 6)), ef.randn(8, 8)
    with silence():
        y = F.layer_norm(F.linear(x.flatten(0, 1), weight).view(5, 4, 8), [8]).softmax(-1) + x
        heads = y.view(5, 4, 2, 4).transpose(1, 2)
        y = F.scaled_dot_product_attention(heads, heads, heads, dropout_p=0.5).transpose(1, 2).reshape(5, -1)
        features = F.max_pool2d(F.conv2d(images, ef.ones(3, 2, 3, 3)).relu(), 2).mean((2, 3))
        y = ef.cat([y[:, 1:], features], 1).cumsum(1).sort(1).values
        y = F.embedding(y.argmax(1) % 8, weight).add_(1)
    assert y.placements == (Shard(0),)


def check_writes_through_views_across_a_cut():
    def program(x):
        row, rows = x[3], x[1:4]
        x.mul_(2)
        rows[1:].add_(row.clone())
        x.data[0, 1] = 7
        x.t().flatten()[::2].zero_()
        x.view(-1)[4:11] += 1
        x.diagonal().neg_()
        return x, row, rows

    for mesh, placements in layouts(EXACT):
        whole = ef.randn(5, 3)
        assert_same(program(distribute_tensor(whole, mesh, placements)), program(whole))


def sent_for(compute, *operands):
    """The bytes that this rank sends, if the result is the one-process result."""
    with CommDebugMode() as mode:
        result = compute(*map(sharded, operands))
    assert_same(result, compute(*operands))
    return mode.get_total_bytes()


def check_long_sums_keep_their_order_and_send_only_branches():
    def layer_norm_gradients(x, grad):
        parameters = [ef.ones(8, requires_grad=True) for _ in range(2)]
        return ef.autograd.grad(F.layer_norm(x, [8], *parameters), parameters, grad)

    def group_norm_gradients(x, grad):
        inputs = [x.detach().requires_grad_(), *(ef.arange(9.0, requires_grad=True) for _ in range(2))]
        return ef.autograd.grad(F.group_norm(inputs[0], 3, *inputs[1:]), inputs, grad)

    def weight_gradients(x, grad):
        weights = [(ef.arange(64.0).view(8, 8) / 50 - at).requires_grad_() for at in range(3)]
        return ef.autograd.grad(functools.reduce(F.linear, weights, x), weights, grad)

    for length in (3072, 4096 * SIZE, 4096 * 5 + 300, 50001):
        x, y = ef.randn(length, 8), ef.randn(length, 8)
        for compute in (lambda x, y: x.t() @ y, lambda x, y: [x.sum(), y.mean(0), x.norm()], layer_norm_gradients):
            assert sent_for(compute, x, y) < x.nbytes / SIZE / 2 or length == 3072
        assert sent_for(lambda x, y: [x.half().mean(), x.long().sum(), x.amax()], x, y) < x.nbytes / SIZE
        sent_for(lambda x, y: F.linear(x.t().bfloat16(), y.t().bfloat16()), x, y)
        sent_for(lambda x, y: F.linear(x.t(), y.t(), ef.arange(8.0)), x, y)
        sent_for(weight_gradients, x, y)
    images, grad = ef.randn(4 * SIZE, 9, 32, 32), ef.randn(4 * SIZE, 4, 32, 32)
    assert sent_for(lambda *x: nn.grad.conv2d_weight(x[0], (4, 9, 3, 3), x[1], padding=1), images, grad) < 30000
    for groups, channels in ((1, 80), (3, 3)):  # Here groups of terms end within images.
        x, grad = ef.randn(12, 9 if groups == 1 else 3, 61, 67), ef.randn(12, channels, 61, 67)
        size = channels, x.shape[1] // groups, 3, 3
        gradient = functools.partial(nn.grad.conv2d_weight, weight_size=size, padding=1, groups=groups)
        assert sent_for(lambda x, grad, f=gradient: f(x, grad_output=grad), x, grad) < (x.nbytes + grad.nbytes) / 8
    assert sent_for(group_norm_gradients, images, images.flip(0)) < 2000
    # Here ranks continue one group, in blocks that end within images.
    x, grad = ef.randn(24, 9, 25, 25), ef.randn(24, 4, 13, 13)
    gradient = functools.partial(nn.grad.conv2d_weight, weight_size=(4, 9, 3, 3), padding=1, stride=2)
    for images in (x, x.contiguous(memory_format=ef.channels_last)):
        assert sent_for(lambda x, grad: gradient(x, grad_output=grad), images, grad) < x.nbytes / 12
    with unittest.mock.patch.object(_sums, "_MOST_BYTES_OF_BLOCKS", 0):  # Each is made once the running total has come.
        sent_for(weight_gradients, *ef.randn(2, 3840, 8))
    assert sent_for(lambda x: F.batch_norm(x, None, None, training=True), images) < 2000

    x, y = ef.randn(8192, 6), ef.randn(8192, 4)
    for left, right in itertools.product(layouts(EXACT[1:])[2:], repeat=2):
        assert_same(distribute_tensor(x, *left).t() @ distribute_tensor(y, *right), x.t() @ y)


def check_modules_copies_and_pickles():
    def partition(name, module, mesh):
        if name == "0":
            module.weight = nn.Parameter(distribute_tensor(module.weight, mesh, [Shard(0)]))

    plain, x = nn.Sequential(nn.Linear(3, 5), nn.BatchNorm1d(5)), ef.randn(4, 3)
    model = dt.distribute_module(copy.deepcopy(plain), LINE, partition, None, lambda _, y, mesh: y.full_tensor())
    assert all(isinstance(value, DTensor) for value in model.state_dict().values())
    assert_same([model(x), model.double()], [plain(x), plain.double()])
    ef.save(model.state_dict(), file := io.BytesIO())
    saved = ef.load(io.BytesIO(file.getvalue()), weights_only=False)
    for twin in (copy.deepcopy(model[0].weight), pickle.loads(pickle.dumps(model[0].weight)), saved["0.weight"]):
        assert twin.placements == (Shard(0),) and ef.equal(twin, plain[0].weight)
    with raises(RuntimeError, "full_tensor"):
        twin.detach().numpy()


def check_compiled_functions_take_dtensors():
    def function(x, weight):
        return (F.linear(x, weight * 2).relu() + 1).sum(0)

    x, weight = ef.randn(5, 3), ef.randn(4, 3, requires_grad=True)
    expected, compiled = function(x, weight), ef.compile(function)
    for _ in range(3):
        result = compiled(sharded(x), weight)
        grads = [ef.autograd.grad(y.sum(), weight, retain_graph=True) for y in (result, expected)]
        assert_same([result, grads[0]], [expected, grads[1]])


def check_debugging_aids():
    x = dt.ones(SIZE, 6, placements=[Shard(0)])
    with CommDebugMode() as mode:
        x.full_tensor()
    assert mode.get_comm_counts() == ({"all_gather_into_tensor": 1} if SIZE > 1 else {})
    assert mode.get_total_bytes() == 24 * (SIZE - 1)
    with contextlib.redirect_stdout(text := io.StringIO()):
        visualize_sharding(x, "title")
    table = ["title", "0:6", *(word for rank in range(SIZE) for word in (f"{rank}:{rank + 1}", f"cpu:{rank}"))]
    assert text.getvalue().split() == ([] if RANK else table)


run_checks(globals())
