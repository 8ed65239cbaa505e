"""Kernels that take only some calls must give the bits of the general way, which the table checks."""

import itertools
import math

import pytest

import evenflame as ef
from evenflame._core import execution
from evenflame._kernels.convolution import planner
from evenflame._kernels.lines import launch
from evenflame._ops import embedding, warping
from evenflame._ops.linalg import batches
from evenflame._ops.losses import margins
from evenflame._ops.reductions import fused
from evenflame.nn import functional as F


def assert_same_without(monkeypatch, module, switch, run):
    quick = run()
    with monkeypatch.context() as patch:
        patch.setattr(module, switch, lambda *arguments: False)
        execution.runners.clear()
        general = run()
    execution.runners.clear()
    assert ef.digest(quick) == ef.digest(general)


def with_gradients(result, *inputs):
    upstream = ef.arange(result.numel()).sin().view(result.shape).to(result.dtype)
    return [result, *ef.autograd.grad(result, inputs, upstream)]


@pytest.mark.parametrize(
    ("channels", "taps", "stride", "padding", "frames"),
    [((130, 1), 64, 16, 0, 150), ((17, 3), 50, 19, 23, 9), ((300, 2), 40, 17, 5, 70), ((20, 1), 600, 600, 0, 2)],
)
def test_overlap_add(monkeypatch, channels, taps, stride, padding, frames):
    x, weight, bias = ef.randn(2, channels[0], frames), ef.randn(*channels, taps), ef.randn(channels[1])
    weight[0, 0, taps - 1] = math.inf if taps < 512 else 0
    assert_same_without(
        monkeypatch, planner, "suits_overlap_add", lambda: F.conv_transpose1d(x, weight, bias, stride, padding, 3)
    )


@pytest.mark.parametrize(("mode", "space"), [("bilinear", (5, 7)), ("nearest", (1, 4, 6)), ("bicubic", (6, 1))])
def test_grid_sample(monkeypatch, mode, space):
    x, grid = ef.randn(2, 3, *space), ef.randn(2, *[7] * len(space), len(space))
    grid.view(-1)[:7] = ef.tensor([math.nan, 0, math.inf, -1, 1, -1e30, 0.5])
    for options in itertools.product(["zeros", "border", "reflection"], [False, True]):
        assert_same_without(monkeypatch, warping, "is_eager", lambda: F.grid_sample(x, grid, mode, *options))  # noqa: B023


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("shape", [(2, 35, 5, 7), (2, 1, 1, 6), (1, 3, 3, 4, 2)], ids=str)
def test_the_gradients_of_grid_sample(monkeypatch, shape, padding):
    rank = len(shape) - 2
    x, grid = ef.randn(shape), ef.randn(shape[0], *[9] * rank, rank)
    grid.view(-1)[:8] = ef.tensor([0, -1, 1, -1e30, 0.5, -1, math.nan, math.inf])
    x.view(-1)[:3] = -0.0
    x.requires_grad_(), grid.requires_grad_()
    for aligned in (False, True):

        def run():
            return with_gradients(F.grid_sample(x, grid, "bilinear", padding, aligned), x, grid)  # noqa: B023

        assert_same_without(monkeypatch, warping, "can_fold", run)


def test_higher_and_batched_derivatives_of_grid_sample(monkeypatch):
    x, grid = ef.randn(2, 3, 5, 7, requires_grad=True), ef.randn(2, 4, 4, 2, requires_grad=True)

    def run():
        loss = x.sin().sum() + F.grid_sample(x, grid, align_corners=False).square().sum() + (x.sum() * grid).cos().sum()
        first = ef.autograd.grad(loss, (x, grid), create_graph=True)
        second = ef.autograd.grad(loss + first[0].square().sum() + first[1].square().sum(), (x, grid))
        sampled = F.grid_sample(x, grid, align_corners=False)
        batched = ef.autograd.grad(sampled, (x, grid), ef.stack([sampled, -sampled]).detach(), is_grads_batched=True)
        return [*first, *second, *batched]

    assert_same_without(monkeypatch, warping, "can_fold", run)


@pytest.mark.parametrize("dtype", [ef.float32, ef.bfloat16], ids=str)
@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_embedding_bag(monkeypatch, mode, dtype):
    table, scales = (ef.randn(shape, dtype=dtype).requires_grad_() for shape in ((30, 37), (200,)))
    index, offsets = ef.randint(30, (200,)), ef.tensor([0, 7, 7, 150])
    options = {"mode": mode, "padding_idx": 3, "per_sample_weights": scales if mode == "sum" else None}

    def run():
        result = F.embedding_bag(index, table, offsets, **options)
        return with_gradients(result, *([table, scales] if mode == "sum" else [table]))

    assert_same_without(monkeypatch, embedding, "is_eager", run)


