"""Rank sentences by meaning with a published ONNX model. An embedding has the same bits alone and in any batch.

pip install onnx huggingface_hub tokenizers
python examples/embeddings.py "a query" "a sentence" "another sentence"
"""

import argparse

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import evenflame as ef

MODEL, MOST_TOKENS = "Xenova/all-MiniLM-L6-v2", 256
SENTENCES = [
    "Interest rates rose again.",
    "A cat dozes in the sun on the windowsill.",
    "The train to the coast leaves every hour, except on Sundays and public holidays.",
]


def embed(model, tokenizer, sentences):
    """The mean of each sentence's token states, scaled to length 1."""
    rows = [tokenizer.encode(sentence).ids for sentence in sentences]
    ids = ef.nn.utils.rnn.pad_sequence([ef.tensor(row) for row in rows], batch_first=True)
    is_real = ef.arange(ids.shape[1]) < ef.tensor([[len(row)] for row in rows])
    states = model(input_ids=ids, attention_mask=is_real.long(), token_type_ids=ef.zeros_like(ids))
    return ef.nn.functional.normalize(states.where(is_real[..., None], 0).sum(1))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("query", nargs="?", default="Where is the kitten sleeping?")
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    arguments = parser.parse_args()

    model = ef.onnx.load(hf_hub_download(MODEL, "onnx/model.onnx"))
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(MOST_TOKENS)

    embeddings = embed(model, tokenizer, [arguments.query, *arguments.sentences])
    print(arguments.query)
    for score, sentence in sorted(zip((embeddings[1:] @ embeddings[0]).tolist(), arguments.sentences, strict=True))[
        ::-1
    ]:
        print(f"{score:7.3f}  {sentence}")

    together, alone = ef.digest(embeddings[0]), ef.digest(embed(model, tokenizer, [arguments.query])[0])
    print(f"\nThe query's embedding in this batch: {together}\nand alone:                           {alone}")
    print("These are the same bits." if together == alone else "These differ.")


if __name__ == "__main__":
    main()
