"""Derivatives against central differences, in float64 and along one random direction for each input."""

import numpy as np
import pytest

import evenflame as ef
from tests.compare import as_array
from tests.table import CASES
from tests.table.case import gradients, weights_like

STEP = 1e-6


def has_gradient(case):
    dtypes = {spec.dtype for spec in case.inputs if spec.differentiable}
    return case.grad and dtypes & {None, "float64"} and not dtypes & {"float32", "float16", "bfloat16"}


def check_derivative(function, tensors):
    outputs = function(tensors)
    tracked = [at for at, x in enumerate(outputs) if x.requires_grad]
    # An output that lost its history by mistake must not escape: it has to be constant.
    untracked = [at for at, x in enumerate(outputs) if x.is_floating_point() and not x.requires_grad]
    leaves = [at for at, x in enumerate(tensors) if x.requires_grad]
    found = gradients(ef, outputs, tensors) or [ef.zeros_like(tensors[at]) for at in leaves]

    def weighted_sum(at, shift):
        moved = list(tensors)
        moved[at] = (tensors[at].detach() + shift).requires_grad_()
        results = function(moved)
        chosen = [results[position] for position in tracked + untracked]
        return sum((as_array(x) * as_array(weights_like(ef, x, seed))).sum() for seed, x in enumerate(chosen))

    for at, gradient in zip(leaves, found, strict=True):
        direction = weights_like(ef, gradient, 100 + at)
        measured = (weighted_sum(at, STEP * direction) - weighted_sum(at, -STEP * direction)) / (2 * STEP)
        terms = as_array(gradient) * as_array(direction)
        assert terms.sum() == pytest.approx(measured, abs=1e-6 * (1 + np.abs(terms).sum())), f"input {at}"


@pytest.mark.parametrize("case", list(filter(has_gradient, CASES)), ids=repr)
def test_gradient_matches_finite_differences(case):
    check_derivative(lambda tensors: case.outputs(ef, tensors), case.tensors(ef, "float64"))


@pytest.mark.parametrize("case", [case for case in CASES if has_gradient(case) and case.grad > 1], ids=repr)
def test_second_derivative_matches_finite_differences(case):
    def first_derivative(tensors):
        # Squared, so that the upstream gradient depends on the inputs too.
        squares = [x * x for x in case.outputs(ef, tensors) if x.requires_grad]
        return gradients(ef, squares, tensors, create_graph=True)

    check_derivative(first_derivative, case.tensors(ef, "float64"))
