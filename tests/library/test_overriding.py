"""A subclass's methods are called when PyTorch's base classes would call them, and only then."""

import copy
import inspect

import pytest

import evenflame as ef

pytestmark = pytest.mark.peers

CONTAINER_METHODS = {"__getitem__", "__setitem__", "__delitem__", "__iadd__", "__len__", "__iter__", "__contains__"}
OWN_MACHINERY = {
    # Of cuDNN, nested tensors, CUDA graphs and the profiler.
    *("_init_flat_weights", "_update_flat_weights", "_weights_have_changed", "_flat_weight_refs", "flatten_parameters"),
    *("activation_relu_or_gelu", "use_nested_tensor", "_accelerator_graph_capture_health_check"),
    *("_patch_step_function", "_optimizer_step_code", "name"),
    # Steps of a calculation that is arranged otherwise here.
    *("_init_group", "_update_lr", "_anneal_func", "_init_is_better", "_reset", "_init_scale_fn", "_key_to_attr"),
    *("_get_abs_string_index", "_get_in_channels", "_get_num_spatial_dims", "_check_non_zero_input_channels"),
}
"""What PyTorch's classes have and ours do not."""
MAY_DIFFER = {
    # A lazy layer changes its class in its first call, and so loses a subclass's methods from then on.
    **{f"Lazy{name}": {"forward"} for name in ("Linear", "Conv2d")},
    "LazyBatchNorm2d": {"forward", "_check_input_dim", "reset_running_stats"},
    "ModuleList": {"extra_repr"},
}


def spying(base, names, calls):
    def spy(name):
        def method(self, *arguments, **keywords):
            calls.add(name)
            return getattr(base, name)(self, *arguments, **keywords)

        return method

    return type(base.__name__, (base,), {name: spy(name) for name in names if hasattr(base, name)})


def methods_of(cls):
    found = [name for name in dir(cls) if inspect.isfunction(inspect.getattr_static(cls, name))]
    return [name for name in found if (name[:2] != "__" and "extra_state" not in name) or name in CONTAINER_METHODS]


def layers(t):
    """Each class, with its arguments and then its inputs."""
    x, image, linear = t.ones(2, 4, 4), t.ones(2, 4, 4, 4), t.nn.Linear(4, 4)
    encoder, decoder = t.nn.TransformerEncoderLayer(4, 2, 4), t.nn.TransformerDecoderLayer(4, 2, 4)
    return {
        **dict.fromkeys(("Linear", "RNN", "LSTM", "GRU"), ((4, 4), (x,))),
        **dict.fromkeys(("RNNCell", "LSTMCell", "GRUCell"), ((4, 4), (x[0],))),
        **dict.fromkeys(("Conv2d", "ConvTranspose2d"), ((4, 4, 1), (image,))),
        **dict.fromkeys(("BatchNorm2d", "InstanceNorm2d", "LazyBatchNorm2d", "SyncBatchNorm"), ((4,), (image,))),
        **dict.fromkeys(("LayerNorm", "RMSNorm", "PReLU", "LazyLinear", "BatchNorm1d"), ((4,), (x,))),
        **{name: ((4, 4), (x[0].long(),)) for name in ("Embedding", "EmbeddingBag")},
        **dict.fromkeys(("MaxPool2d", "AvgPool2d", "AdaptiveAvgPool2d", "ZeroPad2d", "Upsample"), ((2,), (image,))),
        **dict.fromkeys(("MSELoss", "CrossEntropyLoss", "BCEWithLogitsLoss"), ((), (x, x))),
        "Dropout": ((), (x,)),
        "GroupNorm": ((2, 4), (x,)),
        "Bilinear": ((4, 4, 4), (x, x)),
        "LazyConv2d": ((4, 1), (image,)),
        "MultiheadAttention": ((4, 2), (x, x, x)),
        "TransformerEncoderLayer": ((4, 2, 4), (x,)),
        "TransformerDecoderLayer": ((4, 2, 4), (x, x)),
        "TransformerEncoder": ((encoder, 1, None, False), (x,)),
        "TransformerDecoder": ((decoder, 1), (x, x)),
        "Transformer": ((4, 2, 1, 1, 4), (x, x)),
        "Sequential": ((linear,), (x,)),
        "ModuleList": (([linear],), None),
        "ModuleDict": (({"a": linear},), None),
        "ParameterList": (([linear.weight],), None),
        "ParameterDict": (({"a": linear.weight},), None),
    }


