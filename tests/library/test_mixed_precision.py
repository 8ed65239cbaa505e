import pytest

import evenflame as ef
from evenflame.utils.checkpoint import checkpoint


def dtypes_under_autocast(t):
    F, x = t.nn.functional, t.ones(2, 2, 2, 2)
    with t.autocast("cpu"):
        low = x @ x
        results = [low, F.linear(low, x[0, 0]), F.conv2d(x, x), F.scaled_dot_product_attention(x, x, x), low + x]
        results += [low.relu(), F.mse_loss(low, low), F.cross_entropy(low, x), x.double() @ x.double(), x.softmax(0)]
        with t.autocast("cpu", enabled=False):
            results.append(x @ x)
    return [str(y.dtype) for y in (*results, x @ x)]


@pytest.mark.peers
def test_autocast_chooses_pytorchs_dtypes(torch):
    assert dtypes_under_autocast(ef) == dtypes_under_autocast(torch)


@pytest.mark.parametrize("wrap", [lambda f: f, ef.compile, lambda f: lambda x: checkpoint(f, x)])
def test_autocast_is_the_casts_written_out(wrap):
    ef.manual_seed(0)
    layer, x = ef.nn.Linear(5, 3), ef.randn(4, 5)
    expected = ef.nn.functional.linear(x.bfloat16(), layer.weight.bfloat16(), layer.bias.bfloat16())
    (gradient,) = ef.autograd.grad(expected.sum(), layer.weight)
    run = wrap(layer)
    for _ in range(4):
        assert run(x).dtype is ef.float32
    with ef.autocast("cpu"):
        result = run(x)
    result.sum().backward()
    ef.testing.assert_close((result, layer.weight.grad), (expected, gradient), rtol=0, atol=0)


@pytest.mark.parametrize("cache_enabled", [None, False])
def test_a_weight_is_converted_again_only_after_it_changes(cache_enabled):
    layer, x = ef.nn.Linear(5, 3, bias=False), ef.randn(4, 5, dtype=ef.bfloat16, requires_grad=True)
    for _ in range(2):
        saved = []
        hooks = ef.autograd.graph.saved_tensors_hooks(lambda x, saved=saved: saved.append(x) or x, lambda x: x)
        with hooks, ef.autocast("cpu", cache_enabled=cache_enabled):
            results = [layer(x) for _ in range(4)]
        assert len({x.data_ptr() for x in saved if x.numel() == 15}) == (2 if cache_enabled is None else 4)
        expected = ef.nn.functional.linear(x, layer.weight.bfloat16())
        found, wanted = ((y, *ef.autograd.grad(y.sum(), (x, layer.weight))) for y in (results[-1], expected))
        ef.testing.assert_close(found, wanted, rtol=0, atol=0)
        layer.weight.data += 1


@pytest.mark.parametrize("kind", [ef.nn.Conv1d, ef.nn.ConvTranspose1d])
def test_convolutional_layers_are_cast(kind):
    layer, x = kind(2, 2, 2, dilation=2), ef.randn(1, 2, 5)
    with ef.autocast("cpu"):
        results = layer(x), layer(x.bfloat16())
    ef.testing.assert_close(results, (layer.bfloat16()(x.bfloat16()),) * 2, rtol=0, atol=0)


@pytest.mark.parametrize("kind", [ef.nn.LSTM, ef.nn.GRU, ef.nn.LSTMCell])
def test_recurrent_layers_take_what_a_cast_layer_gives(kind):
    layer, x = kind(3, 2), ef.randn(4, 3).bfloat16()
    with ef.autocast("cpu"):
        result = layer(x)
    ef.testing.assert_close(result, layer(x.float()), rtol=0, atol=0)


def test_attention_casts_its_added_key_and_its_weights():
    layer, x = ef.nn.MultiheadAttention(2, 1, add_bias_kv=True), ef.randn(3, 2)
    with ef.autocast("cpu"):
        results = layer(x, x, x)
    ef.testing.assert_close(results, tuple(y.bfloat16() for y in layer(x, x, x)), rtol=0.05, atol=0.05)


def test_settings_for_a_gpu_turn_themselves_off():
    with pytest.warns(UserWarning, match="disabled"):
        assert not ef.cuda.amp.GradScaler().is_enabled()
    with pytest.warns(UserWarning, match="off"), ef.autocast("cuda"):
        assert (ef.ones(1, 1) @ ef.ones(1, 1)).dtype is ef.float32


def test_the_scaler_skips_overflows_and_adjusts_its_scale():
    weight, history = ef.zeros(1, requires_grad=True), []
    optimizer, scaler = ef.optim.SGD([weight], lr=1), ef.GradScaler("cpu", init_scale=8, growth_interval=2)
    for slope in (1, ef.inf, 2, 3):
        optimizer.zero_grad()
        scaler.scale(weight * slope).backward()
        scaler.step(optimizer)
        scaler.update()
        history.append((weight.item(), scaler.get_scale()))
    assert history == [(-1, 8), (-1, 4), (-3, 4), (-6, 8)]
    (resumed := ef.GradScaler("cpu")).load_state_dict(scaler.state_dict())
    assert (resumed.get_scale(), resumed.get_growth_interval()) == (8, 2)
