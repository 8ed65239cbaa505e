"""Small models and comparisons that the compiler's tests share."""

import evenflame as ef
from evenflame import nn
from evenflame._core.pytree import tensors_in


def bits(x):
    return [ef.digest(tensor) for tensor in tensors_in(x)]


def with_statistics(model):
    """Batch norms that are not the identity."""
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            for x in (layer.running_mean, layer.running_var, layer.weight, layer.bias):
                x.data.uniform_(0.5, 1.5)
    return model


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(inplace=True))
        self.body = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8))
        self.head = nn.Linear(8, 5)
        with_statistics(self)

    def forward(self, image):
        x = self.stem(image)
        y = self.body(x)
        y += x
        return self.head(nn.functional.max_pool2d(y.relu_(), 2).mean((2, 3)))


class Attention(nn.Module):
    def __init__(self, longest=40):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(11, 16), nn.Parameter(ef.randn(longest, 16))
        self.query, self.key, self.value, self.out = (nn.Linear(16, 16) for _ in range(4))
        self.norm = nn.LayerNorm(16)

    def forward(self, tokens):
        batch, length = tokens.shape
        x = self.tokens(tokens) + self.positions[:length]
        heads = (layer(x).view(batch, length, 2, 8).transpose(1, 2) for layer in (self.query, self.key, self.value))
        mixed = nn.functional.scaled_dot_product_attention(*heads, is_causal=True)
        return self.norm(x + self.out(mixed.transpose(1, 2).reshape(batch, length, 16)))


def mlp():
    return nn.Sequential(nn.Linear(6, 12), nn.ReLU(), nn.Linear(12, 4))
