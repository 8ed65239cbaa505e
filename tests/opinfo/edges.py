"""`python -m tests.opinfo.edges [PATTERN ...]` tries each entry in the ways that its own samples do not.

Each probe uses an operator in one awkward way. Whatever PyTorch accepts must work here, and give the same answer.
"""

import argparse
import fnmatch
import functools
import multiprocessing
import sys
import warnings

import numpy as np
import torch

import evenflame as ef
from tests.opinfo import known
from tests.opinfo.measure import NoReference, answer, answers, check, describe, entries, is_refusal, samples, weights
from tests.opinfo.translate import leaves, mapped, operator_of

_GUARD = 7


def _tensors(t, value):
    return [x for x in leaves(value) if isinstance(x, t.Tensor)]


def _detached(t, call):
    return mapped(lambda x: x.detach() if isinstance(x, t.Tensor) else x, call)


def _into_out(entry, t, call, dtype=None):
    """Each output is every second element of a larger sheet, all of which is compared."""
    if not entry.supports_out:
        raise NoReference
    operator, (arguments, keywords) = operator_of(entry, t), _detached(t, call)
    keywords.pop("dtype" if dtype else "", None)
    result = operator(*arguments, **keywords)
    sheets, outs = [], []
    for at, x in enumerate(_tensors(t, result)):
        own = getattr(t, dtype) if dtype and at == 0 else x.dtype
        sheets.append(t.full([2 * size + 2 for size in x.shape], _GUARD, dtype=own))
        outs.append(sheets[-1][(*[slice(1, -1, 2)] * x.ndim, ...)])
    operator(*arguments, **keywords, out=outs[0] if isinstance(result, t.Tensor) else tuple(outs))
    found = [answer(t, sheet) for sheet in sheets]
    if t is torch and dtype == "float64" and np.array_equal(found[0].values, found[0].values.astype("f4"), True):
        raise NoReference  # It computed in float32, as the probe of the same dtype does.
    return {"value": found}


def _gradients(t, roots, inputs, **options):
    grads = t.autograd.grad(roots, inputs, [weights(t, x, 1) for x in roots], allow_unused=True, **options)
    return [t.zeros_like(x) if grad is None else grad for x, grad in zip(inputs, grads, strict=True)]


def _differentiable(t, value):
    if not (found := [x for x in _tensors(t, value) if x.requires_grad]) and t is torch:
        raise NoReference
    return found


def _written_before_backward(entry, t, call, which):
    inputs = _differentiable(t, call)
    arguments, keywords = copies = mapped(lambda x: x.clone() if any(x is leaf for leaf in inputs) else x, call)
    roots = _differentiable(t, operator_of(entry, t)(*arguments, **keywords))
    for x in roots if which == "result" else _differentiable(t, copies)[:1]:
        x.mul_(2)
    return {"gradient": [answer(t, x) for x in _gradients(t, roots, inputs)]}


def _second_derivative(entry, t, call):
    inputs, (arguments, keywords) = _differentiable(t, call), call
    roots = _differentiable(t, operator_of(entry, t)(*arguments, **keywords))
    firsts = _differentiable(t, _gradients(t, roots, inputs, create_graph=True))
    total = sum((x * weights(t, x, 2)).sum() for x in firsts)
    found = [answer(t, x) for x in (_gradients(t, [total], inputs) if firsts else map(t.zeros_like, inputs))]
    if t is torch and not all(np.isfinite(x.values).all() for x in found):
        raise NoReference
    return {"gradient": found}


def _inputs_after_writing_result(entry, t, call):
    """A result that should be a copy must not be a view, nor the reverse."""
    arguments, keywords = call = _detached(t, call)
    for x in _tensors(t, operator_of(entry, t)(*arguments, **keywords)):
        x.fill_(1)
    return {"input": [answer(t, x) for x in _tensors(t, call)]}


def _requires_grad(entry, t, call):
    """A result whose gradient is all zeros must still be in the graph, or `backward` on it fails."""
    results = _tensors(t, operator_of(entry, t)(*call[0], **call[1]))
    return {"value": [answer(t, x.requires_grad) for x in results]}


