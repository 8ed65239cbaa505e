"""Train a character-level language model on a text file, and write some text in its manner.

python examples/language_model.py README.md --model lstm
"""

import argparse
import codecs
import sys
from pathlib import Path

import evenflame as ef
from evenflame import nn


class Recurrent(nn.Module):
    def __init__(self, kind, width, layers):
        super().__init__()
        self.layers = kind(width, width, layers, batch_first=True, dropout=0.1 if layers > 1 else 0)

    def forward(self, x):
        return self.layers(x)[0]


class Transformer(nn.Module):
    def __init__(self, width, layers, context):
        super().__init__()
        self.positions = nn.Embedding(context, width)
        layer = nn.TransformerEncoderLayer(width, 4, 4 * width, activation="gelu", batch_first=True, norm_first=True)
        self.layers = nn.TransformerEncoder(layer, layers, nn.LayerNorm(width), enable_nested_tensor=False)

    def forward(self, x):
        mask = nn.Transformer.generate_square_subsequent_mask(x.size(1))
        return self.layers(x + self.positions.weight[: x.size(1)], mask, is_causal=True)


def read_text(path):
    """UTF-8, or what a byte-order mark says, with any line endings."""
    marks = {codecs.BOM_UTF32_LE: "utf-32", codecs.BOM_UTF32_BE: "utf-32", b"\xff\xfe": "utf-16", b"\xfe\xff": "utf-16"}
    try:
        data = path.read_bytes()
        text = data.decode(next((name for mark, name in marks.items() if data.startswith(mark)), "utf-8-sig"))
    except OSError as error:
        sys.exit(str(error))
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        sys.exit(f"{path} is not UTF-8 and does not say what its encoding is. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


@ef.no_grad()
def continued(model, tokens, count, context):
    for _ in range(count):
        scores = model(tokens[None, -context:])[0, -1]
        tokens = ef.cat([tokens, ef.multinomial((scores / 0.8).softmax(0), 1)])
    return tokens.tolist()


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("text", type=Path)
    parser.add_argument("--model", choices=["lstm", "gru", "transformer"], default="lstm")
    for name, default in {"steps": 500, "width": 128, "layers": 2, "context": 64, "sample": 300}.items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default: {default}")
    options = parser.parse_args()

    text = read_text(options.text)
    if len(text) < 2:
        sys.exit(f"{options.text} has too little text to learn from.")
    numbers = {character: number for number, character in enumerate(sorted(set(text)))}
    tokens, context = ef.tensor([numbers[character] for character in text]), min(options.context, len(text) - 1)
    windows = tokens.unfold(0, context + 1, 1)

    ef.manual_seed(0)
    if options.model == "transformer":
        body = Transformer(options.width, options.layers, context)
    else:
        body = Recurrent(getattr(nn, options.model.upper()), options.width, options.layers)
    model = nn.Sequential(nn.Embedding(len(numbers), options.width), body, nn.Linear(options.width, len(numbers)))
    optimizer = ef.optim.AdamW(model.parameters(), lr=3e-3)
    for step in range(1, options.steps + 1):
        batch = windows[ef.randint(len(windows), (32,))]
        loss = nn.functional.cross_entropy(model(batch[:, :-1]).flatten(0, 1), batch[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        if step in (1, options.steps) or step % 50 == 0:
            print(f"step {step}: loss {loss.item():.4f}")

    print(f"digest {ef.digest(model)}")
    characters = list(numbers)
    print("".join(characters[number] for number in continued(model.eval(), tokens[:1], options.sample, context)))


if __name__ == "__main__":
    main()
