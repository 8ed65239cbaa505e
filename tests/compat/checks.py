"""Tests that need the alias, which `test_alias.py` runs in a process that has it."""

import importlib.util
import sys
from collections import OrderedDict, namedtuple

import pytest
import torch
from torch.utils import _pytree as pytree


def test_added_modules_are_reached_every_way():
    import torch.nn.attention.flex_attention as flex

    assert flex is torch.nn.attention.flex_attention is sys.modules["torch.nn.attention.flex_attention"]
    assert pytree is torch.utils._pytree is importlib.import_module("torch.utils._pytree")


@pytest.mark.parametrize(
    "source",
    [
        "torch.absent",
        "torch.nn.functional.absent",
        "torch.backends.cudnn.absent",
        "torch.fx.absent",
        "torch.ones(1).dequantize()",
        "import torch.absent",
        "import torch.nn.absent",
        "from torch import absent",
        "from torch.nn import absent",
    ],
)
def test_a_missing_name_blames_evenflame(source):
    with pytest.raises((AttributeError, ImportError), match=r"evenflame lacks torch\.|'absent' from 'evenflame"):
        exec(source)


def test_probes_for_missing_names_are_quiet():
    assert importlib.util.find_spec("torch.absent") is None
    assert not hasattr(torch, "absent") and not hasattr(torch, "_core")


def test_a_placeholder_raises_only_when_used():
    class Stream(torch.cuda.Stream):
        pass

    assert not isinstance(1, torch.cuda.Event | Stream)
    with pytest.raises(NotImplementedError, match=r"evenflame lacks torch\.cuda\.Stream"):
        Stream()


def test_a_placeholder_explains_its_attributes():
    with pytest.raises(AttributeError, match=r"evenflame lacks torch\.cuda\.Stream\.query.*only so that libraries"):
        torch.cuda.Stream.query  # noqa: B018


def test_compiled_extensions_say_that_they_cannot_work():
    with pytest.raises(OSError, match="compiled PyTorch extension"):
        torch.ops.load_library("extension.so")
    with pytest.raises(NotImplementedError, match="compiled PyTorch extension"):
        torch.utils.cpp_extension.load("x")
    assert not hasattr(torch.ops.extension, "kernel") and "extension.so" not in torch.ops.loaded_libraries


def test_an_operator_written_in_python_runs_with_its_own_derivative():
    @torch.library.custom_op("mine::scale", mutates_args=())
    def scale(x, by=2.0):
        return x * by

    scale.register_autograd(
        lambda ctx, grad: (grad * -ctx.by, None),
        setup_context=lambda ctx, inputs, output: setattr(ctx, "by", inputs[1]),
    )
    (y := torch.ops.mine.scale(x := torch.ones(1, requires_grad=True))).backward()
    assert (y.item(), x.grad.item()) == (2, -2)


def test_an_associative_scan_combines_from_either_end():
    from torch._higher_order_ops.associative_scan import associative_scan

    def append_digits(left, right):
        return left[0] * right[0], left[1] * right[0] + right[1]

    digits = torch.full((1, 3), 10), torch.tensor([[1, 2, 3]])
    assert associative_scan(append_digits, digits, -1)[1].tolist() == [[1, 12, 123]]
    assert associative_scan(append_digits, digits, 1, reverse=True)[1].tolist() == [[321, 32, 3]]


def test_trees_come_apart_and_together():
    Pair = namedtuple("Pair", "a b")
    tree = {"x": [1, Pair(2, "s")], "y": OrderedDict(z=(3,))}
    leaves, spec = pytree.tree_flatten(tree)
    assert leaves == [1, 2, "s", 3] and repr(pytree.tree_unflatten(leaves, spec)) == repr(tree)
    assert pytree.tree_map_only(int, lambda x: -x, tree) == {"x": [-1, (-2, "s")], "y": {"z": (-3,)}}
    assert pytree.tree_map(lambda x, y: x - y, {"a": 5, "b": 7}, {"b": 1, "a": 2}) == {"a": 3, "b": 6}


def test_foreach_pairs_lists_up():
    xs = [torch.tensor([1.0]), torch.tensor([2.0])]
    torch._foreach_addcmul_(xs, torch._foreach_add(xs, 1), torch._foreach_neg(xs), [1, 10])
    assert [x.item() for x in xs] == [-1, -58]


def test_older_names_still_work():
    from torch.nn.modules.transformer import _get_clones

    first, second = _get_clones(torch.nn.Linear(1, 1), 2)
    assert first.weight is not second.weight and torch.get_device_module() is torch.cpu
    torch.set_default_tensor_type("torch.DoubleTensor")
    assert torch.ones(1).dtype is torch.float64
    torch.set_default_tensor_type(torch.FloatTensor)


