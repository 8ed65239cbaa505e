"""What `vmap` does beyond single operators, which `tests/operators/test_transforms.py` covers."""

import pytest

import evenflame as ef
from evenflame import func, nn
from evenflame.nn import functional as F


def looped(function, *batches):
    return ef.stack([function(*slices) for slices in zip(*batches, strict=True)])


def counted(function):
    def counting(*arguments):
        counting.calls += 1
        return function(*arguments)

    counting.calls = 0
    return counting


def small_cnn():
    return nn.Sequential(
        nn.Conv2d(2, 16, 3, padding=1),
        nn.GroupNorm(2, 16),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(16, 16, 3, padding=1),
        nn.Flatten(),
        nn.LayerNorm(256),
        nn.Linear(256, 5),
    )


def small_transformer():
    layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, batch_first=True)
    return nn.Sequential(nn.Embedding(11, 8), layer, nn.Flatten(), nn.Linear(32, 5))


MODELS = [(small_cnn, lambda: ef.randn(6, 2, 8, 8)), (small_transformer, lambda: ef.randint(11, (6, 4)))]


@pytest.mark.parametrize(("build", "draw"), MODELS)
def test_each_sample_gets_the_gradient_of_its_own_backward_pass_from_one_run(build, draw):
    model, x, y = build(), draw(), ef.randint(5, (6,))
    weights = {name: weight.detach() for name, weight in model.named_parameters()}
    loss = counted(lambda weights, x, y: F.cross_entropy(func.functional_call(model, weights, x[None]), y[None]))
    found = ef.vmap(func.grad(loss), (None, 0, 0))(weights, x, y)
    assert loss.calls == 1
    for at in range(len(x)):
        model.zero_grad()
        F.cross_entropy(model(x[at, None]), y[at, None]).backward()
        assert all(ef.equal(found[name][at], weight.grad) for name, weight in model.named_parameters())


@pytest.mark.parametrize(("build", "draw"), MODELS)
def test_each_member_of_an_ensemble_computes_and_learns_as_it_does_alone(build, draw):
    members, x = [build() for _ in range(3)], draw()
    weights, _ = func.stack_module_state(members)
    results = ef.vmap(lambda weights: func.functional_call(members[0], weights, x))(weights)
    results.square().sum().backward()
    for at, member in enumerate(members):
        (own := member(x)).square().sum().backward()
        assert ef.equal(results[at], own)
        for name, weight in member.named_parameters():
            ef.testing.assert_close(weights[name].grad[at], weight.grad)


def test_maps_nest_and_come_in_chunks():
    a, b = ef.randn(5, 3), ef.randn(4, 3)
    expected = looped(lambda x: looped(lambda y: (x * y).sum().tanh(), b), a)
    for chunk_size, calls in [(None, 1), (2, 3)]:
        pair = counted(lambda x, y: (x * y).sum().tanh())
        assert ef.equal(ef.vmap(ef.vmap(pair, (None, 0)), (0, None), chunk_size=chunk_size)(a, b), expected)
        assert pair.calls == calls


@pytest.mark.parametrize("chunk_size", [None, 2])
def test_different_random_numbers_are_those_of_a_loop(chunk_size):
    def noisy(x):
        return F.dropout(x + ef.randn(4), 0.5) * ef.rand(())

    x = ef.ones(5, 4)
    ef.manual_seed(1)
    expected = looped(noisy, x), ef.rand(())
    ef.manual_seed(1)
    assert ef.equal(ef.vmap(noisy, randomness="different", chunk_size=chunk_size)(x), expected[0])
    assert ef.equal(ef.rand(()), expected[1])
    ef.manual_seed(1)
    assert ef.equal(ef.vmap(noisy, randomness="same", chunk_size=chunk_size)(x), expected[0][:1].expand(5, 4))


def test_a_function_that_reads_values_runs_for_each_slice_and_writes_once_for_each():
    calls = ef.zeros(())

    def branching(x):
        calls.add_(1)
        return x.neg_() if x.sum() > 0 else x * 2

    x = ef.tensor([[1.0, 2.0], [-1.0, -3.0]])
    assert ef.vmap(branching)(x).tolist() == [[-1, -2], [-2, -6]]
    assert calls.item() == 2


def test_writes_through_views_reach_the_mapped_argument():
    def clear_the_first(x):
        x[0] = 0
        x.view(2, 2)[1] *= 2
        return x.sum()

    x = ef.ones(4, 3)
    assert ef.vmap(clear_the_first, 1)(x).tolist() == [5, 5, 5]
    assert x[:, 2].tolist() == [0, 1, 2, 2]


def test_a_tensor_that_escapes_says_so():
    kept = []
    ef.vmap(lambda x: kept.append(x) or x)(ef.ones(2, 3))
    for use in (ef.sin, ef.Tensor.tolist, lambda x: x.add_(1), lambda x: x[0]):
        with pytest.raises(RuntimeError, match="escaped from a function under vmap"):
            use(kept[0])


