"""Train a small convolutional network on handwritten digits, and check that its weights are the published ones."""

from __future__ import annotations

import argparse
import sys
import time
from pathlib import Path

import evenflame as ef
from evenflame._cli.demo import data
from evenflame._codegen.targets import host_target

PUBLISHED_DIGEST = "b74d44e04fbdb04f0f9d8e1c965d4e2ca640c79a1d546e0561dc90b3ae698f1d"
"""Of the weights after the default run, for this `numerics_version`."""

_IMAGES_TO_SEE = 120_000
_MOST_DEFAULT_EPOCHS = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", type=Path, metavar="DIR", help="train on the IDX files in DIR, such as MNIST's")
    parser.add_argument("--epochs", type=int, help="passes over the data (default: 10, or fewer for a large set)")


def run(arguments: argparse.Namespace) -> int:
    from evenflame._cli.demo.training import accuracy, network, train

    if arguments.epochs is not None and arguments.epochs < 1:
        raise ValueError(f"--epochs must be at least 1, but got {arguments.epochs}.")
    started = time.perf_counter()
    training, held_out = data.load(arguments.data or data.DIGITS)
    count, _, height, width = training.pixels.shape
    usual_epochs = min(-(-_IMAGES_TO_SEE // count), _MOST_DEFAULT_EPOCHS)
    epochs = arguments.epochs or usual_epochs
    print(f"Data: {arguments.data or 'UCI handwritten digits, by E. Alpaydin and C. Kaynak (CC BY 4.0)'}")
    print(f"Training on {count:,} images of {height}x{width}, holding out {len(held_out.labels):,}")
    print(f"Target: {host_target().name}, threads: {ef.get_num_threads()}", flush=True)

    ef.manual_seed(0)
    model = network(height, width, 1 + int(max(training.labels.max(), held_out.labels.max())))
    for epoch, loss in enumerate(train(model, training, epochs, _show_step), 1):
        score, seconds = accuracy(model, held_out), time.perf_counter() - started
        print(f"epoch {epoch:2}/{epochs}  loss {loss:.4f}  held-out accuracy {score:.2%}  {seconds:5.1f} s", flush=True)

    print(f"Digest of the weights: {(digest := ef.digest(model))}")
    if arguments.data or epochs != usual_epochs:
        print("Only the default run has a published digest. Any CPU and thread count will repeat this one.")
        return 0
    if digest != PUBLISHED_DIGEST:
        print(f"This is NOT the published digest, which is {PUBLISHED_DIGEST}. Please report it.")
        return 1
    print("This is the published digest: the same bits as on every other CPU.")
    return 0


def _show_step(step: int, steps: int) -> None:
    if sys.stdout.isatty():
        print(f"step {step}/{steps}", end="\r", flush=True)
