"""Whole models run eagerly, for inference and for training."""

import itertools
from functools import partial

from benchmarks.calls import classification_loss, inference, training_step
from benchmarks.models import sequences, vision
from benchmarks.models.gpt import gpt
from benchmarks.workload import Workload

INFERRED = [
    ("ResNet-18", vision.resnet18, (1, 3, 224, 224)),
    ("ResNet-50", vision.resnet50, (1, 3, 224, 224)),
    ("MobileNetV2", vision.mobilenet_v2, (1, 3, 224, 224)),
    ("DeepLab head", vision.deeplab_head, (1, 512, 33, 33)),
    ("6-layer encoder", sequences.encoder, (1, 128, 384)),
    ("2-layer LSTM", sequences.lstm, (1, 64, 256)),
    ("MLP", sequences.perceptron, (100, 784)),
]
TRAINED = [
    ("ResNet-18", vision.resnet18, (16, 3, 64, 64)),
    ("MobileNetV2", vision.mobilenet_v2, (16, 3, 64, 64)),
    ("6-layer encoder", sequences.encoder, (8, 128, 384)),
    ("2-layer LSTM", sequences.lstm, (16, 64, 256)),
]
CLASSES = 256  # No model has fewer outputs.


def infer(t, build, shape):
    return inference(t, build(t), t.randn(*shape))


def train(t, build, shape):
    # An image has one label, and a sequence one for each position.
    model, x, labels = build(t), t.randn(*shape), t.randint(CLASSES, shape[: 1 if len(shape) == 4 else 2])
    optimizer = t.optim.SGD(model.parameters(), lr=0.001, momentum=0.9)
    return training_step(optimizer, lambda: classification_loss(t, model, x, labels))


def train_perceptron(t, batch, widths):
    model = sequences.perceptron(t, widths)
    # Fresh labels each step: once a batch is learnt by heart, both sides spend their time on denormal gradients.
    x, labels = t.randn(batch, widths[0]), itertools.cycle(t.randint(widths[-1], (64, batch)).unbind())
    optimizer = t.optim.Adam(model.parameters())
    return training_step(optimizer, lambda: t.nn.functional.cross_entropy(model(x), next(labels)))


def train_gpt(t, batch=16, length=128):
    model, text = gpt(t, context=length), t.randint(256, (batch, length + 1))
    optimizer = t.optim.AdamW(model.parameters(), lr=1e-4)
    return training_step(optimizer, lambda: classification_loss(t, model, text[:, :-1], text[:, 1:]))


def _sizes(shape, separator="x"):
    return separator.join(map(str, shape))


WORKLOADS = [
    *(
        Workload(
            f"eager {name} inference, {_sizes(shape)}",
            partial(infer, build=build, shape=shape),
            target=1.15,
            has_images=len(shape) == 4,
        )
        for name, build, shape in INFERRED
    ),
    *(
        Workload(
            f"eager {name} training step, {_sizes(shape)}",
            partial(train, build=build, shape=shape),
            memory=True,
            has_images=len(shape) == 4,
        )
        for name, build, shape in TRAINED
    ),
    *(
        Workload(
            f"eager MLP {_sizes(widths, '-')} training step, batch {batch}",
            partial(train_perceptron, batch=batch, widths=widths),
            memory=True,
        )
        for batch, widths in [(256, (784, 1024, 1024, 10)), (32, (64, 128, 10))]
    ),
    Workload("eager GPT training step, 4 layers of 256, 16x128 tokens", train_gpt, target=1.2, memory=True),
]