class Cube(ef.autograd.Function):
    """Through NumPy, so that nothing can see inside it."""

    @staticmethod
    def forward(x):
        return ef.from_numpy(x.detach().numpy() ** 3)

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs)

    @staticmethod
    def backward(ctx, grad):
        return 3 * ctx.saved_tensors[0] ** 2 * grad

    @staticmethod
    def vmap(info, in_dims, x):
        return Cube.apply(x), in_dims[0]


class Rounded(ef.autograd.Function):
    """A straight-through estimator, whose gradient is not that of its forward."""

    generate_vmap_rule = True

    @staticmethod
    def forward(x, scale):
        return (x * scale).round()

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs)

    @staticmethod
    def backward(ctx, grad):
        x, scale = ctx.saved_tensors
        return grad * scale, (grad * x).sum()


@pytest.mark.parametrize("apply", [lambda x, scale: Cube.apply(x * scale), Rounded.apply])
def test_a_custom_function_keeps_its_gradient_inside_and_outside_a_map(apply):
    x, scale = ef.randn(3, 4, requires_grad=True), ef.tensor(2.5, requires_grad=True)
    expected = ef.autograd.grad(looped(lambda x: apply(x, scale), x).sum(), (x, scale))
    function = counted(apply)
    ef.testing.assert_close(ef.autograd.grad(ef.vmap(function, (0, None))(x, scale).sum(), (x, scale)), expected)
    inside = ef.vmap(func.grad(lambda x: function(x, scale.detach()).sum()))(x.detach())
    assert ef.equal(inside, expected[0])
    assert function.calls == 2


def test_a_map_compiles_and_exports_with_its_bits():
    weight, x = ef.randn(3, 4), ef.randn(5, 4)
    per_sample = ef.vmap(func.grad(lambda weight, x: (weight @ x).tanh().sum()), (None, 0))
    compiled = ef.compile(per_sample)
    for _ in range(5):
        assert ef.equal(compiled(weight, x), per_sample(weight, x))
        x = ef.randn(5, 4)
    assert ef.equal(ef.vmap(ef.compile(lambda x: (weight @ x).tanh()))(x), looped(lambda x: (weight @ x).tanh(), x))
    mapped = ef.vmap(lambda x: (weight @ x).softmax(0))
    assert ef.equal(ef.export.export(mapped, (ef.zeros(5, 4),)).module()(x), mapped(x))


def test_rows_of_a_jacobian_have_the_bits_of_single_backward_passes():
    model, x = small_cnn(), ef.randn(1, 2, 8, 8, requires_grad=True)
    y = model(x)
    rows = looped(lambda seed: ef.autograd.grad(y, x, seed[None], retain_graph=True)[0], ef.eye(5))
    assert ef.equal(func.jacrev(model)(x)[0], rows)
    assert ef.equal(ef.autograd.functional.jacobian(model, x, vectorize=True)[0], rows)
    assert ef.equal(ef.autograd.grad(y, x, ef.eye(5)[:, None], is_grads_batched=True)[0], rows)


def test_a_returned_view_whose_base_was_written_keeps_its_gradient():
    def window(x):
        base = x * x
        view = base.T[1:3]
        view.cos_()
        return view

    def pulled_back(x, cotangent):
        return ef.func.vjp(window, x)[1](cotangent)[0]

    xs, cotangents = ef.randn(3, 4, 4), ef.randn(3, 2, 4)
    expected = ef.zeros(3, 4, 4)
    expected[..., 1:3] = (-2 * xs * (xs * xs).sin())[..., 1:3] * cotangents.mT
    ef.testing.assert_close(ef.vmap(pulled_back)(xs, cotangents), expected)


@pytest.mark.parametrize("chunk_size", [None, 2])
@pytest.mark.parametrize("randomness", ["same", "different"])
def test_randomness_holds_for_a_generator_of_the_functions_own(randomness, chunk_size):
    own, twin = ef.Generator().manual_seed(5), ef.Generator().manual_seed(5)
    mapped = ef.vmap(lambda x: x + ef.rand(4, generator=own), randomness=randomness, chunk_size=chunk_size)
    draws = [ef.rand(4, generator=twin) for _ in range(1 if randomness == "same" else 3)]
    assert ef.equal(mapped(ef.zeros(3, 4)), ef.stack(draws).expand(3, 4))
    assert ef.equal(own.get_state(), twin.get_state())


@pytest.mark.parametrize(("reduce", "slope"), [(ef.max, 1), (ef.amin, 1), (lambda x: x.var(correction=0), 0)])
def test_reducing_a_scalar_slice_leaves_its_neighbours_out_of_the_gradient(reduce, slope):
    x = ef.tensor([1.0, 2.0], requires_grad=True)
    ef.vmap(reduce)(x).backward(ef.tensor([3.0, 5.0]))
    assert x.grad.tolist() == [3 * slope, 5 * slope]