def test_older_names_of_in_place_helpers_still_work():
    from torch.autograd.grad_mode import no_grad
    from torch.nn.init import constant
    from torch.nn.utils.rnn import pad_sequence

    weight = constant(torch.nn.Parameter(torch.empty(4)), 3)
    (weight * weight).sum().backward()
    assert torch.nn.utils.clip_grad_norm([weight], 1) == 12 and weight.grad.norm() <= 1
    assert no_grad is torch.no_grad and pad_sequence is torch.nn.utils.rnn.pad_sequence


def test_the_helpers_of_graph_networks():
    offsets, data = torch.tensor([0, 2, 2, 3]), torch.tensor([1.0, 3, 5])
    assert torch._segment_reduce(data, "mean", offsets=offsets, initial=0).tolist() == [2, 0, 5]
    assert torch._segment_reduce(data, "max", offsets=offsets).tolist() == [3, float("-inf"), 5]
    rows, _ = torch._convert_indices_from_csr_to_coo(offsets, torch.arange(3))
    assert rows.tolist() == [0, 0, 2] and torch._convert_indices_from_coo_to_csr(rows, 3).equal(offsets)


def test_where_takes_an_old_mask_of_bytes():
    assert torch.where(torch.tensor([0, 2], dtype=torch.uint8), 1, 5).tolist() == [5, 1]


def test_a_stance_holds_in_its_block_or_function():
    compiled = torch.compile(lambda x: x + torch.compiler.is_compiling())
    with torch.compiler.set_stance("force_eager"):
        assert compiled(torch.zeros(1)) == 0
    strict = torch.compiler.set_stance("fail_on_recompile")(lambda x: compiled(x))
    assert compiled(torch.zeros(1)) == strict(torch.zeros(1)) == 1
    with pytest.raises(RuntimeError, match="recompile"):
        strict(torch.zeros(2, 2, dtype=torch.float64))


@pytest.mark.parametrize(
    "path", ["nn.utils.weight_norm", "nn.utils.spectral_norm", "multiprocessing.spawn", "autograd.gradcheck"]
)
def test_importing_a_module_leaves_the_function_of_the_same_name(path):
    package, _, name = f"torch.{path}".rpartition(".")
    module = importlib.import_module(f"torch.{path}")
    assert getattr(importlib.import_module(package), name) is getattr(module, name)


def test_names_are_also_where_pytorch_defines_them():
    from torch.export.dynamic_shapes import Dim
    from torch.multiprocessing.reductions import ForkingPickler
    from torch.nn.modules.batchnorm import LazyBatchNorm2d
    from torch.nn.modules.linear import LazyLinear

    assert (Dim, LazyLinear, LazyBatchNorm2d) == (torch.export.Dim, torch.nn.LazyLinear, torch.nn.LazyBatchNorm2d)
    assert ForkingPickler.loads(ForkingPickler.dumps(torch.ones(2))).tolist() == [1, 1]
    assert not torch.backends.mkl.is_available()


def test_a_patched_setting_is_put_back():
    config = torch._dynamo.config
    with config.patch("suppress_errors", True), config.patch({"novel": 1}, cache_size_limit=2):
        assert (config.suppress_errors, config.novel, config.cache_size_limit) == (True, 1, 2)
    assert config.patch(cache_size_limit=3)(lambda: config.cache_size_limit)() == 3
    assert (config.suppress_errors, config.cache_size_limit) == (False, 8) and not hasattr(config, "novel")


def test_a_lower_right_mask_attends_as_the_end_of_a_whole_pass():
    from torch.nn.attention.bias import causal_lower_right

    attend, x = torch.nn.functional.scaled_dot_product_attention, torch.linspace(-2, 2, 40).view(1, 1, 5, 8)
    last = attend(x[:, :, 3:], x, x, causal_lower_right(2, 5))
    torch.testing.assert_close(last, attend(x, x, x, is_causal=True)[:, :, 3:])


def test_the_helpers_of_derived_layers():
    from torch.nn.functional import _in_projection_packed, _mha_shape_check

    x, weight, bias = torch.linspace(-2, 2, 40).view(5, 2, 4), torch.arange(48.0).view(12, 4), torch.arange(12.0)
    torch.testing.assert_close(torch.cat(_in_projection_packed(x, x, x, weight, bias), -1), x @ weight.T + bias)
    assert _mha_shape_check(x, x, x, None, None, 2) and not _mha_shape_check(x[0], x[0], x[0], None, None, 2)
    with pytest.raises(AssertionError, match="do not fit"):
        _mha_shape_check(x, x[0], x, None, None, 2)
    taps = weight.view(2, 4, 6)
    torch.testing.assert_close(torch.conv_tbc(x, taps, bias[:6]), x[:-1] @ taps[0] + x[1:] @ taps[1] + bias[:6])
    torch.testing.assert_close(torch._weight_norm(weight, bias[:, None]).norm(dim=1), bias)
