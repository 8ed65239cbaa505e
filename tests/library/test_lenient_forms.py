"""Unusual calls that PyTorch accepts, and so programs make."""

import itertools
import warnings

import numpy as np
import pytest

import evenflame as ef
from evenflame import nn
from evenflame.optim.adamw import adamw
from evenflame.optim.sgd import sgd


def test_a_complex_tensor_converts_to_its_real_part_with_a_warning_at_the_callers_line():
    z, target = ef.tensor([1.5 + 2j, -3 - 4j], requires_grad=True), ef.zeros(2, 2)
    with warnings.catch_warnings(record=True, action="always") as caught:
        target[0] = z
        results = z.float(), z.to(ef.float64), ef.zeros(2).copy_(z), target[0]
    assert [x.tolist() for x in results] == [[1.5, -3]] * 4
    assert [warning.filename for warning in caught] == [__file__] * 4
    assert ef.autograd.grad(results[0].sum(), z)[0].tolist() == [1, 1]


def test_an_operator_never_drops_imaginary_parts_on_the_way_to_its_result():
    with pytest.raises(NotImplementedError, match="imaginary"):
        ef.ones(2, dtype=ef.cfloat).softmax(0, dtype=ef.float32)


def test_an_expanded_tensor_is_filled_where_any_of_its_copies_is_masked():
    x = ef.tensor([1.0, 2, 3])
    x.expand(2, 3).masked_fill_(ef.tensor([[True, False, False], [False, False, True]]), 0)
    assert x.tolist() == [0, 2, 0]


def test_numpys_keywords_work_in_every_namespace():
    x = ef.arange(6.0).view(2, 3)
    np.testing.assert_allclose(ef.linalg.norm(x, axis=0, keepdims=True), np.linalg.norm(x, axis=0, keepdims=True))
    np.testing.assert_allclose(ef.fft.fft(x, axis=0), np.fft.fft(x, axis=0))
    np.testing.assert_allclose(ef.fft.fftn(x, s=4, dim=1), np.fft.fft(x, 4), atol=1e-6)


def test_bernoulli_fills_a_tensor_of_any_dtype():
    assert ef.bernoulli(ef.tensor([0.0, 1]), out=ef.empty(2, dtype=ef.bool)).tolist() == [False, True]


def test_a_file_is_whole_while_it_is_still_open(tmp_path):
    with open(tmp_path / "x.pt", "wb") as file:
        ef.save(ef.ones(2), file)
        assert ef.load(tmp_path / "x.pt").tolist() == [1, 1]


def test_a_shared_mapping_makes_its_file_and_a_private_one_leaves_it(tmp_path):
    path = tmp_path / "numbers"
    ef.from_file(path, shared=True, size=3, dtype=ef.int32).copy_(ef.arange(3))
    assert ef.from_file(path, size=2, dtype=ef.int32).add_(5).tolist() == [5, 6]
    assert np.fromfile(path, np.int32).tolist() == [0, 1, 2]
    with pytest.raises(RuntimeError, match="12 bytes"):
        ef.from_file(path, size=4)


def test_a_callback_may_queue_another():
    queue, calls, x = ef.autograd.Variable._execution_engine.queue_callback, [], ef.ones((), requires_grad=True)
    x.register_hook(lambda grad: queue(lambda: (queue(lambda: calls.append("second")), calls.append("first"))))
    x.sin().backward()
    assert calls == ["first", "second"]


def test_a_subclass_may_override_register_buffer_without_persistent():
    class Older(nn.Module):
        def register_buffer(self, name, tensor):
            super().register_buffer(name, tensor * 2)

    module = Older()
    module.register_buffer("count", ef.ones(()))
    module.count = module.count + 1
    assert module.state_dict() == {"count": 6}


def test_autocast_is_paused_and_resumed_by_its_switch():
    x = ef.ones(2, 2)
    with ef.autocast("cpu", ef.float16):
        ef.set_autocast_enabled("cpu", False)
        assert (x @ x).dtype is ef.float32
        ef.set_autocast_enabled("cpu", True)
        ef.set_autocast_enabled(False)
        assert (x @ x).dtype is ef.float16
    assert not ef.is_autocast_enabled("cpu")


