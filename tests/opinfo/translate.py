"""Turns OpInfo's calls and arguments, which are written for PyTorch, into evenflame's."""

import functools
import io
import types

import torch

import evenflame as ef


def operator_of(entry, t):
    """The entry's function in the framework `t`."""
    if getattr(entry.op, "__name__", "") == "<lambda>":
        return rebound(entry.op, t)
    if t is torch:
        return entry.op
    if entry.name.startswith("__"):
        return lambda input, *rest: getattr(input, entry.name)(*rest)
    if entry.op is getattr(torch.Tensor, entry.name, None):
        return lambda input, *rest, **keywords: getattr(input, entry.name)(*rest, **keywords)
    return lambda *arguments, **keywords: named(entry.name)(*arguments, **keywords)


def named(name):
    return functools.reduce(getattr, name.removeprefix("torch.").split("."), ef)


def rebound(function, t):
    """The function with `torch` meaning `t`. It no longer restores the generator, so random calls can be told."""
    if not isinstance(function, types.FunctionType):
        return function
    names = {**function.__globals__, "torch": t, "wrapper_set_seed": lambda op, *rest, **keys: op(*rest, **keys)}
    return types.FunctionType(function.__code__, names, function.__name__, function.__defaults__, function.__closure__)


def mapped(convert, value):
    """Apply `convert` to the leaves of nested lists, tuples and dicts."""
    if type(value) in (list, tuple):
        return type(value)(mapped(convert, item) for item in value)
    if type(value) is dict:
        return {key: mapped(convert, item) for key, item in value.items()}
    return convert(value)


def leaves(value):
    if isinstance(value, (list, tuple, dict)):
        return [leaf for item in (value.values() if isinstance(value, dict) else value) for leaf in leaves(item)]
    return [value]


def to_evenflame(value):
    if isinstance(value, torch.Tensor):
        return _tensor(value.detach().resolve_conj().resolve_neg()).requires_grad_(value.requires_grad)
    if isinstance(value, (torch.dtype, torch.layout, torch.memory_format)):
        return named(str(value))
    if isinstance(value, torch.device):
        return ef.device(str(value))
    if isinstance(value, torch.Size):
        return ef.Size(value)
    is_function = callable(value) and getattr(torch.nn.functional, getattr(value, "__name__", ""), None) is value
    if is_function or isinstance(value, (torch.nn.Module, torch.nn.utils.rnn.PackedSequence)):
        return passed(torch, ef, value)
    return rebound(value, ef)


def passed(writer, reader, value):
    """What one framework reads from the other's file."""
    writer.save(value, file := io.BytesIO())
    return reader.load(io.BytesIO(file.getvalue()), weights_only=False)


def _tensor(x):
    """A copy of the whole storage, seen through the same strides."""
    if x.is_sparse:
        return ef.sparse_coo_tensor(_tensor(x._indices()), _tensor(x._values()), x.shape, is_coalesced=x.is_coalesced())
    if x.layout is not torch.strided:
        by_rows = x.layout in (torch.sparse_csr, torch.sparse_bsr)
        indices = (x.crow_indices(), x.col_indices()) if by_rows else (x.ccol_indices(), x.row_indices())
        return ef.sparse_compressed_tensor(*map(_tensor, (*indices, x.values())), x.shape, layout=named(str(x.layout)))
    dtype = named(str(x.dtype))
    data = torch.empty(0, dtype=torch.uint8).set_(x.untyped_storage()).numpy()
    flat = ef.tensor(data).view(dtype) if data.size else ef.empty(0, dtype=dtype)
    return flat.as_strided(tuple(x.shape), x.stride(), x.storage_offset()).detach()


def widened(value):
    """The same argument in double precision."""
    wider = dict.fromkeys((torch.float16, torch.bfloat16, torch.float32), torch.float64)
    wider[torch.complex64] = torch.complex128
    if isinstance(value, torch.Tensor) and value.dtype in wider:
        return value.detach().to(wider[value.dtype]).requires_grad_(value.requires_grad)
    return wider.get(value, value) if isinstance(value, torch.dtype) else value
