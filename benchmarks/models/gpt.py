"""A decoder-only language model, for any framework `t` with PyTorch's API."""


def gpt(t, vocabulary=256, context=128, width=256, layers=4, heads=4):
    """From (batch, length) tokens to (batch, length, vocabulary) logits."""
    nn, F = t.nn, t.nn.functional

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.attention_norm, self.feed_norm = nn.LayerNorm(width), nn.LayerNorm(width)
            self.into_heads, self.out_of_heads = nn.Linear(width, 3 * width), nn.Linear(width, width)
            self.feed = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

        def forward(self, x):
            batch, length, _ = x.shape
            parts = self.into_heads(self.attention_norm(x)).split(width, dim=2)
            query, key, value = (part.view(batch, length, heads, width // heads).transpose(1, 2) for part in parts)
            attended = F.scaled_dot_product_attention(query, key, value, is_causal=True)
            x = x + self.out_of_heads(attended.transpose(1, 2).reshape(batch, length, width))
            return x + self.feed(self.feed_norm(x))

    class GPT(nn.Module):
        def __init__(self):
            super().__init__()
            self.tokens, self.positions = nn.Embedding(vocabulary, width), nn.Embedding(context, width)
            self.blocks = nn.Sequential(*(Block() for _ in range(layers)))
            self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, vocabulary, bias=False)

        def forward(self, tokens):
            x = self.tokens(tokens) + self.positions(t.arange(tokens.shape[1]))
            return self.head(self.norm(self.blocks(x)))

    return GPT()
