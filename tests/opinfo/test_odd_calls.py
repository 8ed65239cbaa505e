"""Short programs that use the API in odd ways. Each gives PyTorch's answer, or raises where PyTorch does."""

# ruff: noqa: E501
import copy
import warnings

import numpy as np
import pytest

import evenflame as ef

SETUP = """
nn, F, S = t.nn, t.nn.functional, t.optim.lr_scheduler
grid, v = t.arange(12.).reshape(3, 4), t.tensor([1., 2, 3])
x, rate, p = t.tensor([1., 2], requires_grad=True), t.tensor(0.25), nn.Parameter(t.ones(2))
opt = t.optim.SGD([p], lr=0.1)
"""

# Statements, and then an expression for the answer.
ANSWERS = """
t.full((2,), 0.1, out=t.empty(2, dtype=t.float64))
t.logspace(0, 1, 4, out=grid[:2, :2]); grid.round()
t.arange(1, 5, out=grid[1:, ::2]); grid
t.range(1, 4, out=grid[:2, :2]); grid
t.eye(2, out=grid[:2, :2]); grid
t.ones(2, 2, out=grid[:2, 1:3]); grid
t.randperm(3, out=grid[:, 1]); grid[:, 1].sum(), grid[:, 2]
t.randint(1, 2, (3,), out=grid[:, 0]); grid
t.randn(3, out=t.empty(3, dtype=t.float64)).dtype, t.normal(0, 1, (2,), out=t.empty(2).double()).dtype
[f(v / 3, 0, out=t.empty(0, dtype=t.float64)) for f in (t.sum, t.nansum, t.prod, t.mean, t.nanmean, t.cumsum, t.cumprod)]
t.linspace(0, 1, 3, out=t.empty(0, dtype=t.int32))
t.arange(0.1, 0.35, 0.1, out=t.empty(0, dtype=t.float64))
grid[[[0, 2], [1, 2]]], grid[[[0, 1, 2], [3]]], grid[[(0, 1), (1, 2)]], grid[[t.tensor(0), t.tensor(1)]]
grid[[[0, 2], [1, 2]]] = -1; grid
grid[[[0, 1]]], grid[[[[0]], [[1]]]], grid[[[True, False, True]]], grid[[[0]] * 32].shape, grid[[[0, 1], slice(1)]]
grid[[[0, 1], [1, 2]], 0], grid[np.array([[0, 2], [1, 2]])], grid[[[]]].shape
y = grid.t(); y.resize_(4, 3); y, y.stride()
y = grid.t(); y.resize_as_(t.empty(4, 3)); y
y = grid.t(); y.resize_(3, 4); y
y = grid[1:]; y.resize_(2); y, y.storage_offset()
y = t.zeros(1, 2, 2, 2); y.resize_(1, 2, 2, 2, memory_format=t.channels_last).stride()
y = t.empty(0); y.data_ptr(); y.untyped_storage().data_ptr(); t.add(v, 1, out=y)
y = t.zeros(1).expand(4); y.fill_(2).tolist(), y.zero_().tolist()
t.cat([t.empty(0), t.empty(0)], 1).shape, t.cat([t.empty(0), grid], 1).shape
v.new(size=(2, 3)).shape, v.long().type(t.Tensor).dtype, t.addcmul(v, 2, v, v), v[t.tensor(1, dtype=t.int16)]
F.max_pool1d(t.ones(1, 1), 2, padding=1, dilation=2), F.adaptive_avg_pool1d(t.ones(0, 6), 2).shape
y = t.tensor([0.1], dtype=t.bfloat16, requires_grad=True); F.threshold(y, 0.1, 20).backward(); y.grad
y = t.tensor([0.1, -0.1], dtype=t.float16, requires_grad=True); F.hardtanh(y, -0.1, 0.1).sum().backward(); y.grad
y = t.tensor([0.1, -0.1], dtype=t.bfloat16, requires_grad=True); y.clamp(-0.1, 0.1).sum().backward(); y.grad
y = t.tensor([0.3], dtype=t.bfloat16, requires_grad=True); F.softplus(y, 1, 0.3).backward(); y.grad
y = t.tensor([0.1], dtype=t.bfloat16); y > 0.1, y == 0.1, y.clamp_max(0.1)
t.autograd.functional.hessian(lambda y: y.prod(), t.tensor([0., 0, 5]))
t.autograd.functional.hessian(lambda y: y.cumprod(0).sum(), t.tensor([0., 2, 0, 5]))
s = S.CyclicLR(opt, base_lr=rate, max_lr=1.0); rate.zero_(); float(s.base_lrs[0])
s = S.CyclicLR(opt, base_lr=0.01, max_lr=rate, step_size_up=1); rate.zero_(); s.step(); opt.param_groups[0]["lr"] + 0
t.optim.swa_utils.SWALR(opt, swa_lr=rate); rate.zero_(); float(opt.param_groups[0]["swa_lr"])
o = t.optim.SGD([p], lr=rate); s = S.StepLR(o, 1); last = s.get_last_lr(); s.step(); float(last[0]), float(s.base_lrs[0]), rate
o = t.optim.SGD([p], lr=rate); s = S.ReduceLROnPlateau(o, patience=0); s.step(1); s.step(2); rate
o = t.optim.SGD([p], 0.1, 0.9); p.grad = t.ones(2); o.step(); p.grad.zero_(); o.state[p]["momentum_buffer"]
a = t.optim.Adam([p]); p.grad = t.ones(2); a.step(); b = t.optim.Adam([p]); b.load_state_dict(a.state_dict()); b.step(); b.state[p]["step"]
g = t.ones(2); x.backward(g); g.zero_(); x.grad
g = t.ones(2); (x + p).backward(g); x.grad.zero_(); p.grad, g
a = np.ones(2); y, z = t.tensor(a), t.asarray(a, copy=True); a[0] = 5; y, z
y, z, w = v.to(copy=True), v.new_tensor(v), copy.deepcopy(v); v.zero_(); y, z, w
y = [t.cat([v]), t.stack([v]), v.repeat(1), v.tile(1), v.roll(0), v.flip(()), F.pad(v, (0, 0)), v ** 1, v.sum(())]; v.zero_(); y
m = nn.Linear(3, 1, False); m.load_state_dict({"weight": v[None]}); v.zero_(); m.weight
m = nn.Linear(2, 1); a = t.optim.swa_utils.AveragedModel(m); a.update_parameters(m); nn.init.zeros_(m.bias); a.module.bias.any()
e = nn.Embedding.from_pretrained(grid); grid.zero_(); e.weight.sum()
state = t.get_rng_state(); g = t.Generator(); g.set_state(state); state.zero_(); g.get_state().any()
y = nn.utils.parameters_to_vector([p]); y.data.zero_(); p
y = t.utils.data.default_collate([v]); v.zero_(); y
m = nn.LazyLinear(2).double(); m(grid.double()).dtype, len(m.state_dict())
m = copy.deepcopy(nn.LazyLinear(2)); m(grid).shape
w = nn.LazyLinear(2).weight; w.dtype, w.requires_grad, w.is_floating_point(), repr(w)
y = x * 2; y.register_hook(lambda g: g * 3); y.sum().backward(); x.grad
m = nn.Linear(2, 2, dtype=t.complex64); m.weight.data = t.tensor([[3 + 4j, 0], [0, 1j]]); nn.utils.parametrizations.spectral_norm(m).weight
"""

