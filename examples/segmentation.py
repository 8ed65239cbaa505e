"""Segment noisy pictures of discs and squares with a small SegNet, and draw the result.

The encoder remembers where each maximum was, dilated convolutions widen the view, and the decoder unpools.

    python examples/segmentation.py --output segmentation.png
"""

import argparse
import struct
import zlib
from pathlib import Path

import evenflame as ef
from evenflame import nn

PALETTE = ef.tensor([[30, 30, 40], [240, 140, 40], [60, 160, 230]], dtype=ef.uint8)  # Background, disc, square.


def block(inputs, outputs, dilation=1):
    convolution = nn.Conv2d(inputs, outputs, 3, padding=dilation, dilation=dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


class SegNet(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.encoder = nn.ModuleList([block(1, 16), block(16, 32)])
        self.context = nn.Sequential(block(32, 32, dilation=2), block(32, 32, dilation=4))
        self.decoder = nn.ModuleList([block(32, 16), block(16, 16)])
        self.pool, self.unpool = nn.MaxPool2d(2, return_indices=True), nn.MaxUnpool2d(2)
        self.classify = nn.Conv2d(16, classes, 3, padding=1)

    def forward(self, x):
        pooled = []
        for stage in self.encoder:
            features = stage(x)
            x, indices = self.pool(features)
            pooled.append((indices, features.shape))
        x = self.context(x)
        for stage in self.decoder:
            x = stage(self.unpool(x, *pooled.pop()))
        return self.classify(x)


def pictures(count, size):
    """Both shapes are equally bright, so only their outlines tell them apart."""
    labels, places = ef.zeros(count, size, size, dtype=ef.long), ef.arange(size) / size
    for label in (1, 2):
        row, column, extent = ef.rand(3, count, 1, 1)
        down, across, radius = places[:, None] - (0.2 + 0.6 * row), places - (0.2 + 0.6 * column), 0.12 + 0.08 * extent
        distance = ef.hypot(down, across) if label == 1 else ef.maximum(down.abs(), across.abs())
        labels.masked_fill_(distance < radius, label)
    return (labels > 0).float()[:, None] + 0.25 * ef.randn(count, 1, size, size), labels


def write_png(path, pixels):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    height, width, _ = pixels.shape
    rows = nn.functional.pad(pixels.flatten(1), (1, 0)).numpy().tobytes()  # Each starts with a filter of 0.
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b""))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--size", type=int, default=48, help="the side of a picture, in pixels")
    parser.add_argument("--output", type=Path, default=Path("segmentation.png"))
    options = parser.parse_args()

    ef.manual_seed(0)
    model = SegNet(classes=len(PALETTE))
    optimizer = ef.optim.Adam(model.parameters(), lr=5e-3)
    for step in range(1, options.steps + 1):
        images, labels = pictures(16, options.size)
        loss = nn.functional.cross_entropy(model(images), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 20 == 0:
            print(f"step {step}: loss {loss.item():.4f}")

    images, labels = pictures(8, options.size)
    with ef.no_grad():
        guesses = model.eval()(images).argmax(1)
    grey = (64 + 128 * images).clamp(0, 255).byte().movedim(1, -1).expand(-1, -1, -1, 3)
    write_png(options.output, ef.cat([ef.cat(row.unbind(), 1) for row in (grey, PALETTE[labels], PALETTE[guesses])]))
    print(f"pixel accuracy {(guesses == labels).float().mean():.3f}, digest {ef.digest(model)}")
    print(f"{options.output} shows inputs, truth and predictions, from top to bottom")


if __name__ == "__main__":
    main()
