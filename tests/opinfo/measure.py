"""Runs every sample of an entry in both frameworks, and gives a verdict."""

import functools
import math
import warnings
from typing import NamedTuple

import numpy as np
import torch

import evenflame as ef
from tests.opinfo import known
from tests.opinfo.translate import leaves, mapped, operator_of, to_evenflame, widened

_SHORT = ("float16", "bfloat16")

# Relative and absolute, for each element.
_TOLERANCES = {"float64": (1e-7, 1e-7), "float32": (1e-4, 1e-5), "float16": (2e-3, 1e-3), "bfloat16": (1.6e-2, 1e-2)}
_TOLERANCES |= {"complex128": _TOLERANCES["float64"], "complex64": _TOLERANCES["float32"]}


class Verdict(NamedTuple):
    status: str
    """passes, random (passes, but some values are not compared), refuses, differs (as documented) or wrong."""
    samples: int
    notes: list[str]


class Answer(NamedTuple):
    kind: str
    shape: tuple[int, ...]
    values: np.ndarray | None


@functools.cache
def entries():
    from torch.testing._internal.common_methods_invocations import op_db

    return {entry.full_name: entry for entry in op_db}


def measure(entry, dtypes, most=None):
    """`entry` is one of OpInfo's, or has `calls(dtype)` and `ask(t, call)` of its own."""
    count, random, refusals, unanswered, faults = 0, False, [], [], {}
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        for dtype, index, call in samples(entry, dtypes, most):
            try:
                fault, drew = check(entry, call, getattr(type(entry), "ask", None))
                count, random = count + 1, random or drew
            except NoReference as error:
                if not getattr(entry, "through_files", False) or is_refusal(error.__cause__):
                    unanswered.append(f"PyTorch cannot run {dtype} sample {index}: {error}")
                    continue
                fault = "error", f"PyTorch cannot use our file: {error}"
            except Exception as error:
                if is_refusal(error):
                    refusals.append(f"{dtype} sample {index}: {error}")
                    continue
                fault = "error", f"{type(error).__name__}: {error}"
            if fault:
                faults.setdefault((fault[0], dtype), f"{dtype} sample {index}, {describe(call)}: {': '.join(fault)}")
    difference = known.DIFFERENCES.get(entry.full_name.removesuffix(".saved"))
    if wrong := [note for where, note in faults.items() if not (difference and difference.covers(*where))]:
        return Verdict("wrong", count, wrong)
    if refusals or not count:
        return Verdict("refuses", count, (refusals + unanswered)[:1])
    status = "differs" if faults else "random" if random else "passes"
    return Verdict(status, count, [*faults.values(), *unanswered[:1]])


class NoReference(Exception):
    pass


def is_refusal(error):
    lacks_name = isinstance(error, (AttributeError, ef.serialization.CheckpointError)) and "evenflame" in str(error)
    return isinstance(error, NotImplementedError) or lacks_name


def _operator_calls(entry, dtype):
    differentiable = entry.supports_autograd and dtype in entry.supported_backward_dtypes("cpu")
    for sample in entry.sample_inputs("cpu", dtype, requires_grad=differentiable):
        yield (sample.input, *sample.args), dict(sample.kwargs)


def samples(entry, dtypes, most=None):
    for name in dtypes:
        dtype = getattr(torch, name)
        if dtype in entry.supported_dtypes("cpu"):
            torch.manual_seed(0)
            calls = enumerate(getattr(type(entry), "calls", _operator_calls)(entry, dtype))
            if most:  # Spread evenly, since the first few tend to be alike.
                calls = (listed := list(calls))[:: max(math.ceil(len(listed) / most), 1)]
            for index, call in calls:
                yield name, index, call


