"""Seeded random programs: chains of operators, views and writes, as source text that any framework can run."""

import random
from dataclasses import dataclass

import numpy as np

import evenflame as ef

SPECIAL = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-40, -1e-42]

# Dimension 0 is the batch, which none of these mixes. {a}, {b} and {c} are earlier values, {d} is another dimension.
SAMPLEWISE = """
    {a} + {b}; {a} - {b}; {a} * {b}; {a} / ({b}.abs() + 0.5); {a} * {k}; {k} - {a}; -{a}; {a}.abs(); {a} ** 2
    {a}.tanh(); {a}.sigmoid(); {a}.clamp(-3, 3).exp(); {a}.abs().log1p(); {a}.erf(); {a}.clamp(-9, 9).sin()
    ({a}.abs() + 1).rsqrt(); F.relu({a}); F.gelu({a}.clamp(-5, 5)); F.silu({a}.clamp(-9, 9)); F.leaky_relu({a}, 0.1)
    t.maximum({a}, {b}); t.where({a} > 0.3, {b}, {c}); {a}.masked_fill({b} < -0.3, {k}); t.addcmul({a}, {b}, {c})
    {a}.nan_to_num(1.0, 2.0, -2.0); {a}.clone(); {a}.contiguous(); {a}.detach(); {a}.half().to({a}.dtype)
    {a}.sum({d}, keepdim=True); {a}.mean({d}, keepdim=True); {a}.amax({d}, keepdim=True); {a}.cumsum({d})
    {a}.softmax({d}); {a}.log_softmax({d}); {a}.sort(dim={d}, stable=True)[0]; {a}.logsumexp({d}, keepdim=True)
    F.layer_norm({a}, {a}.shape[-1:]); F.group_norm({a}, 1); {a}.var({d}, correction=0, keepdim=True)
    {a}.mT; {a}[:, 1:]; {a}[..., ::2]; {a}[:, :1].expand_as({b}); {a}.flip({d}); {a}.roll(1, {d}); {a}.chunk(2, {d})[-1]
    {a}.reshape(len({a}), -1, {a}.size(1)); t.cat([{a}, {b}], {d}); {a}[:, [0, -1, 0]]; {a}.tril(); F.pad({a}, (1, 2))
    {a} @ {b}.mT; {a}.mT @ {b}; F.linear({a}, w[:{n}, :{a}.size(2)], w[0, :{n}])
    F.conv1d({a}, w[:{n}, :3 * {a}.size(1)].reshape({n}, -1, 3), w[1, :{n}], padding=2, dilation=2)
    F.conv2d({a}[:, None], w[:2, :9].reshape(2, 1, 3, 3), padding=1).relu().flatten(1, 2)
    F.max_pool1d({a}, 2, 1); F.avg_pool1d({a}, 2, ceil_mode=True); F.interpolate({a}, {n}, mode='linear')
    F.scaled_dot_product_attention({a}, {b}, {b}, is_causal=True)
    {a}.add_({b}); {a}.mul_({k}); {a}.copy_({b}); {a}[:, :1].zero_(); {a}[..., 1:].sub_({b}[..., :1]); {a}.tanh_()
    {a}.mT.clamp_(min=-1); {a}.masked_fill_({b} > 1, {k})
    {a}.index_add_({d}, t.tensor([0, 0]), {b}.narrow({d}, 0, 2).clone())
"""
ACROSS_SAMPLES = """
    {a}.transpose(0, {d}); {a} - {a}.mean(0); {a} * {b}.mean(); {a}[1:]; {a}.softmax(0); t.cat([{a}, {b}])
    F.batch_norm({a}, None, None, training=True); {a}[0].add_({b}[-1]).expand(2, -1, -1)
"""
RANDOM = "F.dropout({a}, 0.3); {a} + t.randn_like({a})"
LARGEST = 20_000


def _forms(text):
    return [form.strip() for line in text.strip().splitlines() for form in line.split(";")]


@dataclass
class Program:
    seed: int
    inputs: list
    """Three batches, and then the weights."""
    lines: list
    special: bool
    samplewise: bool
    random: bool

    def __str__(self):
        return "\n".join([f"seed {self.seed}, inputs of {self.inputs[0].shape}", *self.lines])

    def tensors(self, t, dtype="float32"):
        return [t.tensor(x.astype(dtype), requires_grad=True) for x in self.inputs]

    def function(self, t):
        """It returns every value that is alive at the end, bar those that only the compiler should drop."""
        kept = ", ".join(f"v{at}" for at in range(len(self.lines)) if at % 3 == 0 or at == len(self.lines) - 1)
        names = {"t": t, "F": t.nn.functional}
        exec("\n    ".join(["def run(x0, x1, x2, w):", *self.lines, f"return [{kept}]"]), names)
        return names["run"]


def generate(seed):
    draw, rng = random.Random(seed), np.random.default_rng(seed)
    special, samplewise, is_random = draw.random() < 0.5, draw.random() < 0.5, draw.random() < 0.2
    shape = draw.randint(2, 4), draw.choice([2, 3, 5, 17]), draw.choice([2, 5, 16, 19, 35])
    inputs = [rng.integers(-(2**21), 2**21, size) / 2**20 for size in (shape, shape, shape, (40, 120))]
    for x in inputs[:3] if special else ():
        x.flat[rng.integers(0, x.size, 3)] = rng.choice(SPECIAL, 3)
    forms = (
        _forms(SAMPLEWISE) + ([] if samplewise else _forms(ACROSS_SAMPLES)) + (_forms(RANDOM) * 2 if is_random else [])
    )
    program = Program(seed, inputs, [f"v{at} = x{at} * 1" for at in range(3)], special, samplewise, is_random)

    # A line is kept if it runs, which saves stating every operator's shape rule again.
    names = dict(zip(("x0", "x1", "x2", "w"), program.tensors(ef), strict=True), t=ef, F=ef.nn.functional)
    exec("\n".join(program.lines), names)
    length = draw.randint(6, 18)
    while (count := len(program.lines)) < length:
        a, b, c = (f"v{max(draw.randrange(count), draw.randrange(count))}" for _ in range(3))
        numbers = {"d": draw.choice([1, 2, -1]), "k": draw.choice([0.5, -1.5, 3]), "n": draw.choice([1, 3, 18, 33])}
        line = f"v{count} = " + draw.choice(forms).format(a=a, b=b, c=c, **numbers)
        try:
            exec(line, names)
        except (RuntimeError, IndexError, ValueError):
            continue
        if 0 < names[f"v{count}"].numel() <= LARGEST:
            program.lines.append(line)
    return program
