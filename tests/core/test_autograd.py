import gc
import weakref

import pytest

import evenflame as ef


def leaf(*values):
    return ef.tensor(values, dtype=ef.float64, requires_grad=True)


def test_gradients_accumulate_across_passes():
    x = leaf(1.0, 2.0)
    for _ in range(2):
        (x * x).sum().backward()
    assert x.grad.tolist() == [4.0, 8.0]


def test_a_tensors_gradients_add_in_reverse_order_of_use():
    x = ef.ones((), requires_grad=True)
    (x * 1.0 + x * 2.0**24 + x * -(2.0**24)).backward()
    assert x.grad.item() == 1.0  # In the order of use, the 1 would be rounded away.


def test_grad_leaves_dot_grad_alone_and_reaches_intermediates():
    x = leaf(3.0)
    middle = x * x
    assert [g.item() for g in ef.autograd.grad((middle * middle).sum(), [x, middle])] == [108.0, 18.0]
    assert x.grad is None


def test_an_unused_input_is_an_error_unless_allowed():
    x, unused = leaf(1.0), leaf(1.0)
    with pytest.raises(RuntimeError, match="allow_unused"):
        ef.autograd.grad(x * 2, [x, unused])
    assert ef.autograd.grad(x * 2, [x, unused], allow_unused=True)[1] is None


def test_create_graph_gives_third_derivatives():
    x = leaf(2.0)
    y = x * x * x * x
    for _ in range(3):
        (y,) = ef.autograd.grad(y, x, create_graph=True)
    assert y.item() == 48.0


def test_a_second_pass_needs_retain_graph():
    x = leaf(2.0)
    y = x * x
    y.backward(retain_graph=True)
    y.backward()
    assert x.grad.item() == 8.0
    with pytest.raises(RuntimeError, match="second time"):
        y.backward()


def test_backward_of_several_elements_needs_a_gradient():
    with pytest.raises(RuntimeError, match="scalar"):
        (leaf(1.0, 2.0) * 2).backward()


def test_hooks_replace_gradients_until_removed():
    x, seen = leaf(1.0), []
    y = x * 3
    y.retain_grad()
    handle = y.register_hook(lambda grad: grad * 10)
    x.register_post_accumulate_grad_hook(lambda tensor: seen.append(tensor.grad.item()))
    y.backward(retain_graph=True)
    handle.remove()
    y.backward()
    assert seen == [30.0, 33.0]
    assert y.grad.item() == 11.0


class Cube(ef.autograd.Function):
    @staticmethod
    def forward(ctx, x, slope):
        ctx.save_for_backward(x)
        ctx.slope = slope
        return x * x * x

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        return grad * ctx.slope * x * x, None


def test_gradcheck_tells_a_right_function_from_a_wrong_one():
    x = leaf(0.5, -1.5)
    assert ef.autograd.gradcheck(Cube.apply, (x, 3))
    assert ef.autograd.gradgradcheck(Cube.apply, (x, 3))
    with pytest.raises(RuntimeError):
        ef.autograd.gradcheck(Cube.apply, (x, 2))


@pytest.mark.parametrize("mode", [ef.no_grad, ef.inference_mode])
def test_nothing_is_recorded_without_grad_mode(mode):
    x = leaf(1.0)
    with mode():
        assert not (x * 2).requires_grad
        x.add_(1)
    assert not mode()(lambda: x * 2)().requires_grad
    assert (x * 2).requires_grad


@pytest.mark.parametrize("through", [lambda x: x, lambda x: x[:1], lambda x: x.detach()])
def test_overwriting_a_saved_tensor_is_an_error(through):
    y = leaf(1.0, 2.0) * 1
    z = y * y
    through(y).zero_()
    with pytest.raises(RuntimeError, match="inplace"):
        z.sum().backward()


@pytest.mark.parametrize("through", [lambda x: x, lambda x: x[:1]])
def test_a_leaf_cannot_be_overwritten_while_recording(through):
    with pytest.raises(RuntimeError, match="leaf"):
        through(leaf(1.0, 2.0)).add_(1)


def test_a_write_through_one_view_reaches_the_history_of_another():
    x, plain = leaf(5.0), ef.zeros(4, dtype=ef.float64)
    earlier = plain.view(2, 2)
    plain[1:3] = x * 2
    (earlier * ef.tensor([[1.0, 10.0], [100.0, 1000.0]])).sum().backward()
    assert x.grad.item() == 220.0


def test_a_long_chain_neither_recurses_nor_leaks():
    gc.collect()
    gc.disable()
    try:
        x = leaf(1.0)
        first = y = x * 1.0
        oldest = weakref.ref(first.grad_fn)
        del first
        for _ in range(50_000):
            y = (y + 1.0) * x
        y.backward(retain_graph=True)
        assert x.grad.item() == 50_001 + 50_000 * 50_001 / 2
        del y
        assert oldest() is None
    finally:
        gc.enable()


def test_anomaly_detection_stops_at_the_first_nan():
    x = ef.zeros(1, requires_grad=True)
    with pytest.raises(RuntimeError, match="returned nan"), ef.autograd.detect_anomaly():
        (x.sqrt() * 0).backward()
    (x.sqrt() * 0).backward()
    assert x.grad.isnan()