def test_functional_steps_have_the_bits_of_their_classes():
    start, grads = ef.randn(5), ef.randn(3, 5)
    own, borrowed = ([start.clone().requires_grad_() for _ in range(2)] for _ in range(2))
    for_adam = {"lr": 0.1, "weight_decay": 0.2, "eps": 1e-8, "amsgrad": True, "maximize": False}
    for_sgd = {"lr": 0.1, "momentum": 0.9, "dampening": 0.5}
    optimizers = ef.optim.AdamW(own[:1], betas=(0.8, 0.9), **for_adam), ef.optim.SGD(own[1:], **for_sgd)
    state, velocities = [[ef.zeros(5)], [ef.zeros(5)], [ef.zeros(5)], [ef.zeros(())]], [None]
    for grad in grads:
        for x, optimizer in zip(own, optimizers, strict=True):
            x.grad = grad
            optimizer.step()
        adamw(borrowed[:1], [grad], *state, beta1=0.8, beta2=0.9, foreach=None, **for_adam)
        sgd(borrowed[1:], [grad], velocities, has_sparse_grad=False, **for_sgd)
    assert all(map(ef.equal, own, borrowed)) and state[3] == [3] and borrowed[0].grad is None


@pytest.mark.parametrize("dtype", [ef.bool, ef.uint8, ef.int64, ef.bfloat16, ef.float64])
def test_a_made_tensor_keeps_to_its_range(dtype):
    x = ef.testing.make_tensor(20, 9, dtype=dtype, device="cpu", low=0, high=2, noncontiguous=True, exclude_zero=True)
    assert (x.dtype, x.shape, x.is_contiguous()) == (dtype, (20, 9), False)
    assert x.min() > 0 and x.max() <= (2 if dtype.is_floating_point else 1)


@pytest.mark.peers
def test_fake_quantization_has_pytorchs_values_and_straight_through_gradient(torch):
    values, found = np.random.default_rng(0).normal(size=1000).astype("f"), []
    for t in (ef, torch):
        x = t.tensor(values, requires_grad=True)
        y = t.fake_quantize_per_tensor_affine(x, 0.03, 5, -32, 31)
        found.append([y.tolist(), t.autograd.grad(y.sum(), x)[0].tolist()])
    assert found[0] == found[1]


def test_an_operator_in_a_class_body_is_a_method_only_of_a_tensor():
    class Net(nn.Module):
        activation = ef.tanh

    class Own(ef.Tensor):
        activation = ef.tanh

    x = ef.ones(2)
    assert Net().activation(x).tolist() == x.as_subclass(Own).activation().tolist() == x.tanh().tolist()


def test_a_filter_that_is_one_expanded_number_does_not_choose_channels_last():
    assert nn.functional.conv2d(ef.ones(1, 3, 7, 7), ef.ones(()).expand(3, 1, 3, 3), groups=3).is_contiguous()


@pytest.mark.parametrize("workers", [0, 1])
def test_a_stream_may_be_its_own_iterator(workers):
    class Countdown(ef.utils.data.IterableDataset):
        def __iter__(self):
            self.numbers = iter([3, 2, 1])
            return self

        def __next__(self):
            return next(self.numbers)

    context = "fork" if workers else None
    loader = ef.utils.data.DataLoader(Countdown(), 2, num_workers=workers, multiprocessing_context=context)
    assert [batch.tolist() for batch in itertools.islice(loader, 5)] == [[3, 2], [1]]


def test_grid_samples_operands_may_be_overwritten_before_the_backward_pass():
    leaves, found = (ef.randn(1, 2, 4, 4, requires_grad=True), ef.rand(1, 3, 3, 2, requires_grad=True)), []
    for factor in (None, 2):
        operands = [x.clone() for x in leaves]
        total = nn.functional.grid_sample(*operands, align_corners=False).sum()
        for x in operands if factor else ():
            x.mul_(factor)
        found.append(ef.digest(ef.autograd.grad(total, leaves)))
    assert found[0] == found[1]
