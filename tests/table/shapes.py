"""Views, copies, joins and factories."""

import numpy as np

from tests.table.case import AWKWARD, Case, floats, given, integers, mask


def written_through_views(t, x, y):
    z = x.contiguous() * 1
    z[1:, ::2] *= y[1:, ::2]
    z.t()[0].add_(y[:, 1])
    z.view(-1)[3:6].sin_()
    return z


def assigned(t, x, y):
    z = x.clone()
    z[0], z[1:, 2], z[..., -1:] = y[1], 0.5, y[:, :1]
    return z


def shifted_onto_itself(t, x):
    z = x.clone()
    z[1:] += z[:-1].clone()
    return z


CASES = [
    Case(
        "view-inferred_size",
        lambda t, x: x.contiguous().view(-1, 6),
        floats(2, 3, 4),
        reference=lambda x: x.reshape(-1, 6),
    ),
    Case(
        "reshape-copies",
        lambda t, x: x.transpose(0, 2).reshape(6, 4),
        floats(2, 3, 4),
        reference=lambda x: x.swapaxes(0, 2).reshape(6, 4),
    ),
    Case("reshape-empty", lambda t, x: x.reshape(3, 0, 2), floats(0, 6), reference=lambda x: x.reshape(3, 0, 2)),
    Case(
        "flatten-middle",
        lambda t, x: x.flatten(1, 2),
        floats(2, 3, 4, 5),
        reference=lambda x: x.reshape(2, 12, 5),
        batch=1,
    ),
    Case("flatten-0d", lambda t, x: x.flatten(), floats(), reference=np.ravel),
    Case("unflatten", lambda t, x: x.unflatten(-1, (2, -1)), floats(3, 8), reference=lambda x: x.reshape(3, 2, 4)),
    Case(
        "squeeze-some",
        lambda t, x: x.squeeze((0, 1)).unsqueeze(-1),
        floats(1, 3, 1),
        reference=lambda x: x[0, :, :, None],
    ),
    Case("permute", lambda t, x: x.permute(2, 0, 1), floats(2, 3, 4), reference=lambda x: x.transpose(2, 0, 1)),
    Case(
        "movedim-several",
        lambda t, x: x.movedim((0, 1), (2, 0)),
        floats(2, 3, 4),
        reference=lambda x: np.moveaxis(x, (0, 1), (2, 0)),
    ),
    Case(
        "contiguous-transposes_in_tiles",
        lambda t, x: x.mT.contiguous(),
        floats(2, 37, 53),
        reference=lambda x: x.swapaxes(1, 2),
        batch=1,
    ),
    Case(
        "contiguous-channels_last",
        lambda t, x: x.contiguous(memory_format=t.channels_last),
        floats(2, 19, 5, 7),
        reference=lambda x: x,
    ),
    Case("expand", lambda t, x: x.expand(2, -1, 4), floats(3, 1), reference=lambda x: np.broadcast_to(x, (2, 3, 4))),
    Case("narrow-negative_start", lambda t, x: x.narrow(1, -3, 2), floats(3, 5), reference=lambda x: x[:, 2:4]),
    Case(
        "diagonal-offset", lambda t, x: x.diagonal(-1, 0, 2), floats(4, 2, 5), reference=lambda x: x.diagonal(-1, 0, 2)
    ),
    Case(
        "unfold-overlapping",
        lambda t, x: x.unfold(1, 3, 2),
        floats(2, 8),
        reference=lambda x: np.stack([x[:, 0:3], x[:, 2:5], x[:, 4:7]], 1),
    ),
    Case(
        "as_strided-overlapping",
        lambda t, x: x.contiguous().clone().as_strided((3, 3), (1, 2), 1),
        floats(9),
        reference=lambda x: x[1 + np.arange(3)[:, None] + 2 * np.arange(3)],
    ),
    Case("split-ragged", lambda t, x: x.split(3, 1), floats(2, 7), reference=lambda x: np.split(x, [3, 6], 1)),
    Case("chunk-one_piece_unused", lambda t, x: x.chunk(3)[1], floats(7, 2), reference=lambda x: x[3:6]),
    Case("tensor_split", lambda t, x: x.tensor_split(3, 1), floats(2, 8), reference=lambda x: np.array_split(x, 3, 1)),
    Case("unbind", lambda t, x: x.unbind(1), floats(2, 3), reference=lambda x: list(x.T)),
    Case(
        "cat-with_an_empty_part",
        lambda t, *xs: t.cat(xs, 1),
        floats(2, 3),
        floats(2, 0),
        floats(2, 19),
        reference=lambda *xs: np.concatenate(xs, 1),
        batch=3,
    ),
    Case(
        "cat-promotes", lambda t, *xs: t.cat(xs), floats(2), integers(0, 9, 3), reference=lambda *xs: np.concatenate(xs)
    ),
    Case(
        "stack-last", lambda t, *xs: t.stack(xs, -1), floats(2, 3), floats(2, 3), reference=lambda *xs: np.stack(xs, -1)
    ),
    Case("repeat", lambda t, x: x.repeat(2, 1, 3), floats(2, 3), reference=lambda x: np.tile(x, (2, 1, 3))),
    Case("flip", lambda t, x: x.flip(0, 2), floats(2, 3, 21), reference=lambda x: x[::-1, :, ::-1]),
    Case("roll", lambda t, x: x.roll((1, -7), (0, 1)), floats(3, 5), reference=lambda x: np.roll(x, (1, -7), (0, 1))),
    Case(
        "tril-and_triu",
        lambda t, x: (x.tril(1), x.triu(-1)),
        floats(2, 4, 5),
        reference=lambda x: (np.tril(x, 1), np.triu(x, -1)),
        batch=1,
    ),
    Case(
        "getitem-basic", lambda t, x: x[1, ..., None, 1::2], floats(2, 3, 7), reference=lambda x: x[1, ..., None, 1::2]
    ),
    Case(
        "getitem-repeated_and_negative",
        lambda t, x, i: x[i],
        floats(4, 3),
        integers(-4, 4, 2, 5),
        reference=lambda x, i: x[i],
    ),
    Case(
        "getitem-indices_apart",
        lambda t, x, i, j: x[i, :, j],
        floats(4, 3, 5),
        integers(0, 4, 2, 1),
        integers(-5, 5, 6),
        reference=lambda x, i, j: x[i, :, j],
    ),
    Case(
        "getitem-indices_together",
        lambda t, x, i: x[:, i, [0, 2, 2]],
        floats(4, 3, 5),
        integers(0, 3, 3),
        reference=lambda x, i: x[:, i, [0, 2, 2]],
    ),
    Case(
        "getitem-mask", lambda t, x, m: x[:, m], floats(2, 3, 4), mask(3, 4), reference=lambda x, m: x[:, m], meta=False
    ),
    Case("setitem-basic", assigned, floats(3, 4), floats(3, 4)),
    Case("setitem-through_views", written_through_views, floats(3, 4), floats(3, 4)),
    Case("setitem-shifted", shifted_onto_itself, floats(9), reference=lambda x: x + np.append(0, x[:-1])),
    Case("nonzero", lambda t, m: m.nonzero(), mask(3, 4), reference=np.argwhere, meta=False),
    Case(
        "to-16_bits",
        lambda t, x: (x.half(), x.bfloat16(), x.half().float()),
        given([*AWKWARD, 65520.0, 6e-8, 1.00390625]),
        grad=0,
    ),
    Case(
        "to-integers",
        lambda t, x: (x.long(), x.to(t.int8), x.bool()),
        floats(21, scale=50),
        reference=lambda x: (np.trunc(x), np.trunc(x), x != 0),
        grad=0,
    ),
    Case(
        "to-integers_out_of_range",
        lambda t, x: (x.long(), x.int(), x.to(t.uint8)),
        given(AWKWARD),
        grad=0,
        like_torch=False,
    ),
    Case(
        "arange",
        lambda t: (t.arange(37), t.arange(1, -2, -0.3)),
        reference=lambda: (np.arange(37), np.arange(1, -2, -0.3)),
    ),
    Case("linspace", lambda t: t.linspace(-1, 2, 23), reference=lambda: np.linspace(-1, 2, 23)),
    Case("eye", lambda t: t.eye(3, 5), reference=lambda: np.eye(3, 5)),
    Case(
        "full-infers_dtype",
        lambda t: (t.full((2,), 3), t.full((), 0.5), t.full((3,), True)),
        reference=lambda: ([3, 3], 0.5, [True] * 3),
    ),
]
