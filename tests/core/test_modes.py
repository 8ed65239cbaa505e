"""Operators as objects: modes, subclasses, and what stays of them when they have ended."""

import copy
import inspect
import pickle
import pydoc
import threading
import traceback

import pytest

import evenflame as ef
from evenflame import nn
from evenflame.nn import functional as F
from evenflame.overrides import TorchFunctionMode, resolve_name


class Log(TorchFunctionMode):
    def __init__(self, seen=None, prefix=""):
        self.seen, self.prefix = [] if seen is None else seen, prefix

    def __torch_function__(self, func, types, args=(), kwargs=None):
        self.seen.append(self.prefix + resolve_name(func).removeprefix("torch."))
        return func(*args, **kwargs)


def frames_of_a_failure():
    with pytest.raises(RuntimeError) as caught:
        F.linear(ef.ones(2), ef.ones(3, 3))
    return [frame.name for frame in traceback.extract_tb(caught.tb)]


def test_a_mode_sees_each_outermost_call_of_every_namespace():
    identity = ef.eye(2)
    with Log() as log:
        x = ef.ones(2, 2)
        F.gelu(x), x.view(4), x + 1, x[0], x.shape, x.size(0), x.T
        ef.linalg.inv(identity), ef.fft.rfft(x), ef.special.ndtr(x), x.sum(axis=0)
        x.requires_grad = True
    assert log.seen == [
        *("ones", "nn.functional.gelu", "Tensor.view", "Tensor.__add__", "Tensor.__getitem__", "Tensor.shape.__get__"),
        *("Tensor.size", "Tensor.T.__get__", "linalg.inv", "fft.rfft", "special.ndtr", "sum"),
        "Tensor.requires_grad.__set__",
    ]


def test_the_innermost_mode_goes_first_and_subclasses_last():
    seen = []

    class Tagged(ef.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            seen.append("subclass")
            return super().__torch_function__(func, types, args, kwargs)

    x = ef.ones(1).as_subclass(Tagged)
    with Log(seen, "outer "), Log(seen, "inner "):
        result = x.neg()
    assert seen == ["inner neg", "outer neg", "subclass"]
    assert type(result) is Tagged


def test_a_mode_that_has_ended_or_is_in_another_thread_adds_no_frame():
    frames_of_a_failure()
    plain, elsewhere = frames_of_a_failure(), []
    with Log() as log, ef.autocast("cpu"), ef.device("cpu"):
        thread = threading.Thread(target=lambda: elsewhere.extend(frames_of_a_failure()))
        thread.start()
        thread.join()
    assert plain == elsewhere == frames_of_a_failure()
    assert plain[1] == "linear" and not log.seen


def test_a_handler_that_raises_leaves_its_mode_on():
    class Refusing(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            raise LookupError

    with Refusing():
        for _ in range(2):
            with pytest.raises(LookupError):
                ef.ones(1)
    assert ef.ones(1).item() == 1


def test_any_class_may_override_wherever_it_is_among_the_arguments():
    class Duck:
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            return NotImplemented if func is ef.sin else func.__name__

    x, duck = ef.ones(2), Duck()
    assert [ef.cat([x, duck]), ef.add(x, other=duck), x * duck, x[:duck], F.relu(duck)] == [
        *("cat", "add", "__mul__", "__getitem__", "relu")
    ]
    with pytest.raises(TypeError, match=r"no implementation found for 'sin'.*Duck"):
        ef.sin(duck)


@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRU, nn.RNN, nn.LSTMCell, nn.GRUCell])
def test_recurrent_layers_keep_a_subclass(layer):
    class Tagged(ef.Tensor):
        pass

    result = layer(2, 3)(ef.ones(4, 2).as_subclass(Tagged))
    assert type(result[0]) is Tagged


def test_a_subclass_sees_properties_and_keeps_its_own_grad():
    class Halved(ef.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            if func == ef.Tensor.ndim.__get__:
                return 0.5
            return super().__torch_function__(func, types, args, kwargs)

    x, grad = Halved([1.0]), ef.ones(1)
    x.grad = grad
    assert x.ndim == 0.5 and x.grad is grad and type(x.data) is Halved


def test_a_subclass_may_have_slots():
    class Tagged(ef.Tensor):
        __slots__ = ("tag",)

    leaf = ef.ones(2, requires_grad=True)
    x = leaf.as_subclass(Tagged)
    x.tag = "a"
    (x * 3).sum().backward()
    assert leaf.grad.tolist() == [3, 3] and type(Tagged(ef.ones(2)) + 1) is Tagged


def test_torch_dispatch_is_refused_when_a_tensor_is_made_or_used():
    class Loud(ef.Tensor):
        __torch_function__ = nn.Parameter.__torch_function__

        @classmethod
        def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
            raise LookupError

    changed = ef.ones(2)
    changed.__class__ = Loud
    attempts = Loud, lambda: ef.ones(2).as_subclass(Loud), lambda: ef.Tensor._make_wrapper_subclass(Loud, (2,))
    for attempt in (*attempts, lambda: changed + 1, lambda: ef.cat([changed])):
        with pytest.raises(NotImplementedError, match="Loud defines __torch_dispatch__"):
            attempt()


def test_a_default_device_is_for_factories_alone():
    x = ef.ones(3, 3)
    with ef.device("meta"):
        assert ef.ones(1).is_meta and ef.randn(1).is_meta and nn.Linear(1, 1).weight.is_meta
        assert ef.get_default_device().type == "meta"
        assert F.one_hot(x.long()[0]).tolist() == [[0, 1]] * 3 and x.tril().sum().item() == 6
        with ef.device("cpu"):
            assert ef.ones(1).is_cpu
    assert ef.ones(1).is_cpu


@pytest.mark.parametrize("operator", [ef.sum, ef.add, F.gelu, F.linear, ef.Tensor.view, ef.Tensor.add_, ef.linalg.inv])
def test_an_operator_looks_like_its_function(operator):
    assert pickle.loads(pickle.dumps(operator)) is operator is copy.deepcopy(operator)
    assert inspect.isfunction(operator)
    page = pydoc.render_doc(operator, renderer=pydoc.plaintext)
    assert all(name in page for name in inspect.signature(operator).parameters)
    assert f"{operator.__name__}(" in page and operator.__doc__.splitlines()[0] in page
