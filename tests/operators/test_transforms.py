"""Every row of the table under `vmap` and forward mode."""

import numpy as np
import pytest

import evenflame as ef
from evenflame import func
from evenflame._transforms import batching_rules
from evenflame._transforms.batching import Batching
from tests.compare import as_array
from tests.operators.test_gradients import STEP, has_gradient
from tests.table import CASES
from tests.table.case import weights_like

SLICES = 2

LOOPING_PRIMITIVES = {
    # With weights or class weights of each slice's own. Of convolutions, only Winograd's.
    *(
        "ChannelNorm",
        "Convolution",
        "LayerNorm",
        "LayerNormInputGradient",
        "Recurrence",
        "RecurrenceGradient",
        "Targets",
    ),
    *("DequantizeRows", "IntegerConvolution", "IntegerLinear", "QuantizeWeight", "QuantizedLinear"),
    "QuantizationParameters",
    # The ends of the groups are data, and would not fit the rows of several slices.
    *("GroupedRowsMatMul", "GroupedTermsMatMul", "QuantizedGroupedLinear"),
    # With sparse values of each slice's own.
    *("SampledMatMul", "SparseMatMul"),
    # Each region names its image, and boxes suppress each other.
    *("NonMaximumSuppression", "RoiAlign", "RoiAlignTransposed", "RoiMaxima"),
    # Sums over a slice, into the gradients of a norm's weights.
    *("ChannelNormGradients", "LayerNormParameterGradients"),
}
"""These have no batching rule for some of the table's calls, and then run once for each slice."""

UNBATCHED_OPERATORS = {
    # The result's shape depends on values, or the rows use a mask.
    *("bincount", "getitem", "histogramdd", "nms", "nonzero", "unique", "unique_consecutive"),
    # These reach a whole storage, or write each slice's statistics to one buffer.
    *("as_strided_scatter", "batch_norm"),
}
"""A function that uses these on mapped tensors may run once for each slice."""


@pytest.fixture
def loops(monkeypatch):
    """What ran slice by slice: the names of primitives, and None for a whole function."""
    found, loop, give_up = set(), batching_rules._loop, Batching.give_up
    monkeypatch.setattr(
        batching_rules, "_loop", lambda primitive, *rest: found.add(type(primitive).__name__) or loop(primitive, *rest)
    )
    monkeypatch.setattr(Batching, "give_up", lambda level, reason: found.add(None) or give_up(level, reason))
    return found


def run(case, *tensors):
    result = case.run(ef, *tensors)
    return list(result) if isinstance(result, (tuple, list)) else [result]


def with_gradients(case):
    """The row as a function that returns its gradients too."""
    tracked = [at for at, x in enumerate(case.tensors(ef)) if x.requires_grad]

    def function(*tensors):
        def of_tracked(*chosen):
            given = dict(enumerate(tensors)) | dict(zip(tracked, chosen, strict=True))
            outputs = run(case, *(x.clone() if at in tracked else x for at, x in given.items()))
            return [x for x in outputs if x.is_floating_point()], outputs

        if not tracked:
            return run(case, *tensors)
        floats, pull_back, outputs = func.vjp(of_tracked, *(tensors[at] for at in tracked), has_aux=True)
        return [*outputs, *pull_back([weights_like(ef, x, seed) for seed, x in enumerate(floats)])]

    return function


def slices_of(case):
    """For each input, the values of every slice. A factor near 1 keeps them inside the operator's domain."""
    inputs = [x.detach() for x in case.tensors(ef)]
    return [
        [x * 0.96875**at if x.is_floating_point() and spec.differentiable else x.clone() for at in range(SLICES)]
        for x, spec in zip(inputs, case.inputs, strict=True)
    ]


@pytest.mark.parametrize("case", [case for case in CASES if case.inputs], ids=repr)
def test_each_slice_of_vmap_has_the_bits_of_its_own_call(case, loops):
    function, count = with_gradients(case), len(case.inputs)
    # The recurrent rows build their modules, whose initial weights could not differ from slice to slice.
    randomness = "same" if case.name.startswith(("rnn", "gru", "lstm")) else "different"
    # All inputs mapped, as in an ensemble, and then only the first, as for per-sample gradients.
    for mapped in dict.fromkeys([count, 1]):
        dims, expected = tuple(0 if at < mapped else None for at in range(count)), []
        for at in range(SLICES):
            if at == 0 or randomness == "same":
                ef.manual_seed(0)
            inputs = [xs[0 if dim is None else at] for xs, dim in zip(slices_of(case), dims, strict=True)]
            expected.append(list(map(ef.digest, function(*inputs))))
        ef.manual_seed(0)
        inputs = [xs[0] if dim is None else ef.stack(xs) for xs, dim in zip(slices_of(case), dims, strict=True)]
        results = ef.vmap(function, dims, randomness=randomness)(*inputs)
        assert [[ef.digest(x[at]) for x in results] for at in range(SLICES)] == expected, dims
    assert loops - {None} <= LOOPING_PRIMITIVES
    assert None not in loops or case.name.partition("-")[0] in UNBATCHED_OPERATORS


def check_tangents(function, case):
    tensors = case.tensors(ef, "float64")
    tracked = [at for at, x in enumerate(tensors) if x.requires_grad]

    def floats(*chosen):
        ef.manual_seed(0)
        given = dict(enumerate(tensors)) | dict(zip(tracked, chosen, strict=True))
        return [x for x in function(*(x.clone() for x in given.values())) if x.is_floating_point()]

    point = tuple(tensors[at].detach() for at in tracked)
    direction = tuple(weights_like(ef, x, 100 + at) for at, x in enumerate(point))
    _, tangents = func.jvp(floats, point, direction)
    above, below = (floats(*(x + step * d for x, d in zip(point, direction, strict=True))) for step in (STEP, -STEP))
    for at, (tangent, high, low) in enumerate(zip(tangents, above, below, strict=True)):
        measured = (as_array(high) - as_array(low)) / (2 * STEP)
        known = np.isfinite(measured)
        scale = 1 + np.abs(measured[known]).max(initial=0) + np.abs(as_array(high)[known]).max(initial=0)
        np.testing.assert_allclose(as_array(tangent)[known], measured[known], atol=1e-6 * scale, err_msg=f"output {at}")


@pytest.mark.parametrize("case", list(filter(has_gradient, CASES)), ids=repr)
def test_tangents_match_finite_differences(case):
    """Where the row has a second derivative, its gradients are among the results, as they are for `hessian`."""
    check_tangents(with_gradients(case) if case.grad > 1 else lambda *tensors: run(case, *tensors), case)
