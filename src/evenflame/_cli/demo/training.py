"""The demo's network and training loop, written as any user would write them."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import evenflame as ef
from evenflame import nn, optim
from evenflame._cli.demo.data import Images

_BATCH = 64


def network(height: int, width: int, classes: int) -> nn.Module:
    shrink = max(min(height, width) // 14, 1)
    return nn.Sequential(
        nn.Conv2d(1, 32, 3, padding=1, bias=False),
        nn.BatchNorm2d(32),
        nn.ReLU(),
        nn.MaxPool2d(shrink) if shrink > 1 else nn.Identity(),
        nn.Conv2d(32, 64, 3, padding=2, dilation=2, bias=False),
        nn.BatchNorm2d(64),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Dropout(0.25),
        nn.Linear(64 * (height // shrink // 2) * (width // shrink // 2), classes),
    )


def train(model: nn.Module, data: Images, epochs: int, progress: Callable[[int, int], None]) -> Iterator[float]:
    """Yield each epoch's mean loss."""
    steps = -(-len(data.labels) // _BATCH)
    optimizer = optim.AdamW(model.parameters(), lr=3e-3)
    schedule = optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs * steps)
    for _ in range(epochs):
        model.train()
        total = 0.0
        for step, batch in enumerate(ef.randperm(len(data.labels)).tensor_split(steps), 1):
            loss = nn.functional.cross_entropy(model(data.pixels[batch]), data.labels[batch])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            total += loss.item()
            progress(step, steps)
        yield total / steps


@ef.no_grad()
def accuracy(model: nn.Module, data: Images) -> float:
    model.eval()
    guesses = ef.cat([model(pixels).argmax(1) for pixels in data.pixels.split(256)])
    return int((guesses == data.labels).sum()) / len(guesses)
