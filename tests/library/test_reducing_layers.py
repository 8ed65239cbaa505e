"""The layers for normalisation, pooling, embeddings and losses. The operator table covers their arithmetic."""

import numpy as np
import pytest

import evenflame as ef
from evenflame import nn
from tests.compare import assert_matches
from tests.table.case import Case, floats, given, integers, uniform, weights_like


def layer(name, *inputs, arguments=(), **options):
    """A case whose `run` makes the layer. Options differ from their defaults, so that a dropped one shows."""

    def make(t):
        settings = {key: t.tensor(value) if isinstance(value, list) else value for key, value in options.items()}
        return getattr(t.nn, name)(*arguments, **settings)

    return Case(name, make, *inputs)


IMAGES, SCORES, CHANCES = floats(2, 4, 7, 6), floats(4, 3), uniform(0.1, 0.9, 4, 3)
LABELS, SIGNS, WEIGHTS = given([0, 2, 1, 2], "int64"), given([1.0, -1.0, -1.0, 1.0]).fixed(), [0.5, 1.0, 3.0]
LAYERS = [
    layer("BatchNorm1d", SCORES, arguments=(3,), momentum=None, eps=0.1),
    layer("BatchNorm2d", IMAGES, arguments=(4,), momentum=0.3, bias=False),
    layer("BatchNorm3d", floats(2, 2, 2, 3, 2), arguments=(2,), track_running_stats=False),
    layer("InstanceNorm2d", IMAGES, arguments=(4,), affine=True, track_running_stats=True),
    layer("InstanceNorm1d", SCORES, arguments=(4,)),
    layer("LayerNorm", IMAGES, arguments=((7, 6),), eps=0.1, bias=False),
    layer("RMSNorm", IMAGES, arguments=(6,), eps=0.1),
    layer("GroupNorm", IMAGES, arguments=(2, 4), eps=0.1),
    layer("LocalResponseNorm", IMAGES, arguments=(3, 0.5, 0.6, 2.0)),
    layer("Softmin", SCORES, dim=0),
    layer("LogSoftmax", SCORES, dim=0),
    layer("Softmax2d", IMAGES),
    layer("MaxPool2d", IMAGES, arguments=(3, 2, 1, 2, True, True)),
    layer("MaxUnpool1d", floats(1, 1, 2), given([[[1, 2]]], "int64"), arguments=(3, 2, 1)),
    layer("AvgPool1d", SCORES, arguments=(2, 2, 1)),
    layer("AvgPool2d", IMAGES, arguments=(3, 2, 1, True, False, 5)),
    layer("LPPool2d", IMAGES, arguments=(2, 3, 2, True)),
    layer("AdaptiveMaxPool2d", IMAGES, arguments=((3, None), True)),
    layer("AdaptiveAvgPool3d", IMAGES, arguments=(2,)),
    layer("Upsample", IMAGES, scale_factor=1.6, mode="bicubic", recompute_scale_factor=True),
    layer("UpsamplingBilinear2d", IMAGES, size=(3, 9)),
    layer("Embedding", LABELS, arguments=(3, 5), padding_idx=-2, max_norm=1.0, scale_grad_by_freq=True),
    layer("EmbeddingBag", LABELS, given([0, 1, 4], "int64"), arguments=(3, 5), mode="sum", include_last_offset=True),
    layer("CosineSimilarity", SCORES, SCORES, dim=0),
    layer("PairwiseDistance", SCORES, SCORES, p=3, keepdim=True),
    layer("AdaptiveLogSoftmaxWithLoss", floats(9, 8), integers(0, 7, 9), arguments=(8, 7, (2, 5), 2.0, True)),
    layer("L1Loss", SCORES, SCORES, reduction="sum"),
    layer("MSELoss", SCORES, SCORES, reduction="none"),
    layer("SmoothL1Loss", SCORES, SCORES, beta=0.5),
    layer("HuberLoss", SCORES, SCORES, delta=0.5),
    layer("NLLLoss", SCORES, LABELS, weight=WEIGHTS, ignore_index=1),
    layer("CrossEntropyLoss", SCORES, LABELS, weight=WEIGHTS, ignore_index=1, label_smoothing=0.1),
    layer("BCELoss", CHANCES, CHANCES, weight=WEIGHTS),
    layer("BCEWithLogitsLoss", SCORES, CHANCES, weight=WEIGHTS, pos_weight=WEIGHTS[::-1]),
    layer("KLDivLoss", SCORES, SCORES, reduction="batchmean", log_target=True),
    layer("PoissonNLLLoss", CHANCES, uniform(0, 4, 4, 3), log_input=False, full=True, eps=0.1),
    layer("GaussianNLLLoss", SCORES, SCORES, CHANCES, full=True, eps=0.5),
    layer("SoftMarginLoss", floats(4), SIGNS),
    layer("MultiLabelSoftMarginLoss", SCORES, CHANCES, weight=WEIGHTS),
    layer("MultiMarginLoss", SCORES, LABELS, p=2, margin=0.5, weight=WEIGHTS),
    layer("MultiLabelMarginLoss", SCORES, integers(-1, 3, 4, 3)),
    layer("HingeEmbeddingLoss", floats(4), SIGNS, margin=3.0),
    layer("MarginRankingLoss", floats(4), floats(4), SIGNS, margin=3.0),
    layer("CosineEmbeddingLoss", SCORES, SCORES, SIGNS, margin=-0.9),
    layer("TripletMarginLoss", SCORES, SCORES, SCORES, margin=3.0, p=1, swap=True),
    layer("TripletMarginWithDistanceLoss", SCORES, SCORES, SCORES, distance_function=lambda x, y: (x * y).sum(1)),
]


