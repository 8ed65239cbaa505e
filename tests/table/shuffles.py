from tests.table.case import Case, floats

CASES = [
    Case(
        "pixel_shuffle-batched",
        lambda t, x: t.pixel_shuffle(x, 2),
        floats(3, 8, 2, 3),
        reference=lambda x: x.reshape(3, 2, 2, 2, 2, 3).transpose(0, 1, 4, 2, 5, 3).reshape(3, 2, 4, 6),
        batch=1,
    ),
    Case(
        "pixel_unshuffle-unbatched",
        lambda t, x: t.pixel_unshuffle(x, 3),
        floats(2, 3, 6),
        reference=lambda x: x.reshape(2, 1, 3, 2, 3).transpose(0, 2, 4, 1, 3).reshape(18, 1, 2),
    ),
    Case(
        "channel_shuffle-uneven",
        lambda t, x: t.channel_shuffle(x, 2),
        floats(3, 6, 2),
        reference=lambda x: x[:, [0, 3, 1, 4, 2, 5]],
        batch=1,
    ),
]