MISTAKES = """
m = nn.Tanh(); m.register_backward_hook(lambda *a: ()); m(x).sum().backward()
m = nn.Tanh(); m.register_full_backward_hook(lambda *a: (v, v)); m(x).sum().backward()
m = nn.Tanh(); m.register_full_backward_hook(lambda *a: (v,)); m(x).sum().backward()
m = nn.Tanh(); m.register_full_backward_pre_hook(lambda *a: ()); m(x).sum().backward()
m = nn.Tanh(); m.register_forward_pre_hook(lambda *a: x, with_kwargs=True); m(x)
m = nn.Tanh(); m.register_load_state_dict_post_hook(lambda *a: 1); m.load_state_dict({})
m = nn.Tanh(); m.register_state_dict_post_hook(lambda *a: v); m.state_dict()
x.register_hook(lambda g: g[:1]); (x * 2).sum().backward()
x.register_hook(lambda g: g.double()); (x * 2).sum().backward()
x.register_hook(lambda g: 1.0); (x * 2).sum().backward()
y = x * 2; y.register_hook(lambda g: g.sum()); y.sum().backward()
y = x * 2; y.register_hook(lambda g: g.expand(3, 2)); y.sum().backward()
y = x * p; y.grad_fn.register_hook(lambda i, o: i[:1]); y.sum().backward()
y = x * p; y.grad_fn.register_hook(lambda i, o: (i[0][:1], i[1])); y.sum().backward()
y = x * p; y.grad_fn.register_prehook(lambda o: (o[0][:1],)); y.sum().backward()
y = x * p; y.grad_fn.register_prehook(lambda o: o * 2); y.sum().backward()
h = t.autograd.graph.saved_tensors_hooks(lambda y: y, lambda y: 1); h.__enter__(); y = x * x; h.__exit__(); y.sum().backward()
opt.register_step_pre_hook(lambda *a: 1); opt.step()
nn.LazyLinear(3).weight * 2
nn.LazyLinear(3).weight.sum()
nn.init.zeros_(nn.LazyLinear(3).weight)
nn.utils.weight_norm(nn.LazyLinear(3))
nn.utils.spectral_norm(nn.LazyLinear(3))
nn.LazyLinear(3).share_memory()
nn.LazyBatchNorm1d().running_mean + 1
sum(w.numel() for w in nn.LazyLinear(3).parameters())
nn.Linear(1, 1).to("cpu", copy=True)
nn.Linear(1, 1).to(t.int64)
t.asarray([1.0], copy=False)
t.asarray(v, dtype=t.float64, copy=False)
t.zeros(2, dtype=t.int64, requires_grad=True)
t.add(v, 0.5, out=t.empty(3, dtype=t.int64))
t.add(x, 1, out=t.empty(2))
v.contiguous(memory_format=t.channels_last)
v.clone(memory_format=t.channels_last)
v.resize_(-1)
x.resize_(3)
t.zeros(1).expand(3).add_(v)
t.zeros(1).expand(3).copy_(v)
x.grad = v
x.grad = x.detach().double()
x.backward()
(x * 2).backward(v)
t.optim.SGD([x * 2], 0.1)
t.optim.SGD([{"params": [p]}, {"params": [p]}], 0.1)
opt.load_state_dict(t.optim.SGD([p, x], 0.1).state_dict())
F.interpolate(grid[None], 2, mode="nearest", align_corners=True)
F.interpolate(grid[None], 2, 2.0)
F.cross_entropy(grid, t.tensor([0, 1, 4]))
F.cross_entropy(grid, grid, ignore_index=0)
F.binary_cross_entropy(v, v)
F.one_hot(t.tensor([2]), 2)
F.scaled_dot_product_attention(grid, grid, grid, dropout_p=2.0)
nn.BatchNorm1d(3)(v[None])
t.tensor([300], dtype=t.uint8)
t.full((1,), 300, dtype=t.int8)
t.zeros(1, dtype=t.int32).fill_(2**40)
t.zeros(1, dtype=t.int64).fill_(float("nan"))
t.tensor([2]) ** -1
t.tensor([2]) // 0
t.utils.data.DataLoader(v, shuffle=True, sampler=[0])
"""


