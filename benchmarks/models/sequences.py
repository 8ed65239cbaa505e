"""Models of (batch, length, features) inputs, and a perceptron, for any framework `t` with PyTorch's API."""
import itertools


def encoder(t, width=384, heads=12, layers=6):
    """The size of MiniLM."""
    stack = (
        t.nn.TransformerEncoderLayer(width, heads, 4 * width, 0.0, "gelu", batch_first=True) for _ in range(layers)
    )
    return t.nn.Sequential(*stack)


def lstm(t, features=256, hidden=512):
    class Recurrent(t.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = t.nn.LSTM(features, hidden, 2, batch_first=True)

        def forward(self, x):
            return self.layers(x)[0]

    return Recurrent()


def perceptron(t, widths=(784, 1024, 1024, 10)):
    layers = [layer for pair in itertools.pairwise(widths) for layer in (t.nn.Linear(*pair), t.nn.ReLU())]
    return t.nn.Sequential(*layers[:-1])
