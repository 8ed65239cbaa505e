"""`autograd.grad`, which adds batches of gradients to the backward pass."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from evenflame._core import differentiate
from evenflame._core.differentiate import Tensors, listed
from evenflame._core.tensor import Tensor
from evenflame._transforms.mapping import vmap


def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> Any:
    """Return the gradient of `outputs` with respect to each of `inputs`, leaving every `grad` alone.

    Args:
        grad_outputs: the gradient of each output. It may be left out for an output of one element.
        retain_graph: keep what the graph saved, for another pass. By default, only with `create_graph`.
        create_graph: record this pass, so that its results can be differentiated.
        allow_unused: give None for an input that no output depends on. `materialize_grads` gives zeros.
        is_grads_batched: each of `grad_outputs`, and so each result, has one more dimension in front, and one pass
            under `vmap` serves them all.

    Example:
        >>> x = ef.tensor(3.0, requires_grad=True)
        >>> ef.autograd.grad(x * x, x)
        (tensor(6.),)
    """
    if not only_inputs:
        raise NotImplementedError("grad: only_inputs=False is not supported.")
    results, sources = listed(outputs), listed(inputs)
    retains = create_graph if retain_graph is None else retain_graph
    options: dict[str, Any] = {
        "create_graph": create_graph,
        "allow_unused": allow_unused,
        "materialize_grads": materialize_grads,
    }
    if not is_grads_batched:
        found = differentiate.grad(results, sources, grad_outputs, retains, **options)
    else:
        batches = [None] if grad_outputs is None else listed(grad_outputs)
        sizes = {0 if batch is None or not batch.ndim else len(batch) for batch in batches}
        if len(sizes) != 1 or 0 in sizes:
            raise RuntimeError("grad: with is_grads_batched=True, grad_outputs need one non-empty first dimension.")

        def row(*seeds: Tensor) -> dict[int, Tensor]:
            # The graph is retained, since vmap may have to run this once for each row.
            grads = differentiate.grad(results, sources, seeds, True, **options)
            return {at: x for at, x in enumerate(grads) if x is not None}

        rows = vmap(row, randomness="different")(*batches)
        found = tuple(rows[at].contiguous() if at in rows else None for at in range(len(sources)))
        if not retains:
            differentiate.release_between(results, sources)
    return dict(zip(inputs, found, strict=True)) if isinstance(inputs, Mapping) else found