USES = {
    "state": lambda x: x.load_state_dict(x.state_dict()),
    "convert": lambda x: x.to("cpu").double().float().cpu(),
    "mode": lambda x: x.eval().train(),
    "list": lambda x: [*x.parameters(), *x.buffers(), *x.children(), *x.modules()],
    "gradients": lambda x: x.requires_grad_().zero_grad(),
    "apply": lambda x: x.apply(id),
    "print": repr,
    "copy": copy.deepcopy,
}


def layer_calls(t, name, names):
    calls, (arguments, inputs) = set(), layers(t)[name]
    layer = spying(getattr(t.nn, name), names, calls)(*arguments)
    yield "make", set(calls)
    for use, run in {"call": lambda x: inputs and x(*inputs), **USES}.items():
        calls.clear()
        run(layer)
        yield use, set(calls)


def assert_same_calls(name, ours, theirs):
    for (use, found), (_, wanted) in zip(ours, theirs, strict=True):
        assert found ^ wanted <= MAY_DIFFER.get(name, set()) | OWN_MACHINERY, use


@pytest.mark.parametrize("name", layers(ef))
def test_layers(name, torch):
    names = methods_of(getattr(torch.nn, name))
    assert_same_calls(name, *(layer_calls(t, name, names) for t in (ef, torch)))
    ours, theirs = (getattr(t.nn, name)(*layers(t)[name][0]) for t in (ef, torch))
    assert {x for x in vars(theirs) if not hasattr(ours, x)} <= OWN_MACHINERY
    assert {x.__name__ for x in type(theirs).__mro__} <= {x.__name__ for x in type(ours).__mro__}


def other_calls(t, name, names):
    calls, weight = set(), t.nn.Parameter(t.ones(2, 2))
    weight.grad = t.ones(2, 2)
    data = t.utils.data
    base, arguments = others(t)[name]
    arguments = [{"p": [weight], "o": t.optim.SGD([weight], 0.1, 0.9)}[x] if type(x) is str else x for x in arguments]
    made = spying(base, names, calls)(*arguments)
    yield "make", set(calls)
    calls.clear()
    if hasattr(made, "step"):
        made.step(*[1.0] * ("Plateau" in name))
        yield "step", set(calls)
        calls.clear()
        made.load_state_dict(made.state_dict())
    else:
        list(data.DataLoader(made, 2) if isinstance(made, data.Dataset) else made)
    yield "use", set(calls)


def others(t):
    schedules = {
        "StepLR": [2],
        "LambdaLR": [lambda step: 1],
        "CosineAnnealingLR": [5],
        "OneCycleLR": [0.1, 9],
        "LinearLR": [],
        "ExponentialLR": [0.9],
        "ReduceLROnPlateau": [],
        "CosineAnnealingWarmRestarts": [3],
        "CyclicLR": [0.1, 0.2],
        "MultiStepLR": [[2]],
    }
    data = {
        "DataLoader": [range(4)],
        "TensorDataset": [t.ones(4)],
        "ConcatDataset": [[range(4)]],
        "RandomSampler": [range(4)],
        "BatchSampler": [range(4), 2, False],
        "DistributedSampler": [range(4), 2, 0],
        "WeightedRandomSampler": [[1.0, 2], 2],
    }
    return {
        **{name: (getattr(t.optim, name), ["p"]) for name in ("SGD", "Adam", "AdamW", "RMSprop", "Adagrad")},
        **{name: (getattr(t.optim.lr_scheduler, name), ["o", *x]) for name, x in schedules.items()},
        **{name: (getattr(t.utils.data, name), x) for name, x in data.items()},
    }


@pytest.mark.parametrize("name", others(ef))
def test_others(name, torch):
    names = methods_of(others(torch)[name][0])
    assert_same_calls(name, *(other_calls(t, name, names) for t in (ef, torch)))
