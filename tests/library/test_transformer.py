import numpy as np
import pytest

import evenflame as ef
from evenflame import nn
from tests.compare import as_array, assert_matches
from tests.table.attention import attention

RNG = np.random.default_rng(0)
PADDING = np.arange(6) >= np.array([[6], [4], [2]])
FUTURE = ~np.tri(5, 6, dtype=bool)


def floats(*shape):
    return RNG.uniform(-1, 1, shape).astype(np.float32)


def test_multihead_attention_follows_its_formula():
    layer, x = nn.MultiheadAttention(8, 2, batch_first=True), floats(3, 6, 8)
    nn.init.normal_(layer.in_proj_bias)
    weights = {name: as_array(value) for name, value in layer.state_dict().items()}
    projected = x @ weights["in_proj_weight"].T + weights["in_proj_bias"]
    heads = attention(*projected.reshape(3, 6, 3, 2, 4).transpose(2, 0, 3, 1, 4), ~PADDING[:, None, None])
    expected = heads.transpose(0, 2, 1, 3).reshape(3, 6, 8) @ weights["out_proj.weight"].T + weights["out_proj.bias"]
    inputs = [ef.tensor(x)] * 3 + [ef.tensor(PADDING)]
    assert_matches(layer(*inputs)[0], expected)
    assert ef.equal(layer(*inputs)[0], layer(*inputs, need_weights=False)[0])


def test_a_transformer_ignores_padding_and_the_future():
    model = nn.Transformer(8, 2, 2, 2, 16, batch_first=True).eval()
    source, target, padding = ef.tensor(floats(3, 6, 8)), ef.tensor(floats(3, 5, 8)), ef.tensor(PADDING)
    future = model.generate_square_subsequent_mask(5)
    whole = model(source, target, tgt_mask=future, src_key_padding_mask=padding, memory_key_padding_mask=padding)
    assert ef.equal(model(source[1, :4], target[1, :2], tgt_mask=future[:2, :2]), whole[1, :2])


def test_bad_arguments_name_their_cause():
    layer, x = nn.MultiheadAttention(8, 2), ef.ones(5, 3, 8)
    with pytest.raises(AssertionError, match="divisible"):
        nn.MultiheadAttention(8, 3)
    with pytest.raises(AssertionError, match="expected 8 features"):
        layer(x[..., :4], x, x)
    with pytest.raises(AssertionError, match=r"key_padding_mask has shape \(5, 3\)"):
        layer(x, x, x, ef.ones(5, 3))
    with pytest.raises(RuntimeError, match="needs attn_mask"):
        layer(x, x, x, is_causal=True)


SEQUENCES = floats(5, 3, 8), floats(6, 3, 8), floats(6, 3, 8)
MASKS = {"attn_mask": FUTURE, "key_padding_mask": PADDING}
LAYERS = {
    "masks": (lambda nn: nn.MultiheadAttention(8, 2), SEQUENCES, MASKS),
    "mask_for_each_head": (
        lambda nn: nn.MultiheadAttention(8, 2, bias=False),
        SEQUENCES,
        {"attn_mask": floats(6, 5, 6), "key_padding_mask": floats(3, 6), "average_attn_weights": False},
    ),
    "added_keys": (lambda nn: nn.MultiheadAttention(8, 2, add_bias_kv=True, add_zero_attn=True), SEQUENCES, MASKS),
    "unbatched_other_widths": (
        lambda nn: nn.MultiheadAttention(8, 4, kdim=3, vdim=7),
        (floats(5, 8), floats(6, 3), floats(6, 7)),
        {"key_padding_mask": PADDING[1]},
    ),
    "encoder_layer": (
        lambda nn: nn.TransformerEncoderLayer(8, 2, 16, 0.0, "gelu", norm_first=True),
        SEQUENCES[1:2],
        {"src_key_padding_mask": PADDING},
    ),
    "transformer": (
        lambda nn: nn.Transformer(8, 2, 2, 2, 16, 0.0, batch_first=True),
        (floats(3, 6, 8), floats(3, 5, 8)),
        {"tgt_mask": FUTURE[:, :5], "tgt_is_causal": True, "memory_mask": FUTURE, "memory_key_padding_mask": PADDING},
    ),
}


@pytest.mark.peers
@pytest.mark.parametrize(("build", "inputs", "options"), LAYERS.values(), ids=LAYERS)
def test_layers_match_pytorch_with_its_weights(build, inputs, options, torch):
    def results(t, layer):
        keywords = {name: t.tensor(x) if isinstance(x, np.ndarray) else x for name, x in options.items()}
        found = layer(*map(t.tensor, inputs), **keywords)
        outputs = found if isinstance(found, tuple) else (found,)
        gradients = t.autograd.grad(sum(x.sin().sum() for x in outputs), list(layer.parameters()))
        return [*outputs, t.cat([x.flatten() for x in gradients])]

    torch.manual_seed(0)
    ours, theirs = build(nn), build(torch.nn)
    assert repr(ours) == repr(theirs)
    ours.load_state_dict({name: ef.tensor(x.numpy()) for name, x in theirs.state_dict().items()})
    for actual, expected in zip(results(ef, ours), results(torch, theirs), strict=True):
        assert_matches(actual, expected)
