import numpy as np

from tests.table.case import Case, floats, given, mask


def attention(query, key, value, mask=None, *, is_causal=False, scale=None, enable_gqa=False):
    """The definition, on NumPy arrays."""
    if enable_gqa:
        key, value = (x.repeat(query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    scores = query @ key.swapaxes(-1, -2) * (scale or query.shape[-1] ** -0.5)
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
    if is_causal:
        scores = np.where(np.tri(*scores.shape[-2:], dtype=bool), scores, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True, initial=-1e300))
    return weights / np.maximum(weights.sum(-1, keepdims=True), 1e-300) @ value


def row(label, query, key, value, *masks, dtype=None, grad=2, batch=3, **options):
    def run(t, *tensors):
        return t.nn.functional.scaled_dot_product_attention(*tensors, **options)

    is_random = "dropout_p" in options
    return Case(
        f"scaled_dot_product_attention-{label}",
        run,
        *(floats(*shape, dtype=dtype) for shape in (query, key, value)),
        *masks,
        reference=None if is_random else lambda *arrays: attention(*arrays, **options),
        like_torch=not is_random,
        batch=0 if is_random else batch,
        grad=grad,
    )


SMALL = (2, 3, 7, 5), (2, 3, 9, 5), (2, 3, 9, 6)
SECOND_QUERY_SEES_NOTHING = given((np.arange(7) != 1)[:, None], "bool")

CASES = [
    row("plain", *SMALL, scale=0.3),
    row("causal_blocks", (2, 1, 270, 8), (2, 1, 300, 8), (2, 1, 300, 3), is_causal=True, grad=1),
    row("one_query", (2, 3, 1, 20), (2, 3, 270, 20), (2, 3, 270, 70), grad=1),
    row("boolean_mask", *SMALL, mask(2, 1, 7, 9), batch=4, grad=1),
    row("blind_query", *SMALL, SECOND_QUERY_SEES_NOTHING, grad=1),
    row("learnt_mask", *SMALL, floats(3, 1, 9)),
    row("grouped_queries", (2, 6, 7, 5), (2, 2, 9, 5), (2, 2, 9, 5), floats(6, 7, 9), enable_gqa=True),
    row(
        "grouped_decoding",
        (2, 10, 1, 20),
        (2, 2, 270, 20),
        (2, 2, 270, 70),
        mask(2, 1, 1, 270),
        enable_gqa=True,
        grad=0,
        batch=4,
    ),
    row("shared_keys", (2, 3, 7, 5), (9, 5), (3, 9, 6), is_causal=True, batch=1),
    row("dropout", *SMALL, dropout_p=0.4),
    row("no_keys", (2, 7, 5), (2, 0, 5), (2, 0, 6), grad=1),
    row("no_queries", (2, 0, 5), (2, 9, 5), (2, 9, 6), grad=1),
    row("bfloat16", *SMALL, dtype="bfloat16", grad=0),
]
