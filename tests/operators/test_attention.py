"""The promise for sequence length: padding, the form of a mask and a key-value cache change no bit."""

import math
import random

import pytest

import evenflame as ef
from evenflame.nn import functional as F
from evenflame.nn.functional import scaled_dot_product_attention as attend
from tests.compare import as_array, assert_matches
from tests.table.attention import attention

LENGTH = 300  # More than one block of keys.


def random_inputs(length, features=24):
    generator = ef.Generator().manual_seed(length)
    return [ef.randn(2, length, features, generator=generator) for _ in range(3)]


def causal(length):
    return ef.ones(length, length, dtype=ef.bool).tril()


def as_bias(mask, hidden):
    return ef.zeros(mask.shape).masked_fill(~mask, hidden)


@pytest.mark.parametrize("hidden", [None, -math.inf, ef.finfo(ef.float32).min])
def test_every_form_of_a_mask_agrees(hidden):
    inputs, mask = random_inputs(LENGTH), causal(LENGTH)
    assert ef.equal(attend(*inputs, mask if hidden is None else as_bias(mask, hidden)), attend(*inputs, is_causal=True))


@pytest.mark.parametrize("filling", [1.0, math.nan])
@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize(("before", "after"), [(0, 45), (7, 0), (261, 300)])
def test_padding_changes_no_bit(before, after, is_causal, filling):
    inputs = random_inputs(LENGTH)
    padded = [F.pad(x, (0, 0, before, after), value=filling) for x in inputs]
    is_real = F.pad(ef.ones(1, LENGTH), (before, after)).bool()
    result = attend(*padded, is_real & causal(is_real.numel()) if is_causal else is_real)
    assert ef.equal(result[:, before : before + LENGTH], attend(*inputs, is_causal=is_causal))


@pytest.mark.parametrize("window", [LENGTH, 270])
@pytest.mark.parametrize("step", [1, 2, 37])
def test_decoding_from_a_cache_equals_the_full_pass(step, window):
    query, key, value = random_inputs(LENGTH)
    mask = causal(LENGTH).triu(1 - window)
    whole = attend(query, key, value, mask)
    for first in (0, 5, 255, LENGTH - step):
        new, stop = slice(first, first + step), first + step
        grown = attend(query[:, new], key[:, :stop], value[:, :stop], mask[new, :stop])
        unwritten = (F.pad(x[:, :stop], (0, 0, 0, LENGTH - stop), value=math.nan) for x in (key, value))
        assert ef.equal(grown, whole[:, new])
        assert ef.equal(attend(query[:, new], *unwritten, mask[new]), whole[:, new])


@pytest.mark.parametrize(("keys", "features"), [(8500, 8), (9, 300), (9, 8500)])
def test_long_sums_agree_with_one_query_at_a_time(keys, features):
    query, key, value = random_inputs(keys, features)
    together = attend(query[:, :5], key, value)
    assert_matches(together, attention(*map(as_array, (query[:, :5], key, value))))
    assert ef.equal(attend(query[:, 4:5], key, value), together[:, 4:])


@pytest.mark.parametrize(("group", "keys", "dtype"), [(3, 4200, ef.float32), (7, 40, ef.bfloat16), (2, 9, ef.float64)])
def test_heads_that_share_their_keys_decode_as_they_do_alone(group, keys, dtype):
    query, key, value = (ef.randn(1, *shape, 24, dtype=dtype) for shape in ((2 * group, 2), (2, keys), (2, keys)))
    mask = ef.arange(keys) % 5 != 0
    value[:, :, 5] = math.nan
    repeated = (x.repeat_interleave(group, 1) for x in (key, value))
    attend = ef.nn.functional.scaled_dot_product_attention
    assert ef.equal(attend(query, key, value, mask, enable_gqa=True), attend(query, *repeated, mask))