def test_multilabel_margin_loss(monkeypatch):
    x, labels = ef.randn(4, 50, requires_grad=True), ef.randint(50, (4, 50))
    labels[range(4), [0, 3, 13, 1]] = -1

    def run():
        return with_gradients(F.multilabel_margin_loss(x, labels, reduction="none"), x)

    assert_same_without(monkeypatch, margins, "is_eager", run)


@pytest.mark.parametrize("columns", [1, 3])
@pytest.mark.parametrize("flipped", [False, True])
def test_the_gradient_of_a_shared_matrix_is_the_sum_of_the_batchs(flipped, columns):
    matrix, batch = ef.randn(1, 150, 170, requires_grad=True), ef.randn(2, 45, 170, columns)

    def product(matrix):
        return (batch.mT @ matrix.mT.contiguous()).mT if flipped else matrix @ batch

    shared, copied = product(matrix), product(matrix.expand(2, 45, -1, -1).contiguous())
    assert ef.digest(with_gradients(shared, matrix)) == ef.digest(with_gradients(copied, matrix))


@pytest.mark.parametrize("dtype", [ef.float32, ef.bfloat16], ids=str)
@pytest.mark.parametrize("length", [2, 5, 12])
def test_many_short_lines(monkeypatch, length, dtype):
    x = ef.randn(2051, length).to(dtype)
    x[0], x[1, 0] = -0.0, math.nan
    columns = x.t().contiguous()

    def run():
        return [x.sum(1), x.softmax(1), *x.max(1), x.var(1), columns.prod(0), columns.log_softmax(0)]

    assert_same_without(monkeypatch, launch, "_are_many_and_short", run)


@pytest.mark.parametrize("dtype", [ef.float32, ef.bfloat16], ids=str)
def test_sums_in_one_pass(monkeypatch, dtype):
    x = ef.randn(3, 130, 131).to(dtype)
    x[0, 0, :2] = ef.tensor([math.nan, -0.0])

    def run():
        sums = x.nansum(), x.nansum((0, 2), True), x.mT.nansum(1), ef.trapezoid(x, dx=0.3, dim=1), ef.trapezoid(x)
        return [*sums, x.norm(1, 2), x.logsumexp(1), ef.linalg.vecdot(x, x[0]), ef.linalg.vecdot(x[0], x)]

    assert_same_without(monkeypatch, fused, "is_eager", run)


@pytest.mark.parametrize("order", [1, 2, 5])
def test_polygamma_in_float32(order):
    # Among so many, some lie too near a tie for the quick estimate.
    x = ef.cat([ef.rand(200_000) * 9, ef.linspace(-103, 88, 5000).exp(), ef.randn(99), ef.tensor([0, -2, math.inf])])
    assert ef.digest(x.polygamma(order)) == ef.digest(x.double().polygamma(order).float())


def test_large_batches_of_matrices(monkeypatch):
    monkeypatch.setattr(batches, "_ELEMENTS_PER_THREAD", 32)
    a, b = ef.randn(9 * ef.get_num_threads(), 2, 4, 4), ef.randn(9 * ef.get_num_threads(), 2, 4, 3)

    def run():
        results = [
            *ef.linalg.svd(a),
            *ef.linalg.qr(b),
            *ef.linalg.eigh(a),
            ef.linalg.solve(a, b),
            *a.slogdet(),
            a.inverse(),
        ]
        return [*results, ef.linalg.qr(a, "r").R, ef.tensor([step for x in results for step in x.stride()])]

    assert batches._slice_length([a, b])
    sliced = run()
    monkeypatch.setattr(batches, "is_eager", lambda *tensors: False)
    execution.runners.clear()
    assert ef.digest(sliced) == ef.digest(run())


def test_a_singular_matrix_is_numbered_in_the_whole_batch(monkeypatch):
    monkeypatch.setattr(batches, "_ELEMENTS_PER_THREAD", 32)
    a = ef.eye(4).repeat(9 * ef.get_num_threads(), 1, 1)
    a[-1] = 0
    with pytest.raises(ef.linalg.LinAlgError, match=f"matrix {len(a) - 1} of"):
        a.inverse()
