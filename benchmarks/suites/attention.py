"""Attention, alone and in a language model."""

from functools import partial

from benchmarks.models.gpt import gpt
from benchmarks.workload import Workload

HEADS, FEATURES = 12, 64


def attention(t, length, is_causal, backward):
    inputs = [t.randn(1, HEADS, length, FEATURES, requires_grad=backward) for _ in range(3)]
    upstream = t.randn(1, HEADS, length, FEATURES)
    forward = partial(t.nn.functional.scaled_dot_product_attention, *inputs, is_causal=is_causal)
    return (lambda: t.autograd.grad(forward(), inputs, upstream)) if backward else forward


def decoding(t, length):
    query, key, value = (t.randn(1, HEADS, rows, FEATURES) for rows in (1, length, length))
    return lambda: t.nn.functional.scaled_dot_product_attention(query, key, value)


def gpt_training_step(t):
    model, text = gpt(t), t.randint(256, (16, 129))
    optimizer = t.optim.AdamW(model.parameters(), lr=1e-4)

    def step():
        optimizer.zero_grad()
        loss = t.nn.functional.cross_entropy(model(text[:, :-1]).flatten(0, 1), text[:, 1:].flatten())
        loss.backward()
        optimizer.step()
        return loss

    return step


WORKLOADS = [
    *(
        Workload(
            f"{'causal ' * is_causal}attention, 12 heads of 64, length {length}, forward{' and backward' * backward}",
            partial(attention, length=length, is_causal=is_causal, backward=backward),
        )
        for length in (128, 2048)
        for is_causal in (False, True)
        for backward in (False, True)
    ),
    Workload("attention of one query to 512 cached keys", partial(decoding, length=512)),
    Workload(
        "GPT training step, 4 layers of 256, 16x128 tokens",
        gpt_training_step,
        target=1.2,
        memory=True,
        group="eager models",
    ),
]