def _in_place(entry, t, call):
    (input, *arguments), keywords = call
    if entry.inplace_variant is None or not hasattr(torch.Tensor, name := entry.name + "_"):
        raise NoReference
    changed = input.clone()
    getattr(changed, name)(*arguments, **keywords)
    inputs = [x for x in _tensors(t, call) if x.requires_grad]
    grads = _gradients(t, [changed], inputs) if changed.requires_grad else []
    return {"value": [answer(t, changed)], "gradient": [answer(t, x) for x in grads]}


def _with_floats(change):
    def changed(x):
        if isinstance(x, torch.Tensor) and x.is_floating_point():
            return change(x.detach()).requires_grad_(x.requires_grad)
        return x

    return functools.partial(mapped, changed)


def _with_zeros(x):
    return x.masked_fill(torch.arange(x.numel()).view(x.shape) % 3 != 2, 0)


def _unchanged(call):
    return call


PROBES = {
    "out": (_unchanged, _into_out),
    "out-float64": (_unchanged, functools.partial(_into_out, dtype="float64")),
    "out-int64": (_unchanged, functools.partial(_into_out, dtype="int64")),
    "result-written": (_unchanged, functools.partial(_written_before_backward, which="result")),
    "input-written": (_unchanged, functools.partial(_written_before_backward, which="input")),
    "aliasing": (_unchanged, _inputs_after_writing_result),
    "requires-grad": (_unchanged, _requires_grad),
    "in-place": (_unchanged, _in_place),
    "second": (_unchanged, _second_derivative),
    "second-at-zeros": (_with_floats(_with_zeros), _second_derivative),
    "expanded": (_with_floats(lambda x: x[:1].expand(x.shape) if x.ndim else x), answers),
    "empty": (_with_floats(lambda x: x[:0] if x.ndim else x), answers),
    "0-d": (_with_floats(lambda x: x.flatten()[0] if x.numel() else x), answers),
}
"""How each changes a sample, and what it then asks of both frameworks."""


def _is_dense_and_filled(call):
    return all(x.numel() and x.layout is torch.strided for x in _tensors(torch, call))


def _chosen_samples(entry, count):
    calls = [call for _, _, call in samples(entry, ["float32"]) if _is_dense_and_filled(call)]
    return calls[:: -max(len(calls) // count, 1)][:count]


def faults(entry, probes=tuple(PROBES), count=3):
    """The first disagreement of each probe on `count` samples, less those that `known` allows."""
    found, difference = {}, known.DIFFERENCES.get(entry.full_name)
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        for call in _chosen_samples(entry, count):
            for name in probes:
                if name in found or known.allows_edge(entry.full_name, name):
                    continue
                change, ask = PROBES[name]
                try:
                    fault, _ = check(entry, changed := change(call), ask)
                except NoReference:
                    continue
                except Exception as error:
                    fault = None if is_refusal(error) else ("error", f"{type(error).__name__}: {error}")
                if fault and not (difference and fault[0] in difference.checks):
                    found[name] = f"{describe(changed)}: {': '.join(fault)}"
    return found


def _report(entry, options):
    found = faults(entry, options.probes, options.samples)
    for probe, note in found.items():
        print(f"{entry.full_name} [{probe}] {note}", flush=True)
    sys.exit(bool(found))


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.opinfo.edges", description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="such as add, 'linalg.*' or max.binary")
    parser.add_argument("--probes", nargs="+", choices=list(PROBES), default=list(PROBES))
    parser.add_argument("--samples", type=int, default=3, help="how many of each entry's samples to start from")
    options = parser.parse_args()
    torch.set_num_threads(1)
    ef.set_num_threads(1)
    failed = False
    for name, entry in entries().items():
        if any(fnmatch.fnmatchcase(name, pattern) for pattern in options.patterns):
            # In a process of its own, since some odd operands crash PyTorch.
            child = multiprocessing.get_context("fork").Process(target=_report, args=(entry, options))
            child.start()
            child.join()
            if child.exitcode < 0:
                print(f"{name} crashed one of the frameworks", flush=True)
            failed = failed or child.exitcode != 0
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