_DIGITS = {"torch.complex64": 3, "torch.float64": 12}


def plain(t, value):
    if isinstance(value, t.Tensor):
        rounded = np.round(np.array(value.tolist()) * 1.0, _DIGITS.get(str(value.dtype), 5))
        return str(value.dtype), rounded.tolist()
    if isinstance(value, (list, tuple)):
        return [plain(t, x) for x in value]
    return round(value, 6) if isinstance(value, float) else str(value)


def run(t, program):
    *statements, last = program.split("; ")
    names = {"t": t, "np": np, "copy": copy}
    with warnings.catch_warnings(action="ignore"):
        exec("\n".join([SETUP, *statements, last if " = " in last else f"answer = {last}"]), names)
    return plain(t, names.get("answer"))


@pytest.mark.peers
@pytest.mark.parametrize("program", ANSWERS.strip().splitlines())
def test_the_answer_is_pytorchs(torch, program):
    assert run(ef, program) == run(torch, program)


@pytest.mark.parametrize("framework", ["evenflame", pytest.param("PyTorch", marks=pytest.mark.peers)])
@pytest.mark.parametrize("program", MISTAKES.strip().splitlines())
def test_a_mistake_raises(request, framework, program):
    with pytest.raises((RuntimeError, ValueError, TypeError, IndexError, AssertionError, ArithmeticError)):
        run(ef if framework == "evenflame" else request.getfixturevalue("torch"), program)