@pytest.mark.parametrize(("keys", "dtype"), [(700, ef.bfloat16), (4500, ef.float32)])
def test_threads_that_share_the_keys_of_one_query_keep_its_bits(keys, dtype, threads):
    query, key, value = (ef.randn(3, *shape, 24, dtype=dtype) for shape in ((3, 1), (1, keys), (1, keys)))
    mask = ef.ones(3, 1, 1, keys, dtype=ef.bool)
    mask[0], mask[1, ..., :37], mask[1, ..., 293:600], mask[2, ..., 256:] = False, False, False, False
    value[1, :, 400] = math.nan
    results = []
    for count in (1, 2):
        with threads(count), ef.compiler.profile() as run:
            results.append(ef.nn.functional.scaled_dot_product_attention(query, key, value, mask, enable_gqa=True))
    assert run.events[-1].kernel == "split_attention" and ef.equal(*results)


def test_masked_nan_reaches_no_gradient():
    inputs = [x.requires_grad_() for x in random_inputs(20)]
    padded = [F.pad(x, (0, 0, 0, 9), value=math.nan) for x in inputs[1:]]
    found = ef.autograd.grad(attend(inputs[0], *padded, ef.arange(29) < 20).sum(), inputs)
    assert all(map(ef.equal, found, ef.autograd.grad(attend(*inputs).sum(), inputs)))


def assert_same_with_gradients(fused, plain, inputs):
    for actual, expected in zip(
        *([x, *ef.autograd.grad(x.square().sum(), inputs)] for x in (fused, plain)), strict=True
    ):
        assert_matches(actual, expected)


@pytest.mark.parametrize("seed", range(24))
def test_a_band_of_keys_gives_the_plain_formula_and_its_gradients(seed):
    """Sizes pass a whole tile and a block on every target, and some queries see nothing of a block."""
    draw, generator = random.Random(seed), ef.Generator().manual_seed(seed)
    queries, keys, features, width = (draw.randint(1, most) for most in (600, 600, 140, 140))
    sizes = (queries, features), (keys, features), (keys, width)
    query, key, value = inputs = [ef.randn(2, *size, generator=generator, requires_grad=True) for size in sizes]
    mask = ef.ones(queries, keys, dtype=ef.bool).tril(draw.randint(0, 30)).triu(-draw.randint(0, 900))
    mask[:, 0] |= ~mask.any(1)
    plain = (query @ key.mT * 0.1).masked_fill(~mask, -math.inf).softmax(-1) @ value
    assert_same_with_gradients(attend(*inputs, mask, scale=0.1), plain, inputs)


@pytest.mark.parametrize("queries", [1, LENGTH])
def test_dropout_drops_what_a_dropout_of_the_weights_would(queries):
    query, key, value = inputs = [x.requires_grad_() for x in random_inputs(LENGTH)]
    ef.manual_seed(3)
    fused = attend(query[:, :queries], key, value, dropout_p=0.3, scale=0.2)
    ef.manual_seed(3)
    plain = F.dropout((query[:, :queries] @ key.mT * 0.2).softmax(-1), 0.3) @ value
    assert_same_with_gradients(fused, plain, inputs)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"key": ef.ones(4, 5, 7)}, "features of query"),
        ({"value": ef.ones(4, 6, 8)}, "length of value"),
        ({"value": ef.ones(4, 5, 8).double()}, "one floating-point dtype"),
        ({"query": ef.ones(8)}, "a length and features"),
        ({"attn_mask": ef.ones(5, 5).long()}, "must be bool"),
        ({"attn_mask": ef.ones(2, 4, 5, 5)}, "does not broadcast"),
        ({"dropout_p": 1.5}, "between 0 and 1"),
        ({"key": ef.ones(3, 5, 8), "enable_gqa": True}, "must divide"),
    ],
)
def test_bad_calls_name_their_cause(change, message):
    with pytest.raises(RuntimeError, match=message):
        attend(**(dict.fromkeys(("query", "key", "value"), ef.ones(4, 5, 8)) | change))


@pytest.mark.parametrize("spoilt", ["query", "upstream"])
def test_a_query_that_is_not_finite_spoils_only_the_keys_that_it_sees(spoilt):
    query, key, value, upstream = ef.randn(4, 1, 70, 5).unbind()
    {"query": query, "upstream": upstream}[spoilt][0, 13, 2] = float("nan")
    leaves = [x.clone().requires_grad_() for x in (query, key, value)]
    result = ef.nn.functional.scaled_dot_product_attention(*leaves, is_causal=True)
    for grad in ef.autograd.grad(result, leaves[1:], upstream):
        assert grad[0].isnan().any(1).tolist() == [True] * 14 + [False] * 56
