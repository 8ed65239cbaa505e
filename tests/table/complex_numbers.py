"""Complex rows take real inputs and give real outputs, so that every test of the table applies to them."""

import numpy as np

from tests.table.case import Case, floats, integers, mask


def as_pairs(z):
    return np.stack([z.real, z.imag], -1) if np.iscomplexobj(z) else z


def complex_case(name, run, *shapes, others=(), reference=None, **options):
    """`run` and `reference` get a complex tensor for each of `shapes`, and then the `others`."""
    count = len(shapes)

    def on_pairs(t, *inputs):
        made = (t.view_as_complex(x.clone(memory_format=t.contiguous_format)) for x in inputs[:count])
        result = run(t, *made, *inputs[count:])
        return t.view_as_real(result.resolve_conj()) if result.is_complex() else result

    def on_arrays(*inputs):
        return as_pairs(reference(*(x[..., 0] + 1j * x[..., 1] for x in inputs[:count]), *inputs[count:]))

    inputs = [floats(*shape, 2) for shape in shapes]
    return Case(name, on_pairs, *inputs, *others, reference=reference and on_arrays, **options)


def of_one(name, **options):
    return complex_case(
        f"{name}-complex", lambda t, z: getattr(t, name)(z), (3, 5), reference=getattr(np, name), batch=1, **options
    )


def written_through_views(t, z, w):
    z = z * 2
    row = z[1]
    z.imag.mul_(w.real)
    z[0] = w[2]
    row *= w[0]
    t.view_as_real(z)[2, :, 0] = 1
    return z + row


def rotated(t, x, angles):
    turns = t.polar(t.ones_like(angles), angles)
    pairs = t.view_as_complex(x.reshape(2, 5, 3, -1, 2).clone(memory_format=t.contiguous_format))
    return t.view_as_real(pairs * turns.view(1, 5, 1, 4)).flatten(3)


def arithmetic(z, w, x):
    return (z * w - 2j) / (w + x) + (1 - 0.5j) / z - x * z**3 + z / 3


CASES = [
    *map(of_one, ["abs", "angle", "conj", "exp", "log", "sqrt", "sin", "cosh", "reciprocal", "real", "imag"]),
    complex_case(
        "div-complex", lambda t, *xs: arithmetic(*xs), (3, 5), (5,), others=[floats(3, 1)], reference=arithmetic
    ),
    complex_case("pow-complex", lambda t, z, w: z**w + 2**w + z**-1.5, (4,), (4,)),
    complex_case("sgn-complex", lambda t, z: z.sgn(), (4,), reference=lambda z: z / abs(z)),
    complex_case("sum-complex", lambda t, z: z.sum(1) + z.mean() + z.cumsum(1)[:, 2], (3, 40)),
    complex_case("norm-complex", lambda t, z: z.norm(dim=1), (3, 9), reference=lambda z: np.linalg.norm(z, axis=1)),
    complex_case("matmul-complex", lambda t, z, w: z @ w.mH, (2, 3, 5), (4, 5), reference=lambda z, w: z @ w.conj().T),
    complex_case("einsum-complex", lambda t, z, w: t.einsum("bix,iox->box", z, w), (2, 3, 4), (3, 2, 4), batch=1),
    complex_case("addmm-complex", lambda t, *zs: t.addmm(*zs, beta=0.5, alpha=1.5j), (4,), (3, 2), (2, 4)),
    complex_case("vdot-complex", lambda t, z, w: t.vdot(z, w), (7,), (7,), reference=np.vdot),
    complex_case(
        "cat-complex", lambda t, z, x: t.cat([z.flip(0), x, z.T], 1).roll(1, 1), (3, 3), others=[floats(3, 2)]
    ),
    complex_case("index-complex", lambda t, z, at: z[at, 1:], (4, 3), others=[integers(0, 4, 6)]),
    complex_case("where-complex", lambda t, z, m: t.where(m, z, 1j).masked_fill(~m[0], 2), (3, 4), others=[mask(3, 4)]),
    complex_case("copy_-complex_views", written_through_views, (3, 4), (3, 4)),
    Case("polar-rotary_embedding", rotated, floats(2, 5, 3, 8), floats(5, 4)),
]