def train_twice_then_evaluate(case, t):
    module, inputs = case.run(t), case.tensors(t)
    with t.no_grad():
        for seed, parameter in enumerate(module.parameters()):
            parameter.copy_(t.tensor(floats(*parameter.shape).draw(np.random.default_rng(seed))))
    results = []
    for training in (True, True, False):
        outputs = module.train(training)(*inputs)
        results += outputs if isinstance(outputs, tuple) else [outputs]
    sum((x * weights_like(t, x, 0)).sum() for x in results if x.requires_grad).backward()
    gradients = [x.grad for x in (*inputs, *module.parameters()) if x.requires_grad]
    return module, [*results, *gradients, *module.state_dict().values()]


@pytest.mark.peers
@pytest.mark.parametrize("case", LAYERS, ids=repr)
def test_layer_matches_pytorch(case, torch):
    (ours, actual), (theirs, expected) = (train_twice_then_evaluate(case, t) for t in (ef, torch))
    assert (repr(ours), list(ours.state_dict())) == (repr(theirs), list(theirs.state_dict()))
    for found, wanted in zip(actual, expected, strict=True):
        assert_matches(found, wanted, 1e-4)


def test_batch_norm_without_momentum_keeps_a_plain_average():
    norm = nn.BatchNorm1d(1, momentum=None)
    for batch in ([0.0, 2.0], [3.0, 7.0]):
        norm(ef.tensor(batch)[:, None])
    assert [x.item() for x in norm.buffers()] == [3, 5, 2]
    assert norm.eval()(ef.tensor([[8.0]])).item() == pytest.approx(5 / np.sqrt(5 + 1e-5))
    assert norm.num_batches_tracked == 2


def test_batch_norm_loads_weights_from_before_it_counted_batches():
    state = {name: x + 2 for name, x in nn.BatchNorm2d(3).state_dict().items() if name != "num_batches_tracked"}
    norm = nn.BatchNorm2d(3)
    norm.load_state_dict(state)
    assert (norm.running_var.tolist(), norm.num_batches_tracked) == ([3, 3, 3], 0)


def test_embedding_options_shape_the_gradient():
    table = nn.Embedding(4, 1, padding_idx=0, scale_grad_by_freq=True)
    table(ef.tensor([0, 1, 1, 2])).backward(ef.tensor([[1.0], [2.0], [4.0], [8.0]]))
    assert (table.weight[0].item(), table.weight.grad.flatten().tolist()) == (0, [0, 3, 8, 0])


def test_max_norm_shortens_only_the_rows_that_are_used():
    table = nn.Embedding.from_pretrained(ef.tensor([[3.0, 4.0], [0.3, 0.4], [6.0, 8.0]]), max_norm=1)
    table(ef.tensor([0, 1, 0]))
    assert_matches(table.weight, [[0.6, 0.8], [0.3, 0.4], [6, 8]])


def test_adaptive_softmax_is_a_distribution_that_its_loss_agrees_with():
    softmax, x, target = nn.AdaptiveLogSoftmaxWithLoss(16, 7, [2, 5]), ef.randn(7, 16), ef.arange(7)
    assert_matches(softmax.log_prob(x).exp().sum(1), np.ones(7))
    assert_matches(softmax(x, target).loss, nn.NLLLoss()(softmax.log_prob(x), target))