def check(entry, call, ask=None):
    """The first disagreement, as a check's name and a message, and whether values were left uncompared."""
    ask = ask or answers
    # Some calls write to their arguments, so every copy is made first.
    ours, wide = mapped(to_evenflame, call), mapped(widened, call)
    state = torch.get_rng_state()
    try:
        expected = ask(entry, torch, mapped(_own_history, call))
    except Exception as error:
        raise NoReference(str(error)[:100]) from error
    unpredictable = entry.name in known.UNINITIALISED or not torch.equal(state, torch.get_rng_state())
    actual = ask(entry, ef, ours)
    precise = functools.cache(lambda: ask(entry, torch, wide))
    is_deep = hasattr(entry, "ask")
    for part in expected:
        if len(actual[part]) != len(expected[part]):
            return (part, f"{len(actual[part])} results, not {len(expected[part])}"), unpredictable
        for index, (got, wanted) in enumerate(zip(actual[part], expected[part], strict=True)):
            if got[:2] != wanted[:2]:
                return ("type", f"{part} {index} is {got[:2]}, not {wanted[:2]}"), unpredictable
            if unpredictable or wanted.values is None or (close := _close(got.values, wanted)).all():
                continue
            if not _as_accurate(got, wanted, close, lambda part=part, index=index: precise()[part][index], is_deep):
                found = f"{got.values[~close][:4]}, not {wanted.values[~close][:4]}"
                part = "indices" if index and wanted.kind == "int64" else part
                return (part, f"{(~close).sum()} of {close.size} in number {index}: {found}"), unpredictable
    return None, unpredictable


def _own_history(value):
    return value.detach().requires_grad_(value.requires_grad) if isinstance(value, torch.Tensor) else value


def answers(entry, t, call):
    arguments, keywords = call
    inputs = [x for x in leaves(call) if isinstance(x, t.Tensor) and x.requires_grad]
    result, types = operator_of(entry, t)(*arguments, **keywords), []
    if canonical := known.CANONICAL.get(entry.full_name):
        types = [answer(t, x)._replace(values=None) for x in leaves(result)]
        result = canonical(t, result, *arguments, **keywords)
    return {"type": types} | outputs_and_gradients(t, result, inputs)


def outputs_and_gradients(t, result, inputs):
    found = {"value": [answer(t, x) for x in leaves(result)]}
    roots = [(seed, x) for seed, x in enumerate(leaves(result)) if isinstance(x, t.Tensor) and x.requires_grad]
    if roots and inputs:
        upstream = [weights(t, root, seed) for seed, root in roots]
        grads = t.autograd.grad([root for _, root in roots], inputs, upstream, allow_unused=True)
    else:
        grads = [None] * len(inputs)
    found["gradient"] = [answer(t, t.zeros_like(x) if g is None else g) for x, g in zip(inputs, grads, strict=True)]
    return found


def weights(t, root, seed):
    """An upstream gradient. One of all ones would hide a derivative that misplaces elements."""
    real, imaginary = np.random.default_rng(seed).integers(-256, 256, (2, *root.shape)) / 128
    return t.tensor(np.asarray(real + 1j * imaginary if root.is_complex() else real)).to(root.dtype)


def answer(t, x):
    if not isinstance(x, t.Tensor):
        return Answer(type(x).__name__, (), None if x is None else np.array(x))
    kind, x = str(x.dtype).removeprefix("torch."), x.detach()
    if x.is_meta:
        return Answer(kind, tuple(x.shape), None)
    x = x.float() if kind == "bfloat16" else x.cfloat() if kind == "complex32" else x
    return Answer(kind, tuple(x.shape), np.array(x.to_dense().numpy(force=True)))


def _close(values, wanted):
    if wanted.kind not in _TOLERANCES:
        return np.asarray(values == wanted.values)
    return np.asarray(np.isclose(values, wanted.values, *_TOLERANCES[wanted.kind], equal_nan=True))


def _as_accurate(got, wanted, close, precise, is_deep):
    """Whether results that disagree are as near to float64's as PyTorch's own are, within a factor."""
    if wanted.kind not in ("float32", "complex64", *_SHORT):
        return False
    try:
        truth = precise().values
    except Exception:
        return False
    truth = truth.astype(wanted.values.dtype) if wanted.kind == "float16" else truth  # It may overflow.
    theirs = np.abs(wanted.values - truth)
    bound = 4 * theirs[np.isfinite(theirs)].max(initial=0)
    # After many roundings, or coarse ones, terms that cancel leave the error of the largest.
    if is_deep or wanted.kind in _SHORT:
        bound = max(bound, _TOLERANCES[wanted.kind][0] * np.abs(truth[np.isfinite(truth)]).max(initial=0))
    return (close | _close(got.values, wanted._replace(values=truth)) | (np.abs(got.values - truth) <= bound)).all()


def describe(call):
    return str(mapped(lambda x: f"T{list(x.shape)}" if isinstance(x, torch.Tensor) else x, call))[:200].replace("'", "")
