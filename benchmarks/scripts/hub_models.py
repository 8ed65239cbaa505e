"""Answer each model's name on the input with the seconds that it takes, unchanged and eager, on whatever `torch` is."""

import functools
import json
import statistics
import sys
import time

import numpy as np

SECONDS_PER_ROUND = 0.3
NEW_TOKENS = 16


def tokens(batch, length):
    return torch.tensor(np.random.default_rng(0).integers(1000, 20000, (batch, length)))


def values(*shape):
    return torch.tensor(np.random.default_rng(0).standard_normal(shape, np.float32))


def encoding(batch, length):
    def call_of(model):
        ids = tokens(batch, length)
        mask = (torch.arange(length) < length - 3 * torch.arange(batch)[:, None]).long()
        return lambda: model(input_ids=ids, attention_mask=mask)[0]

    return "AutoModel", call_of


def perceiving(kind, *shape):
    return kind, lambda model: functools.partial(lambda x: model(x)[0], values(*shape))


def generating(kind, prompt):
    options = {"max_new_tokens": NEW_TOKENS, "min_new_tokens": NEW_TOKENS, "do_sample": False}
    return kind, lambda model: functools.partial(model.generate, prompt(), **options)


MODELS = {
    "sentence-transformers/all-MiniLM-L6-v2": encoding(1, 32),
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": encoding(4, 64),
    "google-bert/bert-base-uncased": encoding(1, 128),
    "sentence-transformers/all-mpnet-base-v2": encoding(2, 48),
    "openai-community/gpt2": generating("AutoModelForCausalLM", lambda: tokens(1, 32)),
    "HuggingFaceTB/SmolLM2-135M-Instruct": generating("AutoModelForCausalLM", lambda: tokens(1, 32)),
    "google-t5/t5-small": generating("AutoModelForSeq2SeqLM", lambda: tokens(1, 32)),
    "google/vit-base-patch16-224": perceiving("AutoModelForImageClassification", 1, 3, 224, 224),
    "facebook/dinov2-small": perceiving("AutoModel", 1, 3, 224, 224),
    "microsoft/resnet-50": perceiving("AutoModelForImageClassification", 1, 3, 224, 224),
    "openai/whisper-tiny": generating("AutoModelForSpeechSeq2Seq", lambda: values(1, 80, 3000)),
    "facebook/wav2vec2-base-960h": perceiving("AutoModelForCTC", 1, 32000),
}


@functools.lru_cache(maxsize=1)
def warm_call(name):
    kind, call_of = MODELS[name]
    call = call_of(getattr(transformers, kind).from_pretrained(name, dtype=torch.float32).eval())
    for _ in range(3):
        result = call()
    return call, result.flatten()[-256:].double().tolist()


def measure(name):
    (call, sample), times = warm_call(name), []
    while sum(times) < SECONDS_PER_ROUND:
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return {"seconds": statistics.median(times), "output": sample}


if __name__ == "__main__":
    sys.modules["torchvision"] = None  # transformers would import it, and it fails beside PyTorch for CPUs.
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with torch.no_grad():
        for line in sys.stdin:
            print(json.dumps(measure(line.strip())), flush=True)
